"""The list to which kernels append the windows that pass a threshold."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from visionops.cuda.runtime import Items, Work, carray, cuda, device_function
from visionops.cuda.scalars import float32
from visionops.view import Pointer, Stream

FIRST_CAPACITY = 1 << 16
_FIRST_READ = 4000  # hits fetched with their count; only a longer list needs a second copy
_HEADER = 2  # int64 words: the count, and whether a pixel was invalid. Each hit then takes two more.


class HitList(NamedTuple):
    """One buffer seen as int64 and as float32, so that a single copy brings all of it back."""

    words: Pointer
    floats: Pointer
    capacity: int

    @property
    def invalid(self) -> Pointer:
        return self.words.after(1)


@device_function
def append(words: Items, floats: Items, capacity: int, key: int, margin: float32) -> None:
    """The count goes on past the capacity, which tells the host how much room a second run needs."""
    slot = cuda.atomic.add(carray(words, 1), 0, 1)
    if slot < capacity:
        words[_HEADER + 2 * slot] = key
        floats[2 * (_HEADER + 2 * slot + 1)], floats[2 * (_HEADER + 2 * slot + 1) + 1] = margin, 0


def collect(stream: Stream, run: Callable[[HitList], None]) -> tuple[NDArray[Any], NDArray[Any], bool]:
    """Return the rising keys and the margins of all that `run` appends, and whether it met an invalid pixel."""
    capacity = FIRST_CAPACITY
    while True:
        with Work(stream) as work:
            words = work.allocate(_HEADER + 2 * capacity, np.int64)
            first_words = _HEADER + 2 * min(_FIRST_READ, capacity)
            work.clear(words, first_words)  # the header needs it; the rest is so that no unwritten byte is read
            run(HitList(words, Pointer(words.address, np.dtype(np.float32)), capacity))
            found = work.read(words, first_words)
            count, invalid = found[:_HEADER].tolist()
            if invalid:
                count = 0
            if count > capacity:
                capacity = count
                continue
            if count > _FIRST_READ:
                found = work.read(words, _HEADER + 2 * count)
        records = found[_HEADER : _HEADER + 2 * count]
        # Threads append in any order; the keys restore the grid's.
        order = np.argsort(records[::2])
        return records[::2][order], records.view(np.float32)[2::4][order], bool(invalid)
