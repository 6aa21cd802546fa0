"""Reusable memory for scans. Fresh pages cost about as much as filling them with blocks."""

import collections
import contextlib
from collections.abc import Iterator

from visionops.cpu.runtime.access import aligned
from visionops.cpu.runtime.kernels import Array

_ITEMS = 16 << 20  # 64 MiB, of which only the pages that a scan touches are resident

# A deque needs no lock, so a fork cannot leave it locked.
_idle: collections.deque[Array] = collections.deque(maxlen=8)


@contextlib.contextmanager
def workspace(items: int) -> Iterator[Array]:
    """Lend `items` float32 values to one call."""
    if items > _ITEMS:
        yield aligned(items)
        return
    try:
        memory = _idle.pop()
    except IndexError:
        memory = aligned(_ITEMS)
    yield memory[:items]
    _idle.append(memory)


def release() -> None:
    """Drop the buffers that no call is using."""
    _idle.clear()
