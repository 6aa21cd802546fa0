"""The list to which kernels append what passes a threshold: an int64 key and a few float32 values each."""

import functools
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from visionops.cuda.runtime.kernels import Ptr, carray, cuda, device_function
from visionops.cuda.runtime.scalars import int32
from visionops.cuda.runtime.streams import StreamScope
from visionops.structures.device_memory import Pointer, Stream

FIRST_CAPACITY = 1 << 16
_FIRST_READ = 64000  # bytes fetched with the count; only a longer list needs a second copy
_WORD, _BYTE = 8, np.dtype(np.uint8)


class HitList(NamedTuple):
    """One buffer seen as int64 and as float32, so that a single copy brings all of it back. The count comes first."""

    words: Ptr
    floats: Ptr
    capacity: int
    hit_words: int32


@device_function
def append(found: HitList, key: int) -> int:
    """Return where among the floats the new hit's values go, or -1 if there is no room.

    The count goes on past the capacity, which tells the host how much room a second run needs.
    """
    slot = cuda.atomic.add(carray(found.words, 1), 0, 1)
    if slot >= found.capacity:
        return -1
    at = 1 + slot * found.hit_words
    found.words[at], found.floats[2 * (at + found.hit_words) - 1] = key, 0  # the last float may be spare
    return 2 * (at + 1)


@functools.cache
def _record(values: int) -> np.dtype[Any]:
    return np.dtype([("key", np.int64), ("values", np.float32, (values,))], align=True)


def _first_bytes(capacity: int, values: int) -> int:
    return _WORD + min(_FIRST_READ, capacity * _record(values).itemsize)


def new_list(scope: StreamScope, capacity: int, values: int) -> HitList:
    """Return an empty list in workspace."""
    hit_words = _record(values).itemsize // _WORD
    words = scope.allocate(1 + hit_words * capacity, np.int64)
    # The count needs it; the rest is so that no unwritten byte is read.
    scope.clear_bytes(words.address, _first_bytes(capacity, values))
    return HitList(words, Pointer(words.address, np.dtype(np.float32)), capacity, hit_words)


def collect(
    stream: Stream, queue: Callable[[StreamScope, int], int], values: int, capacity: int = 0
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the keys of all hits and a row of `values` for each.

    `queue` makes a list of the given capacity, queues what appends to it, and returns its address.
    """
    capacity, record = capacity or FIRST_CAPACITY, _record(values)
    while True:
        with StreamScope(stream) as scope:
            scope.require_uncaptured("waits for the GPU")
            address = queue(scope, capacity)
            staged = scope.peek(address, _first_bytes(capacity, values))
            (count,) = struct.unpack_from("q", staged)
            if count <= capacity:
                size = _WORD + count * record.itemsize
                own = bytes(staged[:size]) if size <= len(staged) else scope.read(Pointer(address, _BYTE), size)
                records = np.frombuffer(own, record, count, _WORD)
                return records["key"], records["values"]
        capacity = count
