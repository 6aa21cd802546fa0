"""One step of descent on a batch of samples."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from visionops.ops.network import network_inputs
from visionops.training.network.architecture import STRIDES
from visionops.training.network.distillation import distillation_loss
from visionops.training.network.lighting import on_device, relight
from visionops.training.network.loss import decode, detection_loss
from visionops.training.network.mosaics import SIDE, Samples
from visionops.training.torch_network import TorchNetwork

MOST_REGIONS = 8192  # in a batch
# The weight of a teacher's features falls with the learning rate, to this share, so that the boxes have the last word.
_TEACHER_WEIGHT, _LAST_SHARE = 4.0, 0.25
_EAGER_STEPS = 3  # before a graph is captured, so that the libraries have made their choices


class Stepper:
    """On a GPU the step is a CUDA graph, since Python would take longer to launch its kernels than they take."""

    def __init__(self, network: TorchNetwork, regions: int, colour: bool) -> None:
        self._network, self._regions, self._colour, self._taken = network, regions, colour, 0
        self._graph: Any = None
        self._inputs: tuple[Any, ...] = ()
        self.loss = torch.zeros((), device=network.device)  # a running mean

    def step(self, samples: Samples, share: float, rng: np.random.Generator) -> None:
        """Learn from `samples` in a new light, at a `share` of the full learning rate."""
        device, images = self._network.device, relight(samples.images, self._colour, rng)
        # Only a graph needs one shape.
        rows = min(len(samples.regions) + 1, MOST_REGIONS) if device == "cpu" else self._regions
        table = on_device(_in_rows(samples.regions, rows, len(images), rng), device)
        # A graph keeps the dtype that it first saw, and an integer would turn every later share into 0.
        inputs: tuple[Any, ...] = (*network_inputs(images), table, torch.full((), float(share), device=device))
        if samples.features is not None:
            inputs += (samples.features.permute(0, 2, 3, 1),)
        self._taken += 1
        if device == "cpu" or self._taken <= _EAGER_STEPS:
            return self._descend(*inputs)
        if self._graph is None:
            self._graph, self._inputs = torch.cuda.CUDAGraph(), inputs
            with torch.cuda.graph(self._graph):
                self._descend(*inputs)
        for fixed, new in zip(self._inputs, inputs, strict=True):
            fixed.copy_(new)
        self._graph.replay()

    def _descend(self, blocks: Any, colours: Any, regions: Any, share: Any, features: Any = None) -> None:
        on_gpu = self._network.device == "cuda"
        # The GPU's convolutions are picked by timing them, which leaves the host program's own setting alone.
        with torch.enable_grad(), torch.backends.cudnn.flags(enabled=True, benchmark=True):
            with torch.autocast(self._network.device, torch.bfloat16, enabled=on_gpu, cache_enabled=False):
                outputs = self._network.forward(blocks, colours.float())
            loss = total = detection_loss(*decode(outputs[: len(STRIDES)], STRIDES), regions)
            if features is not None:
                weight = _TEACHER_WEIGHT * (_LAST_SHARE + (1 - _LAST_SHARE) * share)
                total = loss + weight * distillation_loss(outputs[-1], features.contiguous().float())
            self._network.descend(total, share)
        self.loss.lerp_(loss.detach(), 0.05)


def _in_rows(regions: NDArray[Any], rows: int, samples: int, rng: np.random.Generator) -> NDArray[Any]:
    """Return exactly `rows` regions. A sample that loses some gets one that ignores all of its background."""
    if len(regions) > rows:
        kept, lost = np.split(rng.permutation(regions), [rows - samples])
        whole = np.unique(lost[:, 0])[:, None] * (1, 0, 0, 0, 0, 0, 0) + (0, 0, 0, SIDE, SIDE, 0, 0)
        regions = np.concatenate([kept, whole])
    return np.pad(regions, ((0, rows - len(regions)), (0, 0)))
