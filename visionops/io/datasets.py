"""From what a caller passes as a data set to pixels on a device."""

import dataclasses
import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from visionops.io.annotations import read_annotations
from visionops.io.images import is_picture, read_image
from visionops.ops.dispatch.arrays import operand
from visionops.ops.images import photos
from visionops.ops.transfer import to_device, to_host
from visionops.structures.examples import Example, require_examples

Dataset = str | os.PathLike[str] | Iterable[Example | tuple[Any, Any]]


def load_examples(dataset: Dataset, class_name: str | None = None) -> list[Example]:
    """Return the examples at a path, or those given. With a `class_name`, all their boxes are of that class."""
    if not isinstance(class_name, str | None):
        raise TypeError(f"class_name must be a string, got {class_name!r:.60}")
    examples = require_examples(read_annotations(dataset) if isinstance(dataset, str | os.PathLike) else dataset)
    if class_name is None:
        return examples
    return [dataclasses.replace(own, class_names=class_name, ignore_class_names=None) for own in examples]


def load_pixels(example: Example) -> NDArray[Any]:
    """Return an example's image on the host, shaped (rows, columns) or (rows, columns, 3)."""
    image = read_image(example.image) if is_picture(example.image) else to_host(example.image)
    (pixels,) = photos(operand(image, "image"), False, "image")
    example.require_shape(pixels.shape[:2])
    return pixels if pixels.shape[2] == 3 else pixels[..., 0]


def require_device(device: str) -> None:
    """Refuse a name that is not a device's."""
    if device not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'cpu' or 'cuda', got {device!r}")


def mover(device: str) -> Callable[[Any], Any]:
    """Return what puts a host image on `device`. A missing GPU fails here, once."""
    require_device(device)
    if device == "cpu":
        return np.asarray
    to_device(np.zeros(1, np.uint8))
    return to_device
