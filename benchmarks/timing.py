"""Medians of interleaved runs, so that a change in the machine's load reaches every side alike."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Timing(NamedTuple):
    """In milliseconds."""

    median: float
    spread: float  # half the distance between the quartiles

    @classmethod
    def of(cls, samples: list[float]) -> "Timing":
        low, median, high = np.percentile(samples, (25, 50, 75))
        return cls(median, (high - low) / 2)

    def __str__(self) -> str:
        digits = max(2 - int(np.floor(np.log10(self.median))), 0)
        return f"{self.median:.{digits}f} ± {self.spread:.{digits}f}"


def once(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e3


def interleaved(*calls: Callable[[], Any], rounds: int = 11) -> list[Timing]:
    """Time each call, after one round that warms it up."""
    samples = [[once(call) for call in calls] for _ in range(rounds + 1)][1:]
    return [Timing.of(list(column)) for column in zip(*samples, strict=True)]


def repeated(call: Callable[[], Any], count: int, wait: Callable[[Any], Any] = id) -> Callable[[], None]:
    """Return a run of calls, which then waits for the last result. For 1,000, its milliseconds are µs a call."""

    def run() -> None:
        for _ in range(count - 1):
            call()
        wait(call())

    return run


def per_call(*calls: Callable[[], Any], wait: Callable[[Any], Any], sample_ms: float) -> list[Timing]:
    """A sample is a run of calls with one wait at the end, so that queueing overlaps a GPU's work, as in a program."""
    counts = [math.ceil(3 * sample_ms / interleaved(repeated(call, 3, wait), rounds=1)[0].median) for call in calls]
    timings = interleaved(*(repeated(*run, wait) for run in zip(calls, counts, strict=True)), rounds=5)
    return [Timing(*np.divide(*pair)) for pair in zip(timings, counts, strict=True)]
