"""The primitives and the HOG kinds as operators that ``torch.compile``, ``torch.export`` and CUDA graphs can hold.

Each function has the arguments and the results of its namesake in `visionops`, without `out`. None has a gradient.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from visionops.compat.torch import operators as operators
from visionops.ops.images import ChannelAxis, resolve_axis
from visionops.structures.spec import HogSpec, require_spec
from visionops.support.arguments import Pair

__all__ = [
    "MaskFeatTarget",
    "const",
    "fhog",
    "hog",
    "hog_blocks",
    "log_softmax",
    "maskfeat_hog",
    "minmax",
    "pad",
    "resize",
    "softmax",
]

_OPS: Any = torch.ops.visionops
_Axes = int | Sequence[int] | None


def _axes(x: Tensor, axis: _Axes) -> list[int]:
    return list(range(x.ndim) if axis is None else axis if isinstance(axis, Sequence) else [axis])


def softmax(x: Tensor, axis: _Axes = -1) -> Tensor:
    """See `visionops.softmax`."""
    return _OPS.softmax.default(x, _axes(x, axis))


def log_softmax(x: Tensor, axis: _Axes = -1) -> Tensor:
    """See `visionops.log_softmax`."""
    return _OPS.log_softmax.default(x, _axes(x, axis))


def minmax(x: Tensor, *, batch_dims: int | None = None) -> Tensor:
    """See `visionops.minmax`."""
    if batch_dims is None and x.ndim != 4:
        raise ValueError(f"x has {x.ndim} axes, not 4, so batch_dims is needed: 0 for all of it, 1 for a batch")
    return _OPS.minmax.default(x, 1 if batch_dims is None else batch_dims)


def _pair(width: Any) -> list[Any]:
    own = list(width) if isinstance(width, Sequence) else [width]
    return own * 2 if len(own) == 1 else own


def _widths(pad_width: Any, rank: int) -> list[list[Any]]:
    """NumPy cannot read them, since a traced width is no number yet."""
    if isinstance(pad_width, Mapping):
        by_axis = {axis + rank if axis < 0 else axis: width for axis, width in pad_width.items()}
        given = [by_axis.pop(axis, 0) for axis in range(rank)] + list(by_axis)
    else:
        is_nested = isinstance(pad_width, Sequence) and any(isinstance(own, Sequence) for own in pad_width)
        given = list(pad_width) if is_nested else [pad_width]
        given = given * rank if len(given) == 1 else given
    pairs = [_pair(width) for width in given]
    if len(pairs) != rank or any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"pad_width must give (before, after) for the {rank} axes of x, got {pad_width!r}")
    return pairs


def pad(x: Tensor, pad_width: Any, mode: str = "constant", *, value: complex = 0) -> Tensor:
    """See `visionops.pad`. The widths are integers, tuples, lists or a dict, and not an array."""
    pairs = _widths(pad_width, x.ndim)
    return _OPS.pad.default(x, [pair[0] for pair in pairs], [pair[1] for pair in pairs], mode, value)


def const(value: Tensor, shape: Sequence[int] | int | None = None, *, dtype: torch.dtype | None = None) -> Tensor:
    """See `visionops.const`. The value is a tensor, since ``torch.full`` does the same for a number."""
    lengths = value.shape if shape is None else shape if isinstance(shape, Sequence) else [shape]
    return _OPS.const.default(value, lengths, dtype or value.dtype)


def resize(images: Tensor, shape: Pair | int, *, channel_axis: ChannelAxis = ...) -> Tensor:
    """See `visionops.resize`."""
    if len(sides := _pair(shape)) != 2:
        raise ValueError(f"shape must be (rows, columns), got {shape!r}")
    return _OPS.resize.default(images, sides, resolve_axis(images.ndim, channel_axis, "images"))


def hog_blocks(images: Tensor, spec: HogSpec = HogSpec(), *, channel_axis: ChannelAxis = ...) -> Tensor:
    """See `visionops.hog_blocks`."""
    spec, axis = require_spec(spec), resolve_axis(images.ndim, channel_axis, "images")
    sizes = [*spec.cell_shape, *spec.block_shape, *spec.block_stride]
    settings = spec.bins, spec.signed, spec.gamma, spec.norm, spec.clip, spec.sigma, spec.method
    return _OPS.hog_blocks.default(images, axis, sizes, *settings)


def hog(images: Tensor, spec: HogSpec = HogSpec(), *, channel_axis: ChannelAxis = ...) -> Tensor:
    """See `visionops.hog`."""
    return hog_blocks(images, spec, channel_axis=channel_axis).flatten(-3)


def fhog(images: Tensor, cell_size: int = 8, *, channel_axis: ChannelAxis = ...) -> Tensor:
    """See `visionops.fhog`."""
    return _OPS.fhog.default(images, cell_size, resolve_axis(images.ndim, channel_axis, "images"))


def maskfeat_hog(images: Tensor, cell_size: int = 8, *, bins: int = 9, window: int | None = None) -> Tensor:
    """See `visionops.maskfeat_hog`."""
    return _OPS.maskfeat_hog.default(images, cell_size, bins, window)


class MaskFeatTarget(torch.nn.Module):
    """MaskFeat's training target for an NCHW batch. As a target, it passes no gradient back.

    Parameters
    ----------
    cell_size, bins, window
        As in `visionops.maskfeat_hog`.
    patch_size
        None gives float32 (N, C, bins, rows, columns). The side of a transformer's patch, a whole number of cells,
        gives (N, patches, values) instead, with patches by row and values ordered (colour, bin, row, column).

    Examples
    --------
    >>> MaskFeatTarget(window=16, patch_size=16)(torch.zeros(2, 3, 224, 224)).shape
    torch.Size([2, 196, 108])
    """

    def __init__(
        self, cell_size: int = 8, *, bins: int = 9, window: int | None = None, patch_size: int | None = None
    ) -> None:
        super().__init__()
        self.cell_size, self.bins, self.window, self.patch_size = cell_size, bins, window, patch_size
        if patch_size is not None and not (0 < cell_size <= patch_size and patch_size % cell_size == 0):
            raise ValueError(f"patch_size must be a whole number of {cell_size}-pixel cells, got {patch_size}")

    def forward(self, images: Tensor) -> Tensor:
        """Return the target."""
        if images.ndim != 4:
            raise ValueError(f"images must be shaped (N, C, rows, columns), got {tuple(images.shape)}")
        if self.patch_size and (images.shape[2] % self.patch_size or images.shape[3] % self.patch_size):
            raise ValueError(f"images must be whole patches of {self.patch_size} pixels, got {tuple(images.shape)}")
        cells = maskfeat_hog(images.detach(), self.cell_size, bins=self.bins, window=self.window)
        if self.patch_size is None:
            return cells
        side = self.patch_size // self.cell_size
        patches = cells.flatten(1, 2).unfold(2, side, side).unfold(3, side, side)
        return patches.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2)

    def extra_repr(self) -> str:
        """Name the settings."""
        return f"{self.cell_size}, bins={self.bins}, window={self.window}, patch_size={self.patch_size}"
