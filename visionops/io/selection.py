"""Which frames of a file are scanned, and which part of each picture."""

import datetime
import functools
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from visionops.support import arguments
from visionops.support.arguments import MAX_SIDE

Time = float | str | datetime.timedelta
Region = tuple[int, int, int, int]  # left, top, right, bottom

_CLOCK_TIME = re.compile(r"(\d+(:[0-5]?\d){0,2})?(\.\d*)?")


@dataclass(frozen=True)
class Selection:
    """The first frame from `start` seconds on and each `every`-th after it, until just before `end`."""

    start: float = 0.0
    end: float = math.inf
    every: int = 1
    region: Region | None = None

    @classmethod
    def of(cls, start: Time | None, end: Time | None, every: int, region: Sequence[float] | str | None) -> "Selection":
        """Check a caller's options."""
        first = 0.0 if start is None else _seconds(start, "start")
        last = math.inf if end is None else _seconds(end, "end")
        if last <= first:
            raise ValueError(f"end must be later than start, {first:g} s, got {last:g} s")
        return cls(first, last, arguments.integer(every, "every"), None if region is None else _region(region))

    def chooser(self) -> Callable[[float | None], bool]:
        """Return what says, of each frame's time in turn, whether it is selected. Pages have no time."""
        in_range = 0

        def is_chosen(time: float | None) -> bool:
            nonlocal in_range
            if time is not None and not self.start <= time < self.end:
                return False
            in_range += 1
            return (in_range - 1) % self.every == 0

        return is_chosen

    def no_frames(self, last_time: float) -> ValueError:
        """Return the error for a file that has frames, but none in the range."""
        if last_time < self.start:
            return ValueError(f"its last frame is at {last_time:g} s, before the start at {self.start:g} s")
        return ValueError(f"it has no frame between {self.start:g} s and {self.end:g} s")


EVERYTHING = Selection()


def cropped(pixels: NDArray[Any], region: Region) -> NDArray[Any]:
    """Return a view of as much of a region as the picture has."""
    left, top, right, bottom = region
    if not (part := pixels[top:bottom, left:right]).size:
        rows, columns = pixels.shape[:2]
        raise ValueError(f"the region {region} lies outside the picture, which is {columns} wide and {rows} high")
    return part


def _seconds(time: Time, name: str) -> float:
    if isinstance(time, datetime.timedelta):
        time = time.total_seconds()
    elif isinstance(time, str):
        if not (time.strip(".") and _CLOCK_TIME.fullmatch(time)):
            raise ValueError(f"{name} must be seconds, or a time such as 1:30 or 1:02:03.5, got {time!r}")
        time = functools.reduce(lambda total, part: 60 * total + float(part), time.split(":"), 0.0)
    return round(arguments.real(time, name, 0), 6)  # as the times of frames are


def _region(region: Any) -> Region:
    need = "region must be four numbers of pixels, left, top, right and bottom"
    try:
        parts = map(float, region.split(",")) if isinstance(region, str) else region
        left, top, right, bottom = (round(arguments.real(edge, "region", 0, MAX_SIDE)) for edge in parts)
    except (TypeError, ValueError):
        raise ValueError(f"{need}, from 0 to {MAX_SIDE}, got {region!r}") from None
    if right <= left or bottom <= top:
        raise ValueError(f"{need}, with left < right and top < bottom, got {region!r}")
    return left, top, right, bottom
