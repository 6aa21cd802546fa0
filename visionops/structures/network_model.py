"""A model whose head is a convolutional network over the whole grid of blocks."""

import functools
from dataclasses import KW_ONLY, dataclass

import numpy as np

from visionops.structures.classes import require_class_names
from visionops.structures.model import checked_heights, heights_text
from visionops.structures.network import CELL, COLOUR_CELL, COLOURS, Network
from visionops.support import arguments
from visionops.support.html_tables import html_table

EDGES = 4  # the last channels of an output
LONGEST_EDGE = 5.0  # the logarithm at which a distance is capped
MAX_HALO = 2048


@dataclass(frozen=True, eq=False)
class NetworkModel:
    """An immutable model that finds objects of any shape, at many sizes on each level of a coarse pyramid.

    At each position, an output of the network has a margin for each class and then four numbers: the logarithms of
    the distances to the box's left, top, right and bottom, in units of that output's stride. Position (y, x) at a
    stride of s pixels lies at (s * y + 4, s * x + 4).

    Parameters
    ----------
    network
        Its layers are centred: their kernels are odd squares, padded by half their side. The colours may also be
        read by 2x2 kernels at a stride of 2.
    class_id
        Reported for the first class. Further classes count up from it.
    class_names
        A name for each class, or empty.
    name
        A label for people to read.
    threshold
        The lowest probability that a `Detector` reports unless told otherwise.
    min_height
        The smallest object, in pixels, that a `Detector` reports unless told otherwise. None means the first of
        `object_sizes`.
    max_height
        The tallest. None means no limit.
    downscale
        How many times an image is shrunk for the first level, so that objects have the sizes that the network learnt.
        It is shrunk less where that would lose objects of `min_height`.
    object_sizes
        The least height and the longest side, in a level's pixels, of the objects that the network finds.
    overlap
        The IoU with a better box above which a `Detector` drops one, unless told otherwise.
    """

    network: Network
    _: KW_ONLY
    class_id: int = 0
    class_names: tuple[str, ...] = ()
    name: str = "model"
    threshold: float = 0.5
    min_height: float | None = None
    max_height: float | None = None
    downscale: float = 1.0
    object_sizes: tuple[float, float] = (16.0, 320.0)
    overlap: float = 0.55

    def __post_init__(self) -> None:
        if not isinstance(self.network, Network):
            raise TypeError(f"network must be a Network, got {type(self.network).__name__}")
        if not isinstance(self.name, str):
            raise TypeError(f"name must be a string, got {self.name!r}")
        _require_dense(self.network)
        if np.shape(self.object_sizes) != (2,):
            raise ValueError(f"object_sizes must be two numbers, got {self.object_sizes!r}")
        least, longest = (arguments.real(size, "object_sizes", 1, 4096) for size in self.object_sizes)
        checked = {
            "class_id": arguments.integer(self.class_id, "class_id", -(2**31), 2**31 - self.classes),
            "threshold": arguments.real(self.threshold, "threshold", 0, 1),
            "class_names": require_class_names(self.class_names, self.classes),
            **checked_heights(self.min_height, self.max_height),
            "downscale": arguments.real(self.downscale, "downscale", 1 / 8, 4096),
            "object_sizes": (least, arguments.real(longest, "the second of object_sizes", 4 * least)),
            "overlap": arguments.real(self.overlap, "overlap", 0, 1),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def _repr_html_(self) -> str:
        rows = {
            "Network": self.network,
            "Threshold": f"{self.threshold:g}",
            "Objects": heights_text(self.min_height or self.object_sizes[0], self.max_height),
            "Classes": ", ".join(
                " ".join([str(self.class_id + i), *self.class_names[i : i + 1]]) for i in range(self.classes)
            ),
        }
        return html_table(f"Model: {self.name}", rows.items())

    @property
    def classes(self) -> int:
        """How many classes it tells apart."""
        return self.network.channels[self.network.outputs[0]] - EDGES


@functools.lru_cache(maxsize=16)
def strides_and_halo(network: Network) -> tuple[tuple[int, ...], int]:
    """Return the pixels between each tensor's positions, and those to either side on which an output can depend."""
    strides, reaches = [CELL, COLOUR_CELL], [0, 0]
    for layer in network.layers:
        reach = reaches[layer.source] + len(layer.weights) // 2 * strides[layer.source]
        strides.append(strides[layer.source] * layer.stride)
        reaches.append(reach if layer.skip is None else max(reach, reaches[layer.skip] + layer.enlarge * strides[-1]))
    return tuple(strides), max(reaches)


def _require_dense(network: Network) -> None:
    """Only such layers give the same results on tiles as on a whole level of any size."""
    strides, halo = strides_and_halo(network)
    for index, (layer, stride) in enumerate(zip(network.layers, strides[-len(network.layers) :], strict=True)):
        geometry = *layer.weights.shape[:2], layer.stride
        gathers_colours = (layer.source, *geometry, layer.padding) == (COLOURS, 2, 2, 2, 0)
        if not gathers_colours and geometry not in [(*[2 * layer.padding + 1] * 2, step) for step in (1, 2)]:
            raise ValueError(f"layer {index} must be an odd square that is padded by half its side, at stride 1 or 2")
        if stride < CELL:
            raise ValueError(f"layer {index} is finer than the blocks; read the colours at a stride of 2")
        if layer.skip is not None and strides[layer.skip] != stride * (1 + layer.enlarge):
            raise ValueError(f"layer {index} has a stride of {stride} pixels, but its skip {strides[layer.skip]}")
    if max(halo, *strides) > MAX_HALO:
        raise ValueError(f"a network may reach {MAX_HALO} pixels to either side, got {max(halo, *strides)}")
    channels = {network.channels[tensor] for tensor in network.outputs}
    if len(channels) > 1 or min(channels) <= EDGES:
        raise ValueError(f"every output must have a channel for each class and {EDGES} for the box, got {channels}")
