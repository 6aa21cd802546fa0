"""A primitive's checks and plans take several times as long as its launch, so a like call on a GPU skips them."""

import functools
import struct
from collections.abc import Callable
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from visionops.ops.dispatch.arrays import Allocator, Operand, cuda_module, operand
from visionops.ops.dispatch.views import memory_order
from visionops.structures.device_memory import VECTOR_BYTES, DeviceView

_Layout = tuple[Any, ...]  # a `DeviceView` without its address
_PLAIN = frozenset((int, str, NoneType, EllipsisType))


class _LikeCalls:
    """Those of one primitive, settings, and type and layout of source."""

    def __init__(self, kind: type, layout: _Layout, *key: Any) -> None:
        self.source = layout
        # Of a new result, once a call has returned one.
        self.result: _Layout | None = None
        self.allocate: Allocator | None = None


_like_calls = functools.lru_cache(maxsize=256)(_LikeCalls)


@functools.lru_cache(maxsize=256)
def _replay(calls: _LikeCalls, target: _Layout, skew: int, *key: Any) -> tuple[Any, int, int]:
    """With it come the distances from the source's address to the target's between which they share a vector.

    The source starts `skew` bytes into a vector.
    """
    (low, high), (start, stop) = DeviceView(skew, *calls.source).bounds, DeviceView(skew, *target).bounds
    return cuda_module("runtime.replay").Replay(), (low & -VECTOR_BYTES) - stop, -(-high & -VECTOR_BYTES) - start


def _exact(settings: Any) -> tuple[Any, ...]:
    """Return a key that tells apart what Python holds equal: 1, 1.0 and True, or 0.0 and -0.0."""
    key: list[Any] = []
    for setting in settings:
        kind = type(setting)
        if kind in _PLAIN:
            key.append(setting)
        elif kind is tuple or kind is list:
            key.append(_exact(setting))
        elif kind is float:
            key.append(struct.pack("d", setting))
        elif kind is bool or isinstance(setting, np.dtype):
            key.append((kind, setting))
        else:
            raise LookupError
    return tuple(key)


def repeated(primitive: Callable[..., Any], source: Operand, out: Any, *settings: Any) -> Any:
    """Return ``primitive(source, out, *settings)``, which is `out` or else a new array of the kind of `source`."""
    if not source.on_gpu:
        return primitive(source, out, *settings)
    view = source.view
    try:
        calls = _like_calls(source.array.__class__, view[1:], primitive, _exact(settings))
    except (LookupError, RecursionError):
        return primitive(source, out, *settings)
    if out is not None:
        target = source if out is source.array else operand(out, "out")
        if not (target.on_gpu and target.writable):
            return primitive(source, out, *settings)
        result, address, layout = out, target.view.address, target.view[1:]
    elif calls.allocate:
        (result, address), layout = calls.allocate(source.array), calls.result
    else:
        result = primitive(source, None, *settings)
        made = operand(result, "out").view
        calls.result = made[1:]
        calls.allocate = source.allocator(made.shape, made.dtype, memory_order(made))
        return result

    start, distance = view.address, address - view.address
    replay, before, after = _replay(calls, layout, start % VECTOR_BYTES, distance % VECTOR_BYTES, not distance)
    if distance and before < distance < after:
        return primitive(source, out, *settings)
    if replay.recorded:
        if out is not None:
            target.mark_written()
        replay.recorded.run(start, address)
        return result
    with replay.recording(view, DeviceView(address, *layout)):
        return primitive(source, result, *settings)
