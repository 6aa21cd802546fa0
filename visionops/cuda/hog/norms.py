"""OpenCV's block normalisation on the GPU."""

import math
from typing import NamedTuple

from visionops.cuda.reductions import warp_sum
from visionops.cuda.runtime import access
from visionops.cuda.runtime.kernels import Ptr, device_function
from visionops.cuda.runtime.scalars import float32, int32
from visionops.scalar import norms

_EPSILON, _RENORM_EPSILON = float32(norms.NORM_EPSILON), float32(norms.RENORM_EPSILON)


class Norm(NamedTuple):
    kind: int32
    clip: float32


@device_function
def normalise(values: Ptr, start: int, step: int, share: int, length: int, lanes: int, norm: Norm) -> None:
    """Normalise a block of `length` values in place, with so many `lanes`. This one's `share` lie `step` apart."""
    total = float32(0)
    if norm.kind == norms.L2_HYS or norm.kind == norms.L2:
        for i in range(share):
            total += values[start + i * step] * values[start + i * step]
        total = float32(math.sqrt(warp_sum(total, lanes)))
    else:
        for i in range(share):
            total += values[start + i * step]
        total = warp_sum(total, lanes)
    scale = float32(1) / (total + _EPSILON * float32(length))
    if norm.kind == norms.L2_HYS:
        total = float32(0)
        for i in range(share):
            value = values[start + i * step] * scale
            value = norm.clip if value > norm.clip else value  # not min, which would drop a NaN
            values[start + i * step] = value
            total += value * value
        scale = float32(1) / (float32(math.sqrt(warp_sum(total, lanes))) + _RENORM_EPSILON)
    for i in range(share):
        values[start + i * step] *= scale
    if norm.kind == norms.L1_SQRT:
        for i in range(share):
            values[start + i * step] = access.rough_root(values[start + i * step])
