"""The sliding-window detector over a grid of blocks."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from visionops.geometry import planning, scan_plan
from visionops.ops.dispatch.arrays import Operand, operand
from visionops.ops.dispatch.outputs import produce
from visionops.ops.dispatch.tracing import untraced
from visionops.structures.detections import Detections
from visionops.structures.heads import classes_of, require_models
from visionops.structures.model import Model
from visionops.support import arguments, dtypes
from visionops.support.arguments import Pair, size_text


@untraced
def score_windows(blocks: Any, model: Model, *, stride: Pair | int | None = None) -> Any:
    """Return the margin of `model` at every window that fits a grid of blocks.

    Parameters
    ----------
    blocks
        float32, shaped (..., block rows, block columns, n), from `hog_blocks` or from anywhere else.
    model
        Its spec says how many pixels apart the blocks are.
    stride
        The pixels between windows, as (rows, columns): a multiple of the block stride, which is the default.

    Returns
    -------
    float32, shaped (..., window rows, window columns), of the same kind as `blocks`. An axis along which no
    window fits has length 0. A NaN block gives NaN in the windows that hold it.

    Examples
    --------
    >>> model = Model(np.ones((15, 7, 36)), -80)
    >>> score_windows(np.ones((16, 7, 36), np.float32), model).tolist()
    [[3700.0], [3700.0]]
    """
    (model,) = require_models([model])
    source = _read(blocks)
    windows, shape = _windows(source, model, stride)

    def fill(out: Any) -> None:
        source.backend.score_windows(source.view, model, windows, out)

    return produce(source, None, (*source.view.shape[:-3], *shape), np.float32, fill)


@untraced
def detect_windows(
    blocks: Any, models: Model | Sequence[Model], *, stride: Pair | int | None = None, threshold: float = 0.0
) -> Any:
    """Return every window whose margin is at least `threshold`, with nothing suppressed.

    `blocks` and `stride` are as in `score_windows`. Several models may differ in size, but must agree on the
    block stride.

    Returns
    -------
    `Detections` whose boxes are whole windows and whose scores are margins, ordered by row, then column, then
    model. With leading batch axes, a list of them in C order.

    Raises
    ------
    ValueError
        If a window's margin is NaN, since it could be neither kept nor dropped.

    Examples
    --------
    >>> model = Model(np.ones((15, 7, 36)), -80)
    >>> detect_windows(np.ones((16, 7, 36), np.float32), model).boxes_xyxy.tolist()
    [[0.0, 0.0, 64.0, 128.0], [0.0, 8.0, 64.0, 136.0]]
    """
    group = require_models(models)
    strides = {model.spec.block_stride for model in group}
    if len(strides) > 1:
        raise ValueError(f"models over one grid must share a block stride, got {sorted(strides)}")
    source = _read(blocks)
    lowest = float32_at_least(arguments.real(threshold, "threshold"))
    layouts = [_windows(source, model, stride) for model in group]

    images, parts, classes = [np.empty(0, np.int64)], [], classes_of(group)
    for model, (windows, (_, columns)) in zip(group, layouts, strict=True):
        if not (windows.count and source.view.size):
            continue
        indices, margins = source.backend.detect_windows(source.view, model, windows, lowest)
        if np.isnan(margins).any():
            raise ValueError("blocks must be finite, but a window scored NaN; were some pixels NaN or outside 0..1?")
        image, index = np.divmod(indices, windows.count)
        top, left = np.multiply(
            np.divmod(index, columns), np.multiply(windows.spacing.step, model.spec.block_stride)[:, None]
        )
        height, width = model.window_shape
        boxes = np.stack([left, top, left + width, top + height], axis=1)
        images.append(image)
        parts.append(Detections(boxes, margins, classes.ids[model].repeat(len(boxes)), names=classes.names))
    image, found = np.concatenate(images), Detections.concatenate(parts)
    if len(parts) > 1:
        order = np.lexsort((found.boxes_xyxy[:, 0], found.boxes_xyxy[:, 1], image))
        image, found = image[order], found[order]
    return found if source.view.ndim == 3 else split_by_image(found, image, math.prod(source.view.shape[:-3]))


def split_by_image(found: Detections, image: Any, count: int) -> list[Detections]:
    """Split detections that are sorted by their `image` into one result for each of `count` images."""
    bounds = np.searchsorted(image, np.arange(count + 1)).tolist()
    return [found[bounds[index] : bounds[index + 1]] for index in range(count)]


def float32_at_least(threshold: float) -> float:
    """Return the lowest float32 that is not below `threshold`, so that kernels compare exactly."""
    with np.errstate(over="ignore"):
        rounded = np.float32(threshold)
        return float(rounded if float(rounded) >= threshold else np.nextafter(rounded, np.float32(np.inf)))


def _read(blocks: Any) -> Operand:
    source = operand(blocks, "blocks")
    if source.view.dtype != np.float32:
        raise TypeError(f"blocks must be float32, got {dtypes.name(source.view.dtype)}")
    if source.view.ndim < 3:
        raise ValueError(f"blocks must be shaped (..., block rows, block columns, n), got {source.view.shape}")
    return source


def _windows(source: Operand, model: Model, stride: Pair | int | None) -> tuple[scan_plan.Windows, Pair]:
    rows, columns, length = source.view.shape[-3:]
    if length != model.weights.shape[2]:
        raise ValueError(f"{model.name} has {model.weights.shape[2]} weights a block, but blocks has {length} values")
    pitch = model.spec.block_stride
    pixels = pitch if stride is None else arguments.pair(stride, "stride", highest=arguments.MAX_SIDE)
    if pixels[0] % pitch[0] or pixels[1] % pitch[1]:
        raise ValueError(f"stride must be a multiple of the block stride {size_text(pitch)}, got {size_text(pixels)}")
    step = (pixels[0] // pitch[0], pixels[1] // pitch[1])
    return planning.grid_windows((rows, columns), model.window_blocks, step)
