"""Pictures with their detections drawn on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from visionops.cpu.stretch import stretched_picture
from visionops.structures.detections import Detections


def as_rgb(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    """Return a uint8 RGB copy of grey or RGB pixels, with the contrast that a detector gives them."""
    if pixels.dtype != np.uint8:
        pixels = stretched_picture(pixels)
        unit = pixels.clip(0, 1) if pixels.dtype.kind == "f" else pixels / np.iinfo(pixels.dtype).max
        pixels = np.rint(unit * 255).astype(np.uint8)
    return np.dstack([pixels] * 3) if pixels.ndim == 2 else pixels.copy()


def draw_detections(pixels: NDArray[Any], detections: Detections) -> NDArray[np.uint8]:
    """Return an RGB copy of what `read_image` gave, with each box, its class name and its score."""
    return detections.draw(as_rgb(pixels), in_place=True)
