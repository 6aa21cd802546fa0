"""``visionops evaluate``."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from visionops import evaluation, plot
from visionops.cli import common, datasets
from visionops.detection.builtin import DEFAULT_PEOPLE
from visionops.detection.detector import Detector
from visionops.detection.model_files import load_model
from visionops.io import destinations
from visionops.io.annotations import read_annotations
from visionops.support import extras

_PLOT_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".pdf", ".svg")


def evaluate(
    dataset: datasets.DatasetPath,
    models: common.ModelNames = None,
    categories: datasets.Categories = None,
    class_name: datasets.ClassName = None,
    split: datasets.Split = None,
    images: datasets.ImageFolder = None,
    min_height: common.MinHeight = None,
    max_height: common.MaxHeight = None,
    ignore_below: Annotated[float, typer.Option(help="Ignore true boxes shorter than this, in pixels.")] = 0,
    aspect: Annotated[
        float | None,
        typer.Option(help="Width over height of all boxes for the miss rate; 0 leaves them. Default: 0.41 for people."),
    ] = None,
    json_file: Annotated[
        Path | None, typer.Option("--json", metavar="FILE", dir_okay=False, help="Write the figures and curves here.")
    ] = None,
    plot_file: Annotated[
        Path | None,
        typer.Option("--plot", metavar="FILE", dir_okay=False, help="Draw the worst misses and false alarms here."),
    ] = None,
    device: common.DeviceOption = common.Device.cpu,
    overwrite: common.Overwrite = False,
    quiet: common.Quiet = False,
) -> None:
    """Score a model on labelled images: log-average miss rate, AP50 and AP, for each class."""
    with common.stopping_on_errors(), common.announcing_compilation(quiet), common.showing_warnings():
        names = models or [DEFAULT_PEOPLE]
        detector = Detector([load_model(name) for name in names], min_height=min_height, max_height=max_height)
        examples = read_annotations(dataset, category=categories or None, split=split, images=images)
        figure = _figure_for(plot_file) if plot_file else None
        inputs = [dataset, *map(Path, names), *(item.image for item in examples if isinstance(item.image, Path))]
        destinations.prepare([path for path in (json_file, plot_file) if path], inputs, overwrite)
        result = evaluation.evaluate(
            detector,
            examples,
            class_name=class_name,
            aspect=... if aspect is None else aspect or None,
            ignore_below=ignore_below,
            device=device,
            progress=not quiet,
        )
        typer.echo(result)
        if json_file:
            with destinations.replacing(json_file) as file:
                file.write(json.dumps(result.to_dict()).encode() + b"\n")
        if plot_file:
            with destinations.replacing(plot_file) as file:
                plot.mistakes(result, figure=figure).savefig(file, format=plot_file.suffix[1:].lower())


def _figure_for(path: Path) -> Any:
    """Return a figure that opens no window, and refuse now a file that it could not be saved as."""
    figure = extras.require("matplotlib.figure", "plot", "--plot").Figure(layout="constrained")
    if path.suffix.lower() not in _PLOT_SUFFIXES:
        raise ValueError(f"--plot must end in one of {', '.join(_PLOT_SUFFIXES)}, got {path}")
    return figure
