"""The ``visionops`` command."""

import typer

from visionops.cli.detect import detect

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(detect)


@app.callback()
def main() -> None:
    """Vision primitives and people detection, on the CPU or a CUDA GPU."""
