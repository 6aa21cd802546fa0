"""Labelled boxes on pixels."""

import functools
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int]

# All are light enough for black text.
_COLOURS: tuple[Colour, ...] = (
    (0, 230, 80),
    (255, 165, 0),
    (0, 220, 255),
    (255, 100, 255),
    (255, 240, 0),
    (255, 99, 71),
    (150, 160, 255),
    (255, 255, 255),
    (190, 255, 170),
    (210, 170, 120),
)
_LONGEST_NAME = 40


def class_colour(class_id: int) -> Colour:
    """Return the RGB colour that a class has in drawings and plots."""
    return _COLOURS[class_id % len(_COLOURS)]


def caption(name: str | None, score: float | None = None) -> str:
    """Return one short line for a box."""
    text = " ".join("".join(letter if letter.isprintable() else " " for letter in name or "").split())
    text = text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 3]}..."
    return text if score is None else f"{text} {score:.2f}".lstrip()


@functools.lru_cache(maxsize=1024)
def drawable(name: str | None, class_id: int) -> str:
    """Pillow's font has only ASCII, so a name loses its accents, and one in another script gives way to its id."""
    letters = unicodedata.normalize("NFKD", caption(name))
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return plain if plain.isascii() else f"class {class_id}"


def canvas(image: Any, in_place: bool) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the array to draw on, and a view of its three colours with the channels last."""
    if isinstance(image, Image.Image) or not hasattr(image, "__array__") or hasattr(image, "__cuda_array_interface__"):
        raise TypeError(
            f"image must be an array on the host, got {type(image).__name__}; visionops.to_host brings one from a GPU, "
            "and visionops.plot.detections takes any image"
        )
    array = np.asarray(image)
    if array.dtype.kind != "f" and array.dtype not in (np.uint8, np.uint16):
        raise TypeError(f"image must be uint8, uint16 or floats, got {array.dtype}")
    planes = array[..., None] if array.ndim == 2 else array
    axis = next((axis for axis in (2, 0) if planes.ndim == 3 and planes.shape[axis] in (1, 3, 4)), None)
    if axis is None:
        raise ValueError(f"image must be grey, RGB or RGBA, with channels last or first, got shape {array.shape}")
    is_grey = planes.shape[axis] == 1
    if in_place and (is_grey or not array.flags.writeable):
        raise ValueError(
            f"in_place needs a writable image with colours, got a {'grey' if is_grey else 'read-only'} one"
        )
    result = planes.repeat(3, axis) if is_grey else planes if in_place else planes.copy()
    return result, np.moveaxis(result, axis, 2)[..., :3]


def draw_boxes(
    pixels: NDArray[Any], boxes: NDArray[Any], class_ids: Sequence[int], captions: Sequence[str] | None
) -> None:
    """Draw on (rows, columns, 3) pixels. Earlier boxes end up on top."""
    rows, columns = pixels.shape[:2]
    thickness = max(round(min(rows, columns) / 300), 1)
    seen = (boxes[:, 2:] >= 0).all(axis=1) & (boxes[:, :2] < (columns, rows)).all(axis=1)
    indices = np.flatnonzero(seen)[::-1]
    for index, (left, top, right, bottom) in zip(
        indices.tolist(), boxes[indices].clip(0, (columns, rows) * 2).astype(int).tolist(), strict=True
    ):
        colour, inside = class_colour(class_ids[index]), pixels[top : bottom + 1, left : right + 1]
        paint = _in_dtype(np.array(colour, np.uint8), pixels.dtype)
        inside[:thickness] = inside[-thickness:] = inside[:, :thickness] = inside[:, -thickness:] = paint
        if captions:
            label = _label(captions[index], max(6 * thickness, 11), colour)[:rows, :columns]
            top, left = max(top - len(label), 0), min(left, columns - label.shape[1])
            pixels[top : top + len(label), left : left + label.shape[1]] = _in_dtype(label, pixels.dtype)


def _in_dtype(values: NDArray[np.uint8], dtype: np.dtype[Any]) -> NDArray[Any]:
    return values if dtype == np.uint8 else values / 255 if dtype.kind == "f" else values * np.uint16(257)


@functools.lru_cache(maxsize=1024)
def _label(text: str, size: int, colour: Colour) -> NDArray[np.uint8]:
    """Setting text anew for each frame of a video would cost as much as encoding it."""
    font = ImageFont.load_default(size)
    left, top, right, bottom = map(int, font.getbbox(text))
    picture = Image.new("RGB", (right - left + 4, bottom - top + 4), colour)
    ImageDraw.Draw(picture).text((2 - left, 2 - top), text, fill="black", font=font)
    return np.asarray(picture)
