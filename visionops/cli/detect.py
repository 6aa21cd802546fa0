"""``visionops detect``."""

import enum
import json
from pathlib import Path
from typing import Annotated, Any, NoReturn

import numpy as np
import typer

from visionops.detection.builtin import DEFAULT_PEOPLE
from visionops.detection.detector import Detector
from visionops.detection.model_files import load_model
from visionops.detections import Detections
from visionops.io import destinations
from visionops.io.drawing import draw_detections
from visionops.io.images import read_image
from visionops.ops.transfer import to_device


class Device(enum.StrEnum):
    cpu = "cpu"
    cuda = "cuda"


def detect(
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", readable=False, help="Image files.")],
    device: Annotated[Device, typer.Option(help="Where to scan.")] = Device.cpu,
    json_file: Annotated[
        Path | None, typer.Option("--json", metavar="FILE", dir_okay=False, help="Also write the boxes here.")
    ] = None,
    draw: Annotated[
        Path | None, typer.Option(metavar="DIR", file_okay=False, help="Save each image here with its boxes.")
    ] = None,
    threshold: Annotated[float | None, typer.Option(help="The lowest score to report, in 0..1.")] = None,
    min_height: Annotated[float | None, typer.Option(help="The smallest person, in pixels.")] = None,
    max_height: Annotated[float | None, typer.Option(help="The tallest person, in pixels.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier results.")] = False,
) -> None:
    """Find people in images, and print a box and a score for each.

    An image that cannot be read is named, the rest go on, and the exit status is 1.
    """
    pictures = dict(enumerate(destinations.picture_paths(images, draw) if draw else ()))
    try:
        model = load_model(DEFAULT_PEOPLE)
        detector = Detector(model, threshold=threshold, min_height=min_height, max_height=max_height)
        if device is Device.cuda:
            to_device(np.zeros(1, np.uint8))  # a missing GPU is one error, not one an image
        destinations.prepare([*pictures.values(), *filter(None, [json_file])], images, overwrite)
    except FileExistsError as error:
        _stop(f"{error}; choose another place, or pass --overwrite")
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        _stop(str(error))

    records: list[dict[str, Any]] = []
    try:
        for index, path in enumerate(images):
            record: dict[str, Any] = {"image": str(path)}
            try:
                pixels = read_image(path)
                found = detector.detect(to_device(pixels) if device is Device.cuda else pixels)
                record |= {"width": pixels.shape[1], "height": pixels.shape[0], "detections": _as_json(found)}
                typer.echo(_as_text(path, found))
                if draw:
                    with destinations.replacing(pictures[index]) as file:
                        draw_detections(pixels, found).save(file, "JPEG", quality=92)
            except BrokenPipeError:
                raise
            except (MemoryError, OSError, ValueError) as error:
                record["error"] = str(error)
                typer.echo(_printable(f"{path}: {error}"), err=True)
            records.append(record)
    finally:  # an interrupted run keeps what it finished
        if json_file and records:
            with destinations.replacing(json_file) as file:
                file.write(json.dumps(records, indent=1).encode() + b"\n")
    if any("error" in record for record in records):
        raise typer.Exit(1)


def _stop(message: str) -> NoReturn:
    typer.echo(_printable(f"error: {message}"), err=True)
    raise typer.Exit(2)


def _printable(text: str) -> str:
    """A file's name may hold a terminal's control codes, or bytes that are not text."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _as_text(path: Path, found: Detections) -> str:
    lines = [_printable(f"{path}: {len(found)} {'person' if len(found) == 1 else 'people'}")]
    if len(found):
        lines.append("".join(f"{name:>8}" for name in ("left", "top", "right", "bottom", "score")))
    lines += ["".join(f"{edge:8.0f}" for edge in box) + f"{score:8.2f}" for box, score, _ in found]
    return "\n".join(lines)


def _as_json(found: Detections) -> list[dict[str, Any]]:
    return [
        {"box_xyxy": [round(edge, 2) for edge in box.tolist()], "score": round(score, 6), "class_id": class_id}
        for box, score, class_id in found
    ]
