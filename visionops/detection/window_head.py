"""The linear window as a detector's head: a fine pyramid, a score for every window, and perhaps a second stage."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from visionops.detection.heights import height_range
from visionops.detection.rescoring import refine
from visionops.geometry.pyramid import octave_levels
from visionops.geometry.scan_plan import AREA_SAMPLING, sources
from visionops.ops.pixels import Images
from visionops.ops.scan import scan_windows
from visionops.postprocess import decoding
from visionops.postprocess.calibration import Reported, lowest_margin, reported
from visionops.postprocess.candidates import Candidates
from visionops.structures.heads import AnyModel
from visionops.structures.model import Model
from visionops.structures.spec import HogSpec
from visionops.support import arguments
from visionops.support.arguments import MAX_SIDE, Pair

LEVELS_PER_OCTAVE = 8


class _Pyramid(NamedTuple):
    """What models must have in common to be scanned together."""

    spec: HogSpec
    stride: Pair
    border: Pair
    first_scale: float  # image pixels for each pixel of the level
    last_scale: float


class SlidingWindows:
    """Models that share a pyramid, and so its features."""

    def __init__(self, pyramid: _Pyramid, models: Sequence[Model], levels_per_octave: int) -> None:
        self._pyramid, self._models = pyramid, models
        rows, columns = (
            max(min(model.window_shape[axis] for model in models) - 2 * pyramid.border[axis], 1) for axis in (0, 1)
        )
        self._steps = pyramid.first_scale, pyramid.last_scale, levels_per_octave, (rows, columns)

    def reported(
        self, images: Images, threshold_of: Callable[[AnyModel], float], clip: bool
    ) -> Iterator[tuple[AnyModel, Reported]]:
        """Yield each model, and its boxes that reach its threshold."""
        levels, scales = octave_levels(images.shapes, *self._steps)
        lowest = [
            model.second_stage.min_margin if model.second_stage else lowest_margin(threshold_of(model))
            for model in self._models
        ]
        scanned = scan_windows(
            images, levels, self._models, lowest, self._pyramid.stride, self._pyramid.border, AREA_SAMPLING
        )
        for model, hits in zip(self._models, scanned, strict=True):
            boxes = decoding.object_boxes(hits.level, hits.top, hits.left, scales, model.object_xyxy)
            found = Candidates(hits.image, boxes, hits.margin)
            found = refine(images, model, found) if model.second_stage else found
            yield model, reported(found, model.class_id, threshold_of(model), sources(images.shapes), clip)


def window_heads(
    models: Sequence[Model],
    min_height: float | None,
    max_height: float | None,
    stride: Pair | int | None,
    levels_per_octave: int | None,
    border: Pair | int | None,
) -> list[SlidingWindows]:
    """Check a `Detector`'s options, and return as few heads as cover `models`."""
    given = LEVELS_PER_OCTAVE if levels_per_octave is None else levels_per_octave
    levels_per_octave = arguments.integer(given, "levels_per_octave", highest=64)
    groups: dict[_Pyramid, list[Model]] = {}
    for model in models:
        pyramid = _Pyramid(
            model.spec,
            model.spec.block_stride if stride is None else arguments.pair(stride, "stride", highest=MAX_SIDE),
            _own_border(model) if border is None else arguments.pair(border, "border", 0, 4096),
            *(
                height / model.object_height
                for height in height_range(model, model.object_height, min_height, max_height)
            ),
        )
        groups.setdefault(pyramid, []).append(model)
    return [SlidingWindows(pyramid, group, levels_per_octave) for pyramid, group in groups.items()]


def _own_border(model: Model) -> Pair:
    left, top, right, bottom = model.object_xyxy
    (rows, columns), (down, across) = model.window_shape, model.spec.block_stride
    return (
        (math.ceil(max(top, rows - bottom) / down) + 1) * down,
        (math.ceil(max(left, columns - right) / across) + 1) * across,
    )
