"""Windows cut from an image for the linear stage, and their HOG blocks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from visionops.cpu.network.crops import crops
from visionops.cpu.runtime.simd import LANES
from visionops.cpu.stretch import stretched_picture
from visionops.geometry import boxes
from visionops.io.datasets import load_pixels
from visionops.ops.features import KINDS
from visionops.ops.hog import hog_blocks
from visionops.postprocess import regression
from visionops.structures.examples import Example
from visionops.structures.model import Model

_BATCH = 256


def seen_by(model: Model, example: Example) -> NDArray[Any]:
    """Return an example's pixels as a `Detector` with this model scans them."""
    pixels = load_pixels(example)
    return stretched_picture(pixels) if KINDS[model.spec.method].reads_pixels else pixels


def features(pixels: NDArray[Any], objects: boxes.Boxes, model: Model, mirrored: Any = False) -> NDArray[np.float32]:
    """Return a row of blocks for the window around each box, as a scan that stopped exactly there would see it."""
    # A ring of one more block gives the window's outermost pixels their real neighbours.
    (rows, columns), ring = model.window_shape, model.spec.block_stride
    shape = (rows + 2 * ring[0], columns + 2 * ring[1])
    first = np.zeros(len(objects), np.int64)
    regions, _ = regression.boxes_to_crops(first, objects, model.object_height, pixels.shape[:2], shape)
    dtype = pixels.dtype if pixels.dtype.kind == "u" else np.float32
    # Crops are grey, so each channel is cut as an image of its own.
    planes = np.ascontiguousarray(np.moveaxis(np.atleast_3d(pixels), 2, 0), dtype)[:, None, ..., None]
    wide, flips = (shape[0], -(-shape[1] // LANES) * LANES), np.broadcast_to(mirrored, len(objects))
    out = np.empty((len(objects), model.weights.size), np.float32)
    for start in range(0, len(objects), _BATCH):
        batch = slice(start, start + _BATCH)
        windows = np.stack([crops(plane, regions[batch], wide, dtype)[..., : shape[1]] for plane in planes], axis=-1)
        windows[flips[batch]] = windows[flips[batch], :, ::-1]
        out[batch] = hog_blocks(windows, model.spec, channel_axis=-1)[:, 1:-1, 1:-1].reshape(len(windows), -1)
    return out


def jittered(objects: boxes.Boxes, spread: Any, rng: np.random.Generator) -> boxes.Boxes:
    """Move and scale boxes at random. `spread` has the deviations: across and down in heights, and of the log size."""
    sizes, noise = boxes.sizes(objects), rng.normal(size=(len(objects), 3)) * spread
    return boxes.around(boxes.centres(objects) + noise[:, :2] * sizes[:, 1:], sizes * np.exp(noise[:, 2:]))


def anywhere(example: Example, model: Model, count: int, rng: np.random.Generator) -> boxes.Boxes:
    """Return boxes of the object's shape, at random places and sizes."""
    assert example.shape
    tallest = min(example.shape[0], example.shape[1] / model.aspect)
    heights = np.exp(rng.uniform(np.log(min(model.min_height or 1, tallest)), np.log(tallest), (count, 1)))
    return boxes.around(rng.uniform(0, 1, (count, 2)) * example.shape[::-1], heights * (model.aspect, 1))


def nearest(found: boxes.Boxes, example: Example, aspect: float, missed: float) -> tuple[Any, Any, Any]:
    """Return the true box that each box overlaps most, that IoU, and whether an ignore region leaves it in doubt.

    All boxes get the width that `aspect` gives, since a window does not show how wide its object is. Up to an IoU
    of `missed`, a box misses a region.
    """
    shaped = boxes.with_aspect(found, aspect)
    overlaps, index = boxes.closest(boxes.iou, shaped, boxes.with_aspect(example.boxes_xyxy, aspect))
    inside, near = (boxes.closest(measure, shaped, example.ignore_xyxy)[0] for measure in (boxes.covered, boxes.iou))
    return index, overlaps, ((inside > 0.5) | (near > missed)) & (overlaps < 0.5)


def is_background(found: boxes.Boxes, example: Example, aspect: float, missed: float) -> Any:
    """Whether each box misses every object and every ignore region, as `nearest` measures it."""
    _, overlaps, doubtful = nearest(found, example, aspect, missed)
    return (overlaps < missed) & ~doubtful
