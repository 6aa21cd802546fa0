"""``visionops detect``."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

import typer

from visionops.cli import common
from visionops.cli.meter import Meter
from visionops.detection.builtin import BUILT_IN, DEFAULT_PEOPLE
from visionops.pipeline import formats
from visionops.pipeline.formats import Format
from visionops.pipeline.job import Request, started


def detect(
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", readable=False, help="Images, videos, folders or glob patterns.")
    ],
    model: common.ModelName = DEFAULT_PEOPLE,
    device: common.DeviceOption = common.Device.cpu,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", dir_okay=False, help="Write here: .jsonl, .csv, .json or .txt."),
    ] = None,
    kind: Annotated[
        Format | None, typer.Option("--format", help="Default: as the output's name says, or a table.")
    ] = None,
    json_file: Annotated[
        Path | None,
        typer.Option("--json", metavar="FILE", dir_okay=False, help="Print the table, and write JSON here."),
    ] = None,
    coco_ids: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For the format coco, the annotations whose ids to use.")
    ] = None,
    draw: Annotated[
        Path | None, typer.Option(metavar="DIR", file_okay=False, help="Save each image or video here with its boxes.")
    ] = None,
    threshold: Annotated[float | None, typer.Option(help="The lowest score to report, in 0..1.")] = None,
    min_height: common.MinHeight = None,
    max_height: common.MaxHeight = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Scan on this dask.distributed cluster.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from where this run was interrupted.")] = False,
    overwrite: common.Overwrite = False,
    quiet: common.Quiet = False,
) -> None:
    """Find people, or a model's objects, in images and video.

    A file that cannot be read is named, the rest go on, and the exit status is 1.
    """
    with common.stopping_on_errors(), common.announcing_compilation(quiet), contextlib.ExitStack() as stack:
        if json_file and (output or kind):
            raise ValueError("--json names the output and its format, so it cannot go with --output or --format")
        kind = Format.json if json_file else kind or (Format.of(output) if output else Format.table)
        options = {"threshold": threshold, "min_height": min_height, "max_height": max_height}
        places = (json_file or output, kind, coco_ids, draw)
        job = stack.enter_context(
            started(Request(inputs, model, options, device, scheduler, *places, overwrite, resume))
        )
        table = formats.layout(Format.table, [], model in BUILT_IN, None)
        # A bar would tear the lines that are printed to the same terminal.
        meter = stack.enter_context(Meter(len(job.files), quiet, bar=bool(output) or not sys.stdout.isatty()))
        for result in stack.enter_context(contextlib.closing(job.run())):
            if json_file:
                typer.echo("".join(table.pieces(result)), nl=False)
            meter.count(result)
    if job.failures:
        raise typer.Exit(1)
