"""The range of heights that a detector looks for."""

import math

from visionops.structures.heads import AnyModel
from visionops.support import arguments

MAX_ENLARGEMENT = 8


def height_range(
    model: AnyModel, native: float, min_height: float | None, max_height: float | None
) -> tuple[float, float]:
    """Check a `Detector`'s options, for a model that finds objects from `native` pixels without enlarging."""
    lowest = (model.min_height or native) if min_height is None else arguments.positive(min_height, "min_height")
    if lowest * MAX_ENLARGEMENT < native:
        raise ValueError(
            f"min_height must be at least {native / MAX_ENLARGEMENT:g} for {model.name}, whose smallest object is "
            f"{native:g} pixels tall, got {lowest:g}"
        )
    if max_height is None:
        # Whoever asks for objects beyond the model's own range does not want that range.
        return lowest, model.max_height if model.max_height and model.max_height >= lowest else math.inf
    highest = arguments.real(max_height, "max_height")
    if highest < lowest:
        raise ValueError(f"max_height must be at least min_height, {lowest:g}, got {highest:g}")
    return lowest, highest
