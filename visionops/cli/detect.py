"""``visionops detect``."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

import typer

from visionops.cli import common
from visionops.cli.meter import Meter
from visionops.detection.builtin import DEFAULT_PEOPLE
from visionops.io.selection import Selection
from visionops.pipeline import formats
from visionops.pipeline.formats import Format
from visionops.pipeline.job import Request, started


def detect(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...",
            help="Images, videos, folders, glob patterns, cameras such as /dev/video0, or streams such as rtsp://host/path.",
        ),
    ],
    models: common.ModelNames = None,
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
    category: Annotated[
        str | None, typer.Option(help="With --coco-ids, the name or id of the category that the model finds.")
    ] = None,
    draw: Annotated[
        Path | None, typer.Option(metavar="DIR", file_okay=False, help="Save each image or video here with its boxes.")
    ] = None,
    threshold: Annotated[float | None, typer.Option(help="The lowest score to report, in 0..1.")] = None,
    min_height: common.MinHeight = None,
    max_height: common.MaxHeight = None,
    start: Annotated[
        str | None, typer.Option(metavar="TIME", help="Begin at this time of each video: seconds, or as in 1:30.")
    ] = None,
    end: Annotated[str | None, typer.Option(metavar="TIME", help="Stop just before this time.")] = None,
    every: Annotated[int, typer.Option(metavar="N", help="Scan only every Nth frame.")] = 1,
    region: Annotated[
        str | None,
        typer.Option(metavar="L,T,R,B", help="Scan only within this left, top, right and bottom, in pixels."),
    ] = None,
    live: Annotated[
        bool | None,
        typer.Option(help="Whether a stream drops stale frames rather than lag. Default: unless it states a length."),
    ] = None,
    stream_options: Annotated[
        list[str] | None,
        typer.Option("--stream-option", metavar="NAME=VALUE", help="An FFmpeg option for a camera or a stream."),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Scan on this dask.distributed cluster.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from where this run was interrupted.")] = False,
    overwrite: common.Overwrite = False,
    quiet: common.Quiet = False,
) -> None:
    """Find people, or a model's objects, in images, video and live streams.

    A file that cannot be read is named, the rest go on, and the exit status is 1.
    An input that does not exist stops the run before anything is written.
    """
    with common.stopping_on_errors(), common.announcing_compilation(quiet), contextlib.ExitStack() as stack:
        if json_file and (output or kind):
            raise ValueError("--json names the output and its format, so it cannot go with --output or --format")
        kind = Format.json if json_file else kind or (Format.of(output) if output else Format.table)
        request = Request(
            inputs=inputs,
            selection=Selection.of(start, end, every, region),
            live=live,
            stream_options=_by_name(stream_options or []),
            models=models or [DEFAULT_PEOPLE],
            detector_options={"threshold": threshold, "min_height": min_height, "max_height": max_height},
            device=device,
            scheduler=scheduler,
            output=json_file or output,
            format=kind,
            coco_file=coco_ids,
            category=category,
            draw=draw,
            overwrite=overwrite,
            resume=resume,
        )
        job = stack.enter_context(started(request))
        table = formats.syntax(Format.table, job.models)
        # A bar would tear the lines that are printed to the same terminal.
        meter = stack.enter_context(
            Meter(len(job.files), job.skipped, request.selection, quiet, bar=bool(output) or not sys.stdout.isatty())
        )
        for result in stack.enter_context(contextlib.closing(job.run())):
            if json_file:
                typer.echo("".join(table.pieces(result)), nl=False)
            meter.count(result)
    if job.failures:
        raise typer.Exit(1)


def _by_name(options: list[str]) -> dict[str, str]:
    if not all("=" in option for option in options):
        raise ValueError("--stream-option takes NAME=VALUE, as in video_size=1280x720")
    return dict(option.split("=", 1) for option in options)
