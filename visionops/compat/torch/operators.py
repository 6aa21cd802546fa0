"""The operators under ``torch.ops.visionops``.

One function allocates an operator's result, for tracing and for running alike, so their strides cannot differ.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from visionops.ops import const, fhog, hog, maskfeat, minmax, pad, resize, softmax
from visionops.ops.images import resolve_axis
from visionops.scalar import felzenszwalb
from visionops.structures.spec import HogSpec

_LIBRARY = torch.library.Library("visionops", "DEF")


def _operator(schema: str, run: Callable[..., Tensor], allocates: bool = False) -> Callable[[Any], Any]:
    """Register ``run(*args, out=...)`` with the decorated shape rule. If it `allocates`, it takes no `out`."""
    name = schema.partition("(")[0]

    def refuse_gradient(x: Tensor) -> None:
        if x.requires_grad and torch.is_grad_enabled():
            raise ValueError(f"visionops' {name} has no gradient, but its input requires one; detach the input")

    def register(empty: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def fake(x: Tensor, *args: Any) -> Tensor:
            refuse_gradient(x)
            return empty(x, *args)

        def kernel(x: Tensor, *args: Any) -> Tensor:
            refuse_gradient(x)
            return run(x, *args) if allocates else run(x, *args, out=empty(x, *args))

        _LIBRARY.define(f"{schema} -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))
        for device in ("CPU", "CUDA"):
            _LIBRARY.impl(name, kernel, device)
        torch.library.register_fake(f"visionops::{name}", fake, lib=_LIBRARY)
        return empty

    return register


def _new(like: Tensor, shape: Sequence[Any], dtype: torch.dtype = torch.float32) -> Tensor:
    """A length may be negative for bad arguments, which the primitive then names."""
    return like.new_empty([torch.sym_max(length, 0) for length in shape], dtype=dtype)


def _in_layout(like: Tensor, shape: Sequence[Any], dtype: torch.dtype) -> Tensor:
    """Keep channels_last, which the primitives run on at full speed."""
    if len(shape) == 4 and not like.is_contiguous() and like.is_contiguous(memory_format=torch.channels_last):
        return _new(like, (shape[0], *shape[2:], shape[1]), dtype).permute(0, 3, 1, 2)
    return _new(like, shape, dtype)


def _image_axes(images: Tensor, channel_axis: int | None) -> list[int]:
    """Return the batch axes, and then those of the rows and the columns."""
    channels = resolve_axis(images.ndim, channel_axis, "images")
    return [axis for axis in range(images.ndim) if axis != channels]


def _sizes(images: Tensor, channel_axis: int | None) -> list[Any]:
    return [images.shape[axis] for axis in _image_axes(images, channel_axis)]


@_operator("softmax(Tensor x, int[] axes)", softmax.softmax)
@_operator("log_softmax(Tensor x, int[] axes)", softmax.log_softmax)
def _softmax(x: Tensor, axes: list[int]) -> Tensor:
    widened = torch.float32 if x.element_size() <= 2 else torch.float64
    return torch.empty_like(x, dtype=x.dtype if x.is_floating_point() else widened)


@_operator("minmax(Tensor x, int batch_dims)", lambda x, kept, out: minmax.minmax(x, batch_dims=kept, out=out))
def _minmax(x: Tensor, batch_dims: int) -> Tensor:
    return _new(x, (*x.shape[:batch_dims], 2), x.dtype)


def _run_pad(x: Tensor, before: list[int], after: list[int], mode: str, value: complex, out: Tensor) -> Tensor:
    return pad.pad(x, tuple(zip(before, after, strict=True)), mode, value=value, out=out)


@_operator("pad(Tensor x, SymInt[] before, SymInt[] after, str mode, Scalar value)", _run_pad)
def _pad(x: Tensor, before: list[int], after: list[int], mode: str, value: complex) -> Tensor:
    return _in_layout(x, [sum(own) for own in zip(x.shape, before, after, strict=True)], x.dtype)


@_operator("const(Tensor value, SymInt[] shape, ScalarType dtype)", lambda x, *_, out: const.const(x, out=out))
def _const(value: Tensor, shape: list[int], dtype: torch.dtype) -> Tensor:
    return value.new_empty(shape, dtype=dtype)


def _run_resize(images: Tensor, shape: list[int], channel_axis: int | None) -> Tensor:
    return resize.resize(images, (shape[0], shape[1]), channel_axis=channel_axis)


@_operator("resize(Tensor images, SymInt[2] shape, int? channel_axis)", _run_resize, allocates=True)
def _resize(images: Tensor, shape: list[int], channel_axis: int | None) -> Tensor:
    new = dict(zip(_image_axes(images, channel_axis)[-2:], shape, strict=True))
    return _new(images, [new.get(axis, length) for axis, length in enumerate(images.shape)], images.dtype)


@functools.lru_cache(maxsize=64)
def _spec(sizes: tuple[int, ...], *settings: Any) -> HogSpec:
    return HogSpec((sizes[0], sizes[1]), (sizes[2], sizes[3]), (sizes[4], sizes[5]), *settings)


def _run_hog(images: Tensor, channel_axis: int | None, sizes: list[int], *settings: Any, out: Tensor) -> Tensor:
    return hog.hog_blocks(images, _spec(tuple(sizes), *settings), channel_axis=channel_axis, out=out)


@_operator(
    "hog_blocks(Tensor images, int? channel_axis, int[6] cell_block_and_stride, int bins, bool signed, bool gamma, "
    "str norm, float clip, float? sigma, str method)",
    _run_hog,
)
def _hog_blocks(images: Tensor, channel_axis: int | None, sizes: list[int], *settings: Any) -> Tensor:
    (*leading, rows, columns), spec = _sizes(images, channel_axis), _spec(tuple(sizes), *settings)
    return _new(images, (*leading, *spec.block_grid((rows, columns)), spec.block_length))


def _run_fhog(images: Tensor, cell_size: int, channel_axis: int | None, out: Tensor) -> Tensor:
    return fhog.fhog(images, cell_size, channel_axis=channel_axis, out=out)


@_operator("fhog(Tensor images, int cell_size, int? channel_axis)", _run_fhog)
def _fhog(images: Tensor, cell_size: int, channel_axis: int | None) -> Tensor:
    sizes = _sizes(images, channel_axis)
    cells = [felzenszwalb.cell_count(length, max(cell_size, 1)) - 2 for length in sizes[-2:]]
    return _new(images, (*sizes[:-2], *cells, felzenszwalb.CHANNELS))


def _run_maskfeat(images: Tensor, cell_size: int, bins: int, window: int | None, out: Tensor) -> Tensor:
    return maskfeat.maskfeat_hog(images, cell_size, bins=bins, window=window, out=out)


@_operator("maskfeat_hog(Tensor images, int cell_size, int bins, int? window)", _run_maskfeat)
def _maskfeat_hog(images: Tensor, cell_size: int, bins: int, window: int | None) -> Tensor:
    sizes = _sizes(images, None)
    return _new(images, (*sizes[:-2], bins, *(length // max(cell_size, 1) for length in sizes[-2:])))
