"""The record of what a run has finished, from which an interrupted one goes on.

It is JSON Lines: the run's settings, and then a line for each step, added only after the step's output was written.
"""

import contextlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from visionops.io.video.addresses import Address

Stamp = list[int]


class Mark(NamedTuple):
    """How much of the output is complete."""

    size: int = 0
    checksum: int = 0
    pieces: int = 0


@dataclass
class Past:
    """What earlier runs did. Files go by the names that the output gives them."""

    settings: dict[str, Any] = field(default_factory=dict)
    mark: Mark = field(default_factory=Mark)
    stamps: dict[str, Stamp] = field(default_factory=dict)  # of the files that have results
    finished: set[str] = field(default_factory=set)
    next_frames: dict[str, int] = field(default_factory=dict)
    drawings: dict[str, str] = field(default_factory=dict)  # the names of those begun or finished, by their input
    failures: int = 0
    size: int = 0  # of the journal's whole lines

    def require_same(self, settings: dict[str, Any], stamps: dict[str, Stamp], drawings: Path | None) -> None:
        """Refuse to go on where the whole would not be what one run gives."""
        changed = [name for name, value in settings.items() if self.settings.get(name) != value]
        if self.size and changed:
            raise ValueError(f"cannot resume a run that had another {' and '.join(changed)}")
        for name, then in self.stamps.items():
            if stamps.get(name) != then:
                cause = "has changed since it was scanned" if name in stamps else "was scanned, but is not an input now"
                raise ValueError(f"cannot resume, since {name} {cause}; --overwrite starts again")
        for name in self.finished & self.drawings.keys():
            if drawings and not (drawings / self.drawings[name]).exists():
                raise ValueError(f"cannot resume, since the drawing of {name} is gone; --overwrite starts again")


def stamp(file: Path) -> Stamp:
    """Return what changes when a file does: its size and its time."""
    try:
        status = file.stat()
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns]


def recall(path: Path) -> Past:
    """Read a journal."""
    past = Past()
    with path.open("rb") as file:
        try:
            for number, line in enumerate(file):
                if not line.endswith(b"\n"):  # the run was killed while it wrote this
                    break
                past.size, entry = past.size + len(line), json.loads(line)
                if not number:
                    past.settings = dict(entry)
                elif "drawing" in entry:
                    past.drawings[entry["file"]] = Path(entry["drawing"]).name
                elif "mark" not in entry:
                    past.finished.add(entry["file"])
                else:
                    past.mark, past.failures = Mark(*map(int, entry["mark"])), past.failures + entry["failed"]
                    past.stamps[entry["file"]] = entry["stamp"]
                    if entry["frame"] is None:
                        past.finished.add(entry["file"])
                    else:
                        past.next_frames[entry["file"]] = entry["frame"] + 1
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"cannot resume, since {path} is damaged or from another release: {error!r}") from error
    return past


@contextlib.contextmanager
def exclusive(path: Path | None, result: Path | None) -> Iterator[None]:
    """Keep other runs away from a journal and its `result`. The system frees the lock if this one is killed."""
    if path is None:
        yield
        return
    lock = filelock.FileLock(f"{path}.lock", blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise ValueError(f"{result} is being written by another run") from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # Windows removes it on release instead
            os.unlink(lock.lock_file)
        lock.release()


class Journal:
    """An open journal. With no path, or for a run that is not `resumable`, it keeps nothing."""

    def __init__(
        self, path: Path | None, settings: dict[str, Any], past: Past, stamps: dict[str, Stamp], resumable: bool
    ) -> None:
        if path and not resumable:
            path.unlink(missing_ok=True)  # that of the run whose results this one replaces
            path = None
        self._stamps = stamps
        self._path, self._file = path, open(path or os.devnull, "ab")  # noqa: SIM115
        if path:
            self._file.truncate(past.size)
        if not past.size:
            self._add(settings)

    def drawing(self, file: Path | Address, target: Path) -> None:
        """Note that `target` is about to be written, so that a later run may replace it."""
        self._add({"file": str(file), "drawing": target.name})

    def wrote(self, file: Path | Address, frame: int | None, failed: bool, mark: Mark) -> None:
        """Note that an image's or a frame's result is in the output."""
        name = str(file)
        self._add({"file": name, "stamp": self._stamps.get(name), "frame": frame, "failed": failed, "mark": mark})

    def ended(self, file: Path | Address) -> None:
        """Note that a file's last frame is done."""
        self._add({"file": str(file)})

    def close(self, complete: bool) -> None:
        """A complete run needs no journal."""
        self._file.close()
        if complete and self._path:
            self._path.unlink(missing_ok=True)

    def _add(self, entry: dict[str, Any]) -> None:
        self._file.write(json.dumps(entry).encode() + b"\n")
        self._file.flush()
