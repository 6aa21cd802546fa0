"""A detector's boxes and an image's HOG, each under its sliders."""

import copy
import dataclasses
import io
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from visionops import plot
from visionops.detection.builtin import DEFAULT_PEOPLE
from visionops.detection.detector import Detector
from visionops.detection.model_files import as_detector
from visionops.explore.sliders import Picture, Slider, Sliders
from visionops.io.datasets import load_pixels
from visionops.io.drawing import as_rgb, draw_detections
from visionops.io.images import is_picture
from visionops.io.primitives import hog_blocks
from visionops.ops.const import const
from visionops.structures.examples import Example
from visionops.structures.spec import HogSpec, require_spec
from visionops.support import extras

_LONGEST_SIDE, _QUALITY = 960, 85  # of the picture that each move sends to the browser
_HOG_INCHES, _HOG_DPI = (7.2, 4.8), 100  # the most that its picture takes
_MOST_CELLS = 8000  # any more take seconds to draw, and are too small to see


def detector(image: Any, model: Any = DEFAULT_PEOPLE, **detector_options: Any) -> Sliders[Detector]:
    """Show what a detector finds in an image, under sliders for its threshold and its range of heights.

    `image` is what `Detector.detect` takes, and `model` is a model, its name or path, or a `Detector`. The result's
    `value` is the `Detector` that the sliders now describe. Without ipywidgets only the picture is shown.
    """
    first, pixels = as_detector(model, detector_options), load_pixels(Example(image))
    scanned = pixels if is_picture(image) else const(image)  # a copy, on the image's own device
    backdrop = _shrunk(as_rgb(pixels))
    (lowest, highest), (usual, _) = _span(first), _span(Detector(first.models))
    tallest = max(len(pixels), math.ceil(lowest))

    def changed(threshold: float | None = None, heights: tuple[int, int] | None = None) -> Detector:
        options: dict[str, float] = {} if threshold is None else {"threshold": round(threshold, 6)}
        if heights:
            options |= {"min_height": heights[0], "max_height": math.inf if heights[1] == tallest else heights[1]}
        return first.with_options(**options)

    def draw(own: Detector) -> Picture:
        shown = copy.copy(found := own.detect(scanned))
        shown.boxes_xyxy = found.boxes_xyxy * np.float32(max(backdrop.shape[:2]) / max(pixels.shape[:2]))
        Image.fromarray(draw_detections(backdrop, shown)).save(file := io.BytesIO(), "JPEG", quality=_QUALITY)
        return Picture(file.getvalue(), f"{len(found):,} found by {own!r}")

    heights = math.ceil(lowest), int(max(min(highest, tallest), math.ceil(lowest)))
    sliders = {
        "threshold": Slider("Threshold", min(first.thresholds), 0.01, 1, 0.01),
        "heights": Slider("Heights", heights, math.ceil(min(lowest, usual)), tallest),
    }
    return Sliders(sliders, changed, draw, while_dragging=True)


def hog(image: Any, spec: HogSpec = HogSpec()) -> Sliders[HogSpec]:
    """Show an image's HOG as strokes, under sliders for the cell's size and the number of bins.

    `image` is what `Detector.detect` takes. Blocks keep as many cells as `spec` gives them, and the cells of a large
    image start as large as they must be to be seen. The result's `value` is the `HogSpec` that the sliders now
    describe. Without ipywidgets only the picture is shown.
    """
    cells, pixels = require_spec(spec).cells, as_rgb(load_pixels(Example(image)))
    rows, columns = pixels.shape[:2]
    smallest = max(math.ceil(math.sqrt(rows * columns / _MOST_CELLS)), 2)
    start = max(spec.cell_shape[0], smallest)
    largest = max(min(rows // cells[0], columns // cells[1], max(32, 4 * smallest)), start)
    inches = min(_HOG_INCHES[0] / columns, _HOG_INCHES[1] / rows) * np.array([columns, rows])
    figures = extras.require("matplotlib.figure", "plot", "plotting")

    def changed(cell_size: int | None = None, bins: int = spec.bins) -> HogSpec:
        if cell_size is None and start == spec.cell_shape[0]:
            return dataclasses.replace(spec, bins=bins)
        side = cell_size or start
        block = cells[0] * side, cells[1] * side
        return dataclasses.replace(
            spec, cell_shape=(side, side), block_shape=block, block_stride=(side, side), bins=bins
        )

    def draw(own: HogSpec) -> Picture:
        blocks, figure = hog_blocks(pixels, own, channel_axis=-1), figures.Figure(inches.clip(0.1), _HOG_DPI)
        plot.hog(blocks, own, image=pixels, ax=figure.add_axes((0, 0, 1, 1)))
        figure.savefig(file := io.BytesIO(), format="jpeg", dpi=_HOG_DPI, pil_kwargs={"quality": _QUALITY})
        return Picture(file.getvalue(), f"Blocks shaped {blocks.shape}: {blocks.size:,} values")

    sliders = {
        "cell_size": Slider("Cell size", start, smallest, largest),
        "bins": Slider("Bins", spec.bins, 1, max(spec.bins, 36 if spec.signed else 18)),
    }
    return Sliders(sliders, changed, draw, while_dragging=False)


def _span(own: Detector) -> tuple[float, float]:
    """Return the heights that any of its models looks for."""
    lowest, highest = zip(*own.heights, strict=True)
    return min(lowest), max(highest)


def _shrunk(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    picture = Image.fromarray(pixels)
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return np.asarray(picture)
