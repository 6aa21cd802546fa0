"""The layers of the network that training fits: a residual backbone, and a feature pyramid with three outputs."""

import math
from typing import Any

from visionops.structures.network import BLOCKS, COLOURS, FIRST_LAYER
from visionops.structures.network_model import EDGES
from visionops.training.network import distillation
from visionops.training.torch_network import Convolution

STRIDES = (32, 16, 8)  # of the outputs, in order
_FINE = 32  # channels at a stride of 8
# At strides 16, 32 and 64: the channels, those within a residual block, and the blocks.
_STAGES = ((64, 32, 3), (128, 64, 3), (160, 64, 2))
_START_MARGIN, _START_EDGE = -4.6, math.log(2)  # a score of 0.01, and a box of four strides


def architecture(classes: int = 1, distilled: bool = False) -> list[Convolution]:
    """Return the layers. All hidden widths are whole groups of 16, which the kernels work in.

    If `distilled`, a last, auxiliary output predicts a teacher's features.
    """
    plan: list[Convolution] = []

    def convolve(source: int, channels: int, side: int = 1, stride: int = 1, **options: Any) -> int:
        plan.append(Convolution(channels, (side, side), stride, (side - 1) // 2, source, **options))
        return FIRST_LAYER + len(plan) - 1

    def residual(source: int, channels: int, inner: int, blocks: int) -> int:
        for _ in range(blocks):
            source = convolve(convolve(source, inner), channels, 3, skip=source, gain=0.3)
        return source

    def merge(fine: int, coarse: int, channels: int, **options: Any) -> int:
        return convolve(fine, channels, skip=convolve(coarse, channels, relu=False, **options), enlarge=True, **options)

    # With so few channels, a ReLU here would lose too much of the inputs.
    stem = convolve(BLOCKS, _FINE, skip=convolve(COLOURS, _FINE, 2, 2, relu=False, gain=0.5), relu=False)
    stages = [convolve(stem, _FINE, 3, skip=stem)]
    for stage in _STAGES:
        stages.append(residual(convolve(stages[-1], stage[0], 3, 2), *stage))
    at_32 = residual(merge(stages[2], stages[3], 96), 96, 48, 1)
    at_16 = residual(merge(stages[1], at_32, 64), 64, 32, 2)
    at_8 = convolve(merge(stages[0], at_16, _FINE), _FINE // 2, 3)
    for features in (at_32, at_16, at_8):
        convolve(features, classes + EDGES, gain=0.1, bias=(_START_MARGIN,) * classes + (_START_EDGE,) * EDGES)
    if distilled:
        hidden = merge(stages[1], at_32, 2 * distillation.CHANNELS, auxiliary=True)
        convolve(hidden, distillation.CHANNELS, bias=(0.0,), auxiliary=True)
    return plan
