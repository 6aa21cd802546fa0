"""The progress and rate of a detection run, on stderr."""

import math
import time
from collections import Counter

from rich import progress
from rich.console import Console

from visionops.io.progress import print_line
from visionops.io.selection import Selection
from visionops.io.video.addresses import Address
from visionops.pipeline.formats import place
from visionops.pipeline.items import Result

_LOG_SECONDS = 10.0


class Meter:
    """A bar on a terminal, or else a line now and then. Failures are named even when it is `quiet`."""

    def __init__(self, files: int, skipped: Counter[str], selection: Selection, quiet: bool, bar: bool) -> None:
        self._console, self._quiet, self._files = Console(stderr=True), quiet, files
        self._skipped, self._selection = skipped, selection
        columns = (progress.BarColumn(), progress.TextColumn("{task.description}"), progress.TimeRemainingColumn())
        hidden = quiet or not (bar and self._console.is_terminal)
        self._bar = progress.Progress(
            *columns, console=self._console, disable=hidden, transient=True, redirect_stdout=False
        )
        self._task = self._bar.add_task("", total=files)
        self._images = self._frames = self._dropped = self._failures = self._begun = 0
        self._latest: tuple[object, int | None] = (None, None)  # its path and its frame
        self._start = self._logged = time.perf_counter()

    def __enter__(self) -> "Meter":
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, kind: type | None, *exception: object) -> None:
        if not self._bar.disable:
            self._bar.stop()
        if not self._quiet and (self._begun or not kind):
            print_line(self._console, ("Stopped after " if kind else "") + self._summary() + self._others())

    def count(self, result: Result) -> None:
        """Take note of a result."""
        (path, frame), self._latest = self._latest, (result.path, result.frame)
        if result.path != path:
            self._begun += 1
        elif isinstance(path, Address) and frame is not None and result.frame is not None:
            self._dropped += (result.frame - frame) // self._selection.every - 1
        if result.error:
            self._failures += 1
            print_line(self._console, f"{place(result)}: {result.error}")
        elif result.frame is None:
            self._images += 1
        else:
            self._frames += 1
        share = self._share(result)
        done = self._begun - 1 + (share or 0)
        if not self._bar.disable:
            self._bar.update(self._task, completed=done, description=self._summary())
        elif not self._quiet and time.perf_counter() > self._logged + _LOG_SECONDS:
            self._logged = time.perf_counter()
            print_line(self._console, f"{done / self._files:.0%}: " * (share is not None) + self._summary())

    def _share(self, result: Result) -> float | None:
        """How much of its file is done, or None if nothing says where that ends."""
        if not result.clip:
            return 1
        (frames, rate), start = result.clip, self._selection.start
        if not rate or result.time is None:
            return min(((result.frame or 0) + 1) / frames, 1) if frames else None
        end = min(self._selection.end, frames / rate or math.inf)
        return min((result.time + 1 / rate - start) / (end - start), 1) if start < end < math.inf else None

    def _others(self) -> str:
        count, kinds = self._skipped.total(), [suffix or "no suffix" for suffix, _ in self._skipped.most_common(6)]
        listing = ", ".join(kinds[:5] + ["..."] * (len(kinds) > 5))
        return f"; {count:,} other file{'s' * (count != 1)} skipped ({listing})" if count else ""

    def _summary(self) -> str:
        seconds = time.perf_counter() - self._start
        counts = ((self._images, "image"), (self._frames, "frame"))
        done = " and ".join(f"{count:,} {noun}{'s' * (count != 1)}" for count, noun in counts if count) or "0 images"
        lost = ((self._dropped, "dropped"), (self._failures, "failed"))
        rest = "".join(f"; {count:,} {fate}" for count, fate in lost if count)
        return f"{done} in {seconds:.1f} s, {(self._images + self._frames) / seconds:,.1f} a second{rest}"
