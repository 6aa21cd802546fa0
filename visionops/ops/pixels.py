"""Converting a caller's images, once, to the pixels that every stage of a detection reads."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from visionops.geometry import planning
from visionops.ops.dispatch.arrays import Operand
from visionops.ops.dispatch.views import View, entries, entry, is_contiguous


class Images:
    """(N, rows, columns, channels) images, or else one such image followed by `others` of any sizes.

    Their `pixels` last until the end of the ``with`` block.
    """

    __slots__ = ("_conversion", "_parts", "_pixels", "count", "given", "shapes", "source")

    def __init__(self, source: Operand, given: View, *others: tuple[Operand, View]) -> None:
        self.source, self.given, self._parts = source, given, [(source, given), *others]
        self.count, self.shapes = given.shape[0] + len(others), tuple([view.shape[1:3] for _, view in self._parts])
        self._pixels = given if not others and _is_ready(given) else None
        self._conversion: Any = None

    @property
    def pixels(self) -> View:
        """Contiguous uint8, or float32 on the scale 0..255. Images of different sizes lie end to end in one row."""
        if self._pixels is None:
            conversion = self.source.backend.converted(*[view for _, view in self._parts])
            self._pixels, self._conversion = conversion.__enter__(), conversion
        return self._pixels

    def __iter__(self) -> Iterator[tuple[Operand, View]]:
        """Yield each image as it was given."""
        return ((source, entry(view, index)) for source, view in self._parts for index in range(view.shape[0]))

    def __enter__(self) -> "Images":
        return self

    def __exit__(self, *exception: Any) -> None:
        if self._conversion:  # a GPU reports bad pixels only here, so as not to be waited for earlier
            self._conversion.__exit__(*exception)


def _is_ready(view: View) -> bool:
    return view.dtype == np.uint8 and is_contiguous(view)


def in_batches(source: Operand, view: View) -> Iterator[Images]:
    """Yield runs of images whose converted pixels fit the back end's budget."""
    count = view.shape[0]
    if count == 1 or (count and _is_ready(view)):
        yield Images(source, view)
        return
    some = planning.images_at_once(0, view.shape[1:3], source.backend.BUDGET)
    for first in range(0, count, some):
        yield Images(source, entries(view, first, min(first + some, count)))


def mixed_batches(images: Iterable[tuple[Operand, View]]) -> Iterator[Images]:
    """Gather single images into runs that the back end can scan together, whatever their sizes."""
    run: list[tuple[Operand, View]] = []
    latest, room = None, 0
    for source, view in images:
        pixels = view.shape[1] * view.shape[2]
        kind = (view.stream, view.shape[3], view.dtype == np.uint8) if source.on_gpu and pixels else None
        if run and (kind != latest or pixels > room):
            yield Images(*run[0], *run[1:])
            run = []
        latest, room = kind, (room if run else source.backend.BUDGET.mixed_pixels) - pixels
        run.append((source, view))
        if kind is None:
            yield Images(*run.pop())
    if run:
        yield Images(*run[0], *run[1:])
