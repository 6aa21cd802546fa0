"""Running the steps of a stream side by side, in order and in bounded memory."""

import collections
import contextlib
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

_In = TypeVar("_In")
_Out = TypeVar("_Out")

_PATIENCE = 2.0  # seconds to wait for a reader that is inside its source. It ends by itself when that returns


def in_order(submit: Callable[[_In], Any], items: Iterable[_In], ahead: int) -> Iterator[tuple[_In, Any]]:
    """Yield each item with the future that `submit` gave for it, once up to `ahead` later ones have been submitted.

    An item for which it gave no future waits only for those before it.
    """
    pending: collections.deque[tuple[_In, Any]] = collections.deque()
    for item in items:
        pending.append((item, submit(item)))
        while pending and (len(pending) > ahead or not pending[0][1]):
            yield pending.popleft()
    while pending:
        yield pending.popleft()


def mapped(
    function: Callable[[_In], _Out],
    items: Iterable[_In],
    workers: int,
    is_done: Callable[[_In], bool] = lambda _: False,
) -> Generator[Any, None, None]:
    """`map`, on threads that stop when the iterator is closed. An item that `is_done` passes as it is."""
    pool = ThreadPoolExecutor(workers, "visionops")
    try:
        for item, future in in_order(lambda own: not is_done(own) and pool.submit(function, own), items, 2 * workers):
            yield future.result() if future else item
    finally:
        pool.shutdown(cancel_futures=True)


def overlapped(
    function: Callable[[_In], _Out], items: Generator[_In, None, None], workers: int
) -> Generator[_Out, None, None]:
    """As `mapped`, but another thread takes the items and closes them, so no result waits for a later item."""
    pool = ThreadPoolExecutor(workers, "visionops")

    def submitted() -> Generator[Future[_Out], None, None]:
        with contextlib.closing(items):
            for item in items:
                yield pool.submit(function, item)

    try:
        with contextlib.closing(read_ahead(submitted(), 2 * workers)) as futures:
            for future in futures:
                yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def read_ahead(items: Generator[_In, None, None], count: int = 4) -> Generator[_In, None, None]:
    """Take the next `count` of `items` on another thread, which closes them in the end."""
    return _Reader(items, count, drops=False).taken()


def newest(items: Generator[_In, None, None]) -> Generator[_In, None, None]:
    """Take `items` without pause on another thread, and drop each that is still waiting when the next one comes."""
    return _Reader(items, 1, drops=True).taken()


class _Reader(Generic[_In]):
    """A thread that fills a short queue. It is a daemon, since a camera or a caller's iterable may never answer."""

    def __init__(self, items: Generator[_In, None, None], count: int, drops: bool) -> None:
        self._items, self._drops = items, drops
        self._queue: collections.deque[_In] = collections.deque(maxlen=count)
        self._changed, self._ended = threading.Condition(), False
        self._errors: list[BaseException] = []
        self._thread = threading.Thread(target=self._fill, name="visionops-reader", daemon=True)

    def taken(self) -> Generator[_In, None, None]:
        self._thread.start()
        stop = weakref.finalize(self, self._stop)  # at exit too, while the thread can still close its source
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._queue or self._ended)
                    if not self._queue:
                        break
                    item = self._queue.popleft()
                    self._changed.notify()
                yield item
        finally:
            stop()
        if self._errors:
            raise self._errors.pop()

    def _fill(self) -> None:
        try:
            with contextlib.closing(self._items):
                for item in self._items:
                    with self._changed:
                        self._queue.append(item)
                        self._changed.notify()
                        self._changed.wait_for(self._may_go_on)
                        if self._ended:
                            return
        except BaseException as error:
            self._errors.append(error)
        finally:
            self._end()

    def _may_go_on(self) -> bool:
        return self._drops or self._ended or len(self._queue) != self._queue.maxlen

    def _end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify()

    def _stop(self) -> None:
        self._end()
        if self._thread is not threading.current_thread():  # the collector may run on any thread
            self._thread.join(_PATIENCE)


def runs(
    items: Iterable[_In], kind_and_size: Callable[[_In], tuple[object, int]], most: int, most_size: int
) -> Iterator[list[_In]]:
    """Gather up to `most` neighbours of one kind, whose sizes add up to `most_size` or less unless one is alone."""
    run: list[_In] = []
    latest, total = None, 0
    for item in items:
        kind, size = kind_and_size(item)
        if run and (len(run) == most or total + size > most_size or kind != latest):
            yield run
            run, total = [], 0
        run.append(item)
        latest, total = kind, total + size
    if run:
        yield run
