"""Resampling on the GPU. Taps are worked out once for each row and column, and kept in a table.

The CPU sums the same taps in the same order, since one rounding can change which colour channel wins.
"""

from typing import Any

from visionops import rules
from visionops.cuda.runtime import Items, cuda, device_function
from visionops.cuda.scalars import int32

border_run = device_function(rules.border_run)
taps = device_function(rules.taps)

RUN_ITEMS = 2  # first and length, as int32
WEIGHT_ITEMS = 3  # head, middle and tail


@device_function
def write_taps(runs: Items, weights: Items, entry: int, run: rules.Taps) -> None:
    runs[RUN_ITEMS * entry] = run.first
    runs[RUN_ITEMS * entry + 1] = run.length
    weights[WEIGHT_ITEMS * entry] = run.head
    weights[WEIGHT_ITEMS * entry + 1] = run.middle
    # With no weight on the tail of a single tap, two taps can be summed without a test.
    weights[WEIGHT_ITEMS * entry + 2] = run.tail if run.length > 1 else 0.0


@device_function
def read_taps(runs: Items, weights: Items, entry: int) -> rules.Taps:
    i, j = RUN_ITEMS * entry, WEIGHT_ITEMS * entry
    return rules.Taps(runs[i], runs[i + 1], weights[j], weights[j + 1], weights[j + 2])


@device_function
def tap_weight(run: rules.Taps, tap: int) -> Any:
    if tap == 0:
        return run.head
    return run.tail if tap == int32(run.length - 1) else run.middle


@device_function
def blend(pixels: Items, at: int, row_items: int, skip: int, down: rules.Taps, across: rules.Taps) -> Any:
    """Return one channel of an output pixel, whose first tap is item `at`; pixels are `skip` items apart."""
    real = type(down.head)
    total = real(0)
    for x in range(across.length):
        column = real(0)
        for y in range(down.length):
            column = cuda.fma(tap_weight(down, y), real(pixels[at + y * row_items + x * skip]), column)
        total = cuda.fma(tap_weight(across, x), column, total)
    return total
