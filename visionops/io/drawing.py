"""Pictures with their detections drawn on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from visionops.detections import Detections

_COLOUR = (0, 230, 80)


def draw_detections(pixels: NDArray[Any], detections: Detections) -> Image.Image:
    """Return an RGB picture of what `read_image` gave, with each box and its score."""
    if pixels.dtype != np.uint8:
        unit = pixels.clip(0, 1) if pixels.dtype.kind == "f" else pixels / np.iinfo(pixels.dtype).max
        pixels = np.rint(unit * 255).astype(np.uint8)
    picture = Image.fromarray(pixels).convert("RGB")
    pen = ImageDraw.Draw(picture)
    thickness = max(round(min(picture.size) / 300), 1)
    font = ImageFont.load_default(max(6 * thickness, 11))
    for box, score, _ in detections[::-1]:  # the best ends up on top
        left, top, right, bottom = box.tolist()
        pen.rectangle((left, top, right, bottom), outline=_COLOUR, width=thickness)
        corner, label = (left + thickness, max(top - 7 * thickness, 0)), f"{score:.2f}"
        pen.text(corner, label, fill=_COLOUR, font=font, stroke_width=thickness, stroke_fill="black")
    return picture
