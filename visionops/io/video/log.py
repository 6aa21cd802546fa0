"""FFmpeg's log, the only place where some containers and decoders tell of damage."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import av.logging

_lock = threading.RLock()  # the collector may close a dropped reader at any point
_listeners = 0
_restore = contextlib.ExitStack()
_others: Any = av.logging.Capture(local=False)  # keeps other threads as quiet as they were


@contextlib.contextmanager
def listening() -> Iterator[None]:
    """Switch the log on. Its settings belong to the whole process, so they are put back when no reader needs them."""
    global _listeners
    with _lock:
        if not _listeners:
            level = av.logging.get_level()
            _restore.callback(av.logging.set_skip_repeated, av.logging.get_skip_repeated())
            av.logging.set_skip_repeated(False)
            if level is None or level < av.logging.ERROR:
                _restore.enter_context(_others)
                _restore.callback(forget_others)
                _restore.callback(av.logging.set_level, level)
                av.logging.set_level(av.logging.ERROR)
        _listeners += 1
    try:
        yield
    finally:
        with _lock:
            _listeners -= 1
            if not _listeners:
                _restore.close()


def forget_others() -> None:
    """Drop what other threads have logged, which would pile up for as long as a stream lasts."""
    _others.logs.clear()


def error_count() -> int:
    """Return how many errors all threads have logged."""
    return av.logging.get_last_error()[0]


class Errors:
    """Gives a list that, after the block, holds the source and the text of each error that this thread logged.

    It is entered twice for every frame, and `contextlib` would take several times as long.
    """

    __slots__ = ("_capture", "_errors")

    def __enter__(self) -> list[tuple[str, str]]:
        self._capture: Any = av.logging.Capture()
        self._capture.__enter__()
        self._errors: list[tuple[str, str]] = []
        return self._errors

    def __exit__(self, *exception: object) -> None:
        self._capture.__exit__(*exception)
        for level, name, text in self._capture.logs:
            if level <= av.logging.ERROR:
                self._errors.append((name, text.strip()))
