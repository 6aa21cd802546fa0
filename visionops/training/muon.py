"""Muon (Jordan et al., 2024): momentum whose matrices are made nearly orthogonal before each step.

torch's own always works in bfloat16. On a CPU without instructions for that, it takes longer than the rest of a step.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

_MOMENTUM, _ITERATIONS = 0.95, 4
_QUINTIC = (3.4445, -4.7750, 2.0315)  # the paper's coefficients, which push each singular value toward 1
_STEP_SIZE = 0.2  # the root mean square of a step at a rate of 1, which is about AdamW's


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Sequence[Any], rate: float, decay: float) -> None:
        super().__init__(matrices, {"lr": rate, "weight_decay": decay})

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        for matrix in group["params"]:
            if not (state := self.state[matrix]):
                state["momentum"] = torch.zeros_like(matrix)
            ahead = matrix.grad.lerp(state["momentum"].lerp_(matrix.grad, 1 - _MOMENTUM), _MOMENTUM)
            length = group["lr"] * _STEP_SIZE * math.sqrt(max(matrix.shape))
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            matrix.sub_(_orthogonalised(ahead.bfloat16() if ahead.is_cuda else ahead), alpha=length)


def _orthogonalised(matrix: Any) -> Any:
    """Newton-Schulz iterations, on the side that has the smaller Gram matrix."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    linear, cubic, quintic = _QUINTIC
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
