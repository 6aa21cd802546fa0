"""Running the steps of a stream side by side, in order and in bounded memory."""

import collections
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

_In = TypeVar("_In")
_Out = TypeVar("_Out")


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


def read_ahead(items: Iterator[_In], count: int = 4) -> Generator[_In, None, None]:
    """Take the next `count` of `items` on another thread."""
    pool, end = ThreadPoolExecutor(1, "visionops"), object()
    try:
        for _, future in in_order(lambda source: pool.submit(next, source, end), iter(lambda: items, None), count):
            if (item := future.result()) is end:
                return
            yield item
    finally:
        pool.shutdown(cancel_futures=True)


def runs(items: Iterable[_In], fits: Callable[[list[_In], _In], bool]) -> Iterator[list[_In]]:
    """Gather neighbours for as long as the next one `fits` those in hand."""
    run: list[_In] = []
    for item in items:
        if run and not fits(run, item):
            yield run
            run = []
        run.append(item)
    if run:
        yield run
