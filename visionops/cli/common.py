"""What the commands share."""

import contextlib
import enum
import logging
import sys
import warnings
from collections.abc import Iterator
from typing import Annotated, NoReturn

import typer

from visionops.io.progress import printable
from visionops.support import compilation


class Device(enum.StrEnum):
    cpu = "cpu"
    cuda = "cuda"


DeviceOption = Annotated[Device, typer.Option(help="Where to scan.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Show no progress.")]
MinHeight = Annotated[float | None, typer.Option(help="The smallest object to look for, in pixels.")]
MaxHeight = Annotated[float | None, typer.Option(help="The tallest object to look for, in pixels.")]
ModelNames = Annotated[
    list[str] | None,
    typer.Option(
        "--model", metavar="NAME|FILE", help="A built-in model or a model file; repeat it for several. Default: people."
    ),
]


@contextlib.contextmanager
def stopping_on_errors() -> Iterator[None]:
    """Turn what a user can mend into one line and exit status 2."""
    try:
        yield
    except FileExistsError as error:
        _stop(f"{error}; choose another place, or pass --overwrite")
    except BrokenPipeError:
        raise
    except (ImportError, MemoryError, OSError, RuntimeError, ValueError) as error:
        _stop(str(error))


@contextlib.contextmanager
def showing_warnings() -> Iterator[None]:
    """Print each warning without the source file and line that Python adds."""
    with warnings.catch_warnings(action="default", category=UserWarning):
        warnings.showwarning = lambda message, *_, **__: typer.echo(printable(f"warning: {message}"), err=True)
        yield


class _CompileNotice(logging.Handler):
    said = False

    def emit(self, record: logging.LogRecord) -> None:
        if not self.said:
            self.said = True
            # Through sys.stderr as it is now, which a progress bar redirects to keep lines above itself.
            print("Compiling kernels for this machine. Later runs load them from a cache", file=sys.stderr)


@contextlib.contextmanager
def announcing_compilation(quiet: bool) -> Iterator[None]:
    """Say once why the command waits, if it has to compile."""
    notice, level = _CompileNotice(logging.WARNING if quiet else logging.INFO), compilation.LOG.level
    compilation.LOG.addHandler(notice)
    compilation.LOG.setLevel(logging.INFO)
    try:
        yield
    finally:
        compilation.LOG.removeHandler(notice)
        compilation.LOG.setLevel(level)


def _stop(message: str) -> NoReturn:
    typer.echo(printable(f"error: {message}"), err=True)
    raise typer.Exit(2)
