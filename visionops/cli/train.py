"""``visionops train``."""

import os
from pathlib import Path
from typing import Annotated

import typer

from visionops.cli import common, datasets
from visionops.io import destinations
from visionops.io.annotations import read_annotations
from visionops.io.progress import printable
from visionops.training import job


def train(
    dataset: datasets.DatasetPath,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The model: .npz, or .xml, .yml or .json for OpenCV.")
    ] = Path("model.npz"),
    categories: datasets.Categories = None,
    class_name: datasets.ClassName = None,
    split: datasets.Split = None,
    images: datasets.ImageFolder = None,
    network: Annotated[
        bool, typer.Option("--network", help="Fit a network for one class too, as for several.")
    ] = False,
    second_stage: Annotated[bool, typer.Option("--second-stage", help="Add the more accurate second stage.")] = False,
    steps: Annotated[
        int | None, typer.Option(help="The batches to learn from. Default: 1,000, or 2,000 from random weights.")
    ] = None,
    batch_size: Annotated[
        int | None, typer.Option(help="A network's samples in a batch. Default: 16, or 32 from random weights.")
    ] = None,
    start_from: Annotated[
        str, typer.Option(metavar="NAME|FILE", help="The network to start from, or none for random weights.")
    ] = job.START,
    colour: Annotated[bool, typer.Option(help="Whether a network may rely on colour, and so on RGB images.")] = True,
    rounds: Annotated[int, typer.Option(help="Rounds of mining for the linear stage.")] = job.ROUNDS,
    mirror: Annotated[bool, typer.Option(help="Whether an object's mirror image is one too.")] = True,
    min_height: common.MinHeight = None,
    max_height: common.MaxHeight = None,
    object_height: Annotated[float | None, typer.Option(help="The object's height in the window, in pixels.")] = None,
    held_out: Annotated[float, typer.Option(help="The share of images that sets the threshold.")] = job.HELD_OUT,
    seed: Annotated[int, typer.Option(help="The same seed gives the same model.")] = 0,
    device: common.DeviceOption = common.Device.cpu,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from a network's checkpoint.")] = False,
    overwrite: common.Overwrite = False,
    quiet: common.Quiet = False,
) -> None:
    """Train a detector for one class or several from images and boxes."""
    # OpenMP reads this as it loads. Its threads would otherwise spin, and on a busy machine take ten times as long.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    with common.stopping_on_errors(), common.announcing_compilation(quiet), common.showing_warnings():
        examples = read_annotations(dataset, category=categories or None, split=split, images=images)
        destinations.prepare([output], [dataset], overwrite)
        job.train(
            examples,
            output,
            network=network or None,
            start_from=None if start_from == "none" else start_from,
            colour=colour,
            class_name=class_name,
            batch_size=batch_size,
            resume=resume,
            second_stage=second_stage,
            steps=steps,
            rounds=rounds,
            mirror=mirror,
            min_height=min_height,
            max_height=max_height,
            object_height=object_height,
            held_out=held_out,
            seed=seed,
            device=device,
            name=categories[0] if categories and len(categories) == 1 else None,
            overwrite=overwrite,
            progress=not quiet,
        )
    typer.echo(printable(f"Saved {output}"))
