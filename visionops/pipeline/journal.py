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


class Mark(NamedTuple):
    """How much of the output is complete."""

    size: int = 0
    checksum: int = 0
    pieces: int = 0


@dataclass
class Past:
    """What earlier runs did. Files go by their absolute paths."""

    mark: Mark = field(default_factory=Mark)
    finished: set[str] = field(default_factory=set)
    next_frames: dict[str, int] = field(default_factory=dict)
    drawings: dict[str, str] = field(default_factory=dict)  # begun or finished, by their input
    failures: int = 0
    size: int = 0  # of the journal's whole lines


def recall(path: Path, settings: dict[str, Any]) -> Past:
    """Read a journal, which must be of a run with the same `settings`."""
    past = Past()
    with path.open("rb") as file:
        try:
            for number, line in enumerate(file):
                if not line.endswith(b"\n"):  # the run was killed while it wrote this
                    break
                past.size, entry = past.size + len(line), json.loads(line)
                if not number:
                    changed = [name for name, value in settings.items() if entry.get(name) != value]
                    if changed:
                        break
                elif "drawing" in entry:
                    past.drawings[entry["file"]] = entry["drawing"]
                elif "mark" not in entry:
                    past.finished.add(entry["file"])
                else:
                    past.mark, past.failures = Mark(*map(int, entry["mark"])), past.failures + entry["failed"]
                    if entry["frame"] is None:
                        past.finished.add(entry["file"])
                    else:
                        past.next_frames[entry["file"]] = entry["frame"] + 1
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"cannot resume, since {path} is damaged: {error!r}") from error
    if past.size and changed:
        raise ValueError(f"cannot resume a run that had another {' and '.join(changed)}")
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
    """An open journal. With no path it keeps nothing."""

    def __init__(self, path: Path | None, settings: dict[str, Any], past: Past) -> None:
        self._path, self._file = path, open(path or os.devnull, "ab")  # noqa: SIM115
        if path:
            self._file.truncate(past.size)
        if not past.size:
            self._add(settings)

    def drawing(self, file: Path, target: Path) -> None:
        """Note that `target` is about to be written, so that a later run may replace it."""
        self._add({"file": os.path.abspath(file), "drawing": os.path.abspath(target)})

    def wrote(self, file: Path, frame: int | None, failed: bool, mark: Mark) -> None:
        """Note that an image's or a frame's result is in the output."""
        self._add({"file": os.path.abspath(file), "frame": frame, "failed": failed, "mark": mark})

    def ended(self, file: Path) -> None:
        """Note that a video is finished."""
        self._add({"file": os.path.abspath(file)})

    def close(self, complete: bool) -> None:
        """A complete run needs no journal."""
        self._file.close()
        if complete and self._path:
            self._path.unlink(missing_ok=True)

    def _add(self, entry: dict[str, Any]) -> None:
        self._file.write(json.dumps(entry).encode() + b"\n")
        self._file.flush()
