"""The ``visionops`` command."""

import atexit
import gc

import typer

from visionops.cli.detect import detect
from visionops.cli.evaluate import evaluate
from visionops.cli.info import info
from visionops.cli.train import train

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (detect, train, evaluate, info):
    app.command()(command)


@app.callback()
def main() -> None:
    """Vision primitives and people detection, on the CPU or a CUDA GPU."""
    atexit.register(gc.freeze)  # or Python would take all of Numba's objects apart, one by one, before it ends
