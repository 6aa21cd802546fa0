"""Run suites, and put each one's tables between its markers in docs/."""

import importlib
from typing import Annotated

import typer

from benchmarks.report import DOCS, Unavailable

SUITES = (
    "people_cpu",
    "scan_cpu",
    "stages_cpu",
    "cores",
    "busy",
    "scan_gpu",
    "stages_gpu",
    "paths_gpu",
    "resources",
    "scaling",
    "files_cpu",
    "files_gpu",
    "everyday",
    "accuracy",
    "training",
    "objects",
    "resize_cpu",
    "dropins_cpu",
    "dropins_gpu",
    "variants_cpu",
    "variants_gpu",
    "primitives_cpu",
    "primitives_gpu",
    "sweep_cpu",
    "sweep_gpu",
)
PAGES = {"everyday": "people.md", "accuracy": "people.md", "objects": "training.md"}


def main(
    suites: Annotated[list[str] | None, typer.Argument(help=f"Any of {', '.join(SUITES)}; all by default.")] = None,
) -> None:
    """A suite whose GPU, peer or data is absent says so, and keeps its tables."""
    for name in suites or ():
        if name not in SUITES:
            raise typer.BadParameter(f"the suites are {', '.join(SUITES)}; got {name!r}")
    for name in suites or SUITES:
        try:
            text = importlib.import_module(f"benchmarks.{name}").run()
        except Unavailable as reason:
            typer.echo(f"{name}: skipped, since {reason}\n", err=True)
            continue
        typer.echo(text + "\n")
        start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
        page = DOCS / PAGES.get(name, "benchmarks.md")
        before, rest = page.read_text(encoding="utf-8").split(start)
        page.write_text(f"{before}{start}\n{text}\n{end}{rest.split(end)[1]}", encoding="utf-8")


if __name__ == "__main__":
    typer.run(main)
