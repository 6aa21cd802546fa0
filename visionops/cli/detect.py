"""``visionops detect``."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from visionops.cli import common
from visionops.detection.builtin import BUILT_IN, DEFAULT_PEOPLE
from visionops.detection.detector import Detector
from visionops.detection.model_files import load_model
from visionops.detections import Detections
from visionops.io import destinations
from visionops.io.datasets import mover
from visionops.io.drawing import draw_detections
from visionops.io.images import read_image
from visionops.io.progress import printable


def detect(
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", readable=False, help="Image files.")],
    model: common.ModelName = DEFAULT_PEOPLE,
    device: common.DeviceOption = common.Device.cpu,
    json_file: Annotated[
        Path | None, typer.Option("--json", metavar="FILE", dir_okay=False, help="Also write the boxes here.")
    ] = None,
    draw: Annotated[
        Path | None, typer.Option(metavar="DIR", file_okay=False, help="Save each image here with its boxes.")
    ] = None,
    threshold: Annotated[float | None, typer.Option(help="The lowest score to report, in 0..1.")] = None,
    min_height: common.MinHeight = None,
    max_height: common.MaxHeight = None,
    overwrite: common.Overwrite = False,
) -> None:
    """Find people, or a model's objects, in images, and print a box and a score for each.

    An image that cannot be read is named, the rest go on, and the exit status is 1.
    """
    pictures = dict(enumerate(destinations.picture_paths(images, draw) if draw else ()))
    with common.stopping_on_errors():
        detector = Detector(load_model(model), threshold=threshold, min_height=min_height, max_height=max_height)
        move = mover(device)
        destinations.prepare([*pictures.values(), *filter(None, [json_file])], [*images, Path(model)], overwrite)
    nouns = ("person", "people") if model in BUILT_IN else ("object", "objects")

    records: list[dict[str, Any]] = []
    try:
        for index, path in enumerate(images):
            record: dict[str, Any] = {"image": str(path)}
            try:
                pixels = read_image(path)
                found = detector.detect(move(pixels))
                record |= {"width": pixels.shape[1], "height": pixels.shape[0], "detections": _as_json(found)}
                typer.echo(_as_text(path, found, nouns))
                if draw:
                    with destinations.replacing(pictures[index]) as file:
                        draw_detections(pixels, found).save(file, "JPEG", quality=92)
            except BrokenPipeError:
                raise
            except (MemoryError, OSError, ValueError) as error:
                record["error"] = str(error)
                typer.echo(printable(f"{path}: {error}"), err=True)
            records.append(record)
    finally:  # an interrupted run keeps what it finished
        if json_file and records:
            with destinations.replacing(json_file) as file:
                file.write(json.dumps(records, indent=1).encode() + b"\n")
    if any("error" in record for record in records):
        raise typer.Exit(1)


def _as_text(path: Path, found: Detections, nouns: tuple[str, str]) -> str:
    lines = [printable(f"{path}: {len(found)} {nouns[len(found) != 1]}")]
    if len(found):
        lines.append("".join(f"{name:>8}" for name in ("left", "top", "right", "bottom", "score")))
    lines += ["".join(f"{edge:8.0f}" for edge in box) + f"{score:8.2f}" for box, score, _ in found]
    return "\n".join(lines)


def _as_json(found: Detections) -> list[dict[str, Any]]:
    return [
        {"box_xyxy": [round(edge, 2) for edge in box.tolist()], "score": round(score, 6), "class_id": class_id}
        for box, score, class_id in found
    ]
