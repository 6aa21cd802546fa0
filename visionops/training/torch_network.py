"""A `Network` in torch, with batch normalisation and optimisers, while it learns."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from visionops.structures.network import BLOCKS, COLOURS, FIRST_LAYER, SPEC, Layer, Network
from visionops.support.arguments import Pair
from visionops.training.muon import Muon

BLOCK_MEAN = 0.13
# A mean and a gain, which bring each input to about zero mean and unit deviation.
_SCALING = {BLOCKS: (BLOCK_MEAN, 10.0), COLOURS: (115.0, 1 / 64)}
RATE, _DECAY = 4e-3, 0.1
_EPSILON, _MOMENTUM = 1e-5, 0.1


class Convolution(NamedTuple):
    """A `Layer` without its weights. One that reads an input has no padding, so that the input's scaling folds in."""

    channels: int
    kernel: Pair = (1, 1)
    stride: int = 1
    padding: int = 0
    source: int = BLOCKS
    skip: int | None = None
    enlarge: bool = False
    relu: bool = True
    gain: float = 1.0  # on its results, at the start
    bias: tuple[float, ...] | None = None  # an output starts with this, and has no normalisation
    auxiliary: bool = False  # such layers come last, and serve training alone


class TorchNetwork:
    """It leaves torch's global generator alone."""

    def __init__(
        self, plan: Sequence[Convolution], rng: np.random.Generator, device: str = "cpu", rate: float = RATE
    ) -> None:
        self._plan, self.device = plan, device
        channels = [SPEC.block_length, 3, *(own.channels for own in plan)]
        self._shapes = [(own.channels, *own.kernel, channels[own.source]) for own in plan]
        arrays = []
        for own, shape in zip(plan, self._shapes, strict=True):
            depth, ones = math.prod(shape[1:]), np.ones(own.channels)
            matrix = rng.normal(0, (own.gain if own.bias else 1) / math.sqrt(depth), (own.channels, depth))
            arrays += [matrix, ones * own.gain, ones * (own.bias or 0)]
        # All are views of one tensor, each from a multiple of 16 bytes.
        padded = [np.pad(array.ravel(), (0, -array.size % 4)) for array in arrays]
        self._flat = torch.tensor(np.concatenate(padded), dtype=torch.float32, device=device)
        parts = zip(self._flat.split(list(map(len, padded))), arrays, strict=True)
        views = [part[: array.size].view(array.shape).detach().requires_grad_() for part, array in parts]
        self._matrices, self._gains, self._biases = views[0::3], views[1::3], views[2::3]
        self._means = [torch.zeros_like(gain) for gain in self._gains]
        self._variances = [torch.ones_like(gain) for gain in self._gains]
        hidden, outputs = (
            [matrix for matrix, own in zip(self._matrices, plan, strict=True) if bool(own.bias) == is_output]
            for is_output in (False, True)
        )
        rest = [*outputs, *self._gains, *self._biases]
        self._optimisers = (
            Muon(hidden, rate, _DECAY),
            torch.optim.AdamW(rest, rate, weight_decay=0, fused=True, capturable=device == "cuda"),
        )

    @torch.no_grad()
    def start_from(self, network: Network, *inputs: Any) -> None:
        """Take the weights of a network with the same layers, which undoes the folding that `network` does.

        The normalisations get the statistics of `inputs`, with gains and biases that leave the results as they were.
        """
        for index, (own, layer) in enumerate(zip(self._plan, network.layers, strict=False)):
            weights, bias = (torch.tensor(values, dtype=torch.float64) for values in layer[:2])
            weights = weights.permute(3, 0, 1, 2).flatten(1)
            if own.source in _SCALING:
                mean, scale = _SCALING[own.source]
                weights, bias = weights / scale, bias + mean * weights.sum(1)
            # The optimisers' steps suit rows of about unit length.
            lengths = torch.ones_like(bias) if own.bias else weights.norm(dim=1).clamp(min=_EPSILON)
            self._matrices[index].copy_(weights / lengths[:, None])
            self._gains[index].copy_(lengths)
            self._biases[index].copy_(bias)

        def measure(index: int, x: Any) -> None:
            variance, mean = torch.var_mean(x, (0, 2, 3))
            self._means[index].copy_(mean)
            self._variances[index].copy_(variance)
            if not self._plan[index].auxiliary:
                self._biases[index].add_(self._gains[index] * mean)
                self._gains[index].mul_(torch.sqrt(variance + _EPSILON))

        self.forward(*inputs, learning=False, measure=measure)

    def forward(
        self, *inputs: Any, learning: bool = True, measure: Callable[[int, Any], None] | None = None
    ) -> list[Any]:
        """Return the outputs for the blocks and perhaps the colours. All have their channels last.

        `measure` is given each layer's number and its result before normalisation.
        """
        tensors = {i: ((own - _SCALING[i][0]) * _SCALING[i][1]).permute(0, 3, 1, 2) for i, own in enumerate(inputs)}
        outputs = []
        for index, own in enumerate(self._plan):
            x, matrix, bias = tensors[own.source], self._matrices[index], self._biases[index]
            if x.shape[2:] == own.kernel and not own.padding:  # a product is several times quicker than a convolution
                x = functional.linear(x.permute(0, 2, 3, 1).flatten(1), matrix)[..., None, None]
            else:
                x = functional.conv2d(
                    x, matrix.view(self._shapes[index]).permute(0, 3, 1, 2), None, own.stride, own.padding
                )
            if own.bias:
                outputs.append(x.permute(0, 2, 3, 1).float() + bias)
                continue
            if measure:
                measure(index, x)
            statistics = self._means[index], self._variances[index]
            x = functional.batch_norm(x, *statistics, self._gains[index], bias, learning, _MOMENTUM, _EPSILON)
            if own.skip is not None:
                x = x + (_enlarged(tensors[own.skip], x.shape[2:]) if own.enlarge else tensors[own.skip])
            tensors[FIRST_LAYER + index] = functional.relu_(x) if own.relu else x
        return outputs

    def descend(self, loss: Any, share: Any) -> None:
        """Take a step, at a `share` of the full learning rate."""
        for optimiser in self._optimisers:
            optimiser.zero_grad()
        loss.backward()
        # Steps are linear in the rate. Shortening a full one lets a CUDA graph take the rate as a tensor.
        before = self._flat.clone()
        for optimiser in self._optimisers:
            optimiser.step()
        self._flat.lerp_(before, 1 - share)

    def state(self) -> dict[str, Any]:
        """Return all that `restore` needs."""
        optimisers = [optimiser.state_dict() for optimiser in self._optimisers]
        return {"tensors": [self._flat, *self._means, *self._variances], "optimisers": optimisers}

    def restore(self, state: dict[str, Any]) -> None:
        for tensor, saved in zip(self.state()["tensors"], state["tensors"], strict=True):
            tensor.copy_(saved)
        for optimiser, saved in zip(self._optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)

    @torch.no_grad()
    def round_to_half(self) -> None:
        """Move the weights to where float16 holds them once they are folded, which halves a model's file."""
        for index, own in enumerate(self._plan):
            if not own.bias and own.source not in _SCALING:
                gain = self._gain(index)[:, None]
                self._matrices[index].copy_(((self._matrices[index] * gain).half() / gain).nan_to_num())

    @torch.no_grad()
    def network(self) -> Network:
        """Return the network as it stands, with every normalisation folded into its weights."""
        layers = []
        for index, own in enumerate(own for own in self._plan if not own.auxiliary):
            weights, bias = self._matrices[index].double(), self._biases[index].double()
            if not own.bias:
                gain = self._gain(index)
                weights, bias = weights * gain[:, None], bias - gain * self._means[index]
            if own.source in _SCALING:
                mean, scale = _SCALING[own.source]
                weights, bias = weights * scale, bias - mean * scale * weights.sum(1)
            if torch.allclose(half := weights.half().double(), weights, rtol=1e-6, atol=1e-12):
                weights = half  # which it was, but for the roundings of the folding
            weights = weights.reshape(self._shapes[index]).permute(1, 2, 3, 0)
            geometry = own.stride, own.padding, own.source, own.skip, own.enlarge
            layers.append(Layer(weights.cpu().numpy(), bias.cpu().numpy(), *geometry, own.relu and not own.bias))
        return Network(tuple(layers))

    def _gain(self, index: int) -> Any:
        return self._gains[index].double() / torch.sqrt(self._variances[index].double() + _EPSILON)


def _enlarged(x: Any, shape: Pair) -> Any:
    with torch.autocast(x.device.type, enabled=False):  # or it would give float32
        return functional.interpolate(x, scale_factor=2.0)[..., : shape[0], : shape[1]]
