"""A stable sort for compiled code. It goes by digits, which has no branches to mispredict."""

import numpy as np

from visionops.cpu.runtime.kernels import Array, helper

KEY, ITEM = range(2)  # the columns of what is sorted
_BITS = 8
_DIGITS = 1 << _BITS
_SIGN = -(2**63)


def room_to_sort(count: int) -> Array:
    """Return `count` rows for a key and an item each, followed by scratch."""
    return np.empty((2 * count + _DIGITS, 2), np.int64)


@helper
def sort(rows: Array) -> None:
    """Sort what `room_to_sort` gave by key."""
    count = (len(rows) - _DIGITS) >> 1
    varying, rising = 0, True
    for i in range(1, count):
        varying |= rows[i, KEY] ^ rows[0, KEY]
        rising &= rows[i - 1, KEY] <= rows[i, KEY]
    source, shift, starts = 0, 64 if rising else 0, 2 * count
    while shift < 64:
        if not varying >> shift & 1:
            shift += 1
            continue
        for digit in range(_DIGITS):
            rows[starts + digit, KEY] = 0
        for i in range(source, source + count):
            rows[starts + ((rows[i, KEY] ^ _SIGN) >> shift & _DIGITS - 1), KEY] += 1
        start = count - source
        for digit in range(_DIGITS):
            rows[starts + digit, KEY], start = start, start + rows[starts + digit, KEY]
        for i in range(source, source + count):
            slot = starts + ((rows[i, KEY] ^ _SIGN) >> shift & _DIGITS - 1)
            at = rows[slot, KEY]
            rows[at, KEY], rows[at, ITEM], rows[slot, KEY] = rows[i, KEY], rows[i, ITEM], at + 1
        source, shift = count - source, shift + _BITS
    for i in range(source):
        rows[i, KEY], rows[i, ITEM] = rows[count + i, KEY], rows[count + i, ITEM]


@helper
def falling(value: float) -> int:
    """Return a key that is lower for a greater value. A float32's spare bits stay zero, which saves passes."""
    bits = int(np.float64(value).view(np.int64))
    return bits ^ _SIGN if bits < 0 else -bits
