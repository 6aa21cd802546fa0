"""Calls of the array primitives, each spelled for visionops and for the peers that have it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import visionops as vo

_TORCH_MODES = {"constant": "constant", "edge": "replicate", "reflect": "reflect", "wrap": "circular"}


class Case(NamedTuple):
    name: str
    shape: tuple[int, ...]  # of the input
    dtype: str
    ours: Callable[..., Any]  # (x, out=None)
    numpy: Callable[[Any, Any], Any]  # (a module like NumPy, x)
    torch: Callable[[Any, Any], Any] | None  # (torch, x)
    tolerance: float = 0  # relative
    order: tuple[int, ...] | None = None  # of the input's axes in memory

    def laid_out(self, layout: str, order: tuple[int, ...]) -> "Case":
        return self._replace(name=f"{self.name}, {layout}", order=order)

    def label(self) -> str:
        return f"{self.name}, {self.dtype}" if self.dtype != "float32" else self.name


def softmax(shape: tuple[int, ...], axis: int = -1, dtype: str = "float32") -> Case:
    def plain(xp: Any, x: Any) -> Any:
        exponentials = xp.exp(x - x.max(axis, keepdims=True))
        return exponentials / exponentials.sum(axis, keepdims=True)

    return Case(
        f"softmax {shape}" + (f", axis {axis}" if axis != -1 else ""),
        shape,
        dtype,
        lambda x, out=None: vo.softmax(x, axis, out=out),
        plain,
        lambda torch, x: torch.softmax(x, axis),
        1e-3 if dtype == "float16" else 1e-5,
    )


def minmax(shape: tuple[int, ...], dtype: str = "float32") -> Case:
    axes = tuple(range(1, len(shape)))
    return Case(
        f"minmax {shape}",
        shape,
        dtype,
        lambda x, out=None: vo.minmax(x, batch_dims=1, out=out),
        lambda xp, x: xp.stack([x.min(axes), x.max(axes)], -1),
        lambda torch, x: torch.stack(torch.aminmax(x.flatten(1), dim=1), -1),
    )


def pad(shape: tuple[int, ...], width: int, mode: str = "constant", dtype: str = "float32", last: int = 0) -> Case:
    """Pad two axes, which are followed by `last` others."""
    widths = ((0, 0),) * (len(shape) - 2 - last) + ((width, width),) * 2 + ((0, 0),) * last

    def with_torch(torch: Any, x: Any) -> Any:
        return torch.nn.functional.pad(x, (0, 0) * last + (width,) * 4, _TORCH_MODES[mode])

    return Case(
        f"pad {shape} by {width}, {mode}",
        shape,
        dtype,
        lambda x, out=None: vo.pad(x, widths, mode, out=out),
        lambda xp, x: xp.pad(x, widths, mode),
        with_torch if mode in _TORCH_MODES and (mode == "constant" or not last) else None,
    )


def fill(shape: tuple[int, ...]) -> Case:
    return Case(
        f"const number to {shape}",
        (1,),
        "float32",
        lambda x, out=None: vo.const(1.5, shape, like=x, out=out),
        lambda xp, x: xp.full(shape, 1.5, np.float32),
        lambda torch, x: x.new_full(shape, 1.5),
    )


def spread(own: tuple[int, ...], shape: tuple[int, ...], dtype: str = "float32") -> Case:
    return Case(
        f"const {own} to {dtype}" + (f" {shape}" if own != shape else ""),
        own,
        "float32",
        lambda x, out=None: vo.const(x, shape, dtype=dtype, out=out),
        lambda xp, x: xp.broadcast_to(x, shape).astype(dtype),
        lambda torch, x: x.new_empty(shape, dtype=getattr(torch, dtype)).copy_(x),
    )


TINY = [minmax((2, 10)), softmax((2, 10)), pad((2, 10), 1), fill((2, 10)), spread((10,), (2, 10))]


def random_input(torch: Any, case: Case, device: str) -> Any:
    generator = torch.Generator(device).manual_seed(0)
    order = case.order or tuple(range(len(case.shape)))
    x = torch.empty_permuted(case.shape, order, dtype=getattr(torch, case.dtype), device=device)
    return x.uniform_(-20, 20, generator=generator) if x.is_floating_point() else x.random_(generator=generator)


def check(torch: Any, case: Case, found: Any, expected: Any) -> None:
    floor = 1e-7 if case.tolerance and case.dtype == "float16" else 0  # float16's subnormals
    assert found.shape == expected.shape, case.name
    assert torch.allclose(found.to(expected.dtype), expected, rtol=case.tolerance, atol=floor), case.name
