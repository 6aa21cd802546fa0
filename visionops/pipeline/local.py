"""Detection on this machine."""

import contextlib
import os
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from visionops.detection import streaming
from visionops.detection.detector import Detector
from visionops.io import prefetch
from visionops.io.selection import Region, cropped
from visionops.pipeline import items
from visionops.pipeline.items import Result
from visionops.structures.detections import Detections

_BATCH_FRAMES, _BATCH_BYTES = 32, 12 << 20  # smaller batches take the GIL from a decoder more often

Results = Generator[Result, None, None]


@dataclass(frozen=True)
class Scanner:
    """A detector, with the device that it runs on and the part of each picture that it sees."""

    detector: Detector
    device: str
    region: Region | None
    keep_pixels: bool

    def scan(self, batch: list[Result]) -> list[Result]:
        """Return each of a batch of items with its detections or its error."""
        images = [item.pixels for item in batch if item.pixels is not None]
        if not images:
            return batch
        try:
            found = self._detect(images)
        except Exception as error:
            if len(batch) == 1:
                return [items.failed(batch[0], error)]
            return [result for item in batch for result in self.scan([item])]
        # Made directly: `replace` takes twice as long, and holds the GIL that a decoder is waiting for.
        return [
            Result(
                item.path,
                item.frame,
                item.shape,
                own,
                None,
                item.pixels if self.keep_pixels else None,
                item.clip,
                item.time,
            )
            for item, own in zip(batch, found, strict=True)
        ]

    def _detect(self, images: list[NDArray[Any]]) -> list[Detections]:
        if self.region is None:
            return streaming.scan(self.detector, images, self.device)
        found = streaming.scan(self.detector, [cropped(image, self.region) for image in images], self.device)
        for own in found:
            own.boxes_xyxy = own.boxes_xyxy + np.array(self.region[:2] * 2, np.float32)
        return found


def on_cpu(listed: Results, scanner: Scanner, most: int | None) -> Results:
    """Each worker decodes and scans whole images. There are at `most` so many."""

    def work(item: Result) -> Result:
        return scanner.scan([items.decoded(*items.fetched(item))])[0]

    return streaming.on_workers(work, listed, "cpu", most)


def on_gpu(listed: Results, scanner: Scanner) -> Results:
    """One thread gathers batches, for which others decode files.

    A video's frames change threads only in batches, since each change takes the GIL from the decoder.
    """

    def batches() -> Generator[list[Result], None, None]:
        readers = min(os.cpu_count() or 1, streaming.MOST_WORKERS)
        loaded = prefetch.mapped(lambda item: items.decoded(*items.fetched(item)), listed, readers, _is_decoded)
        with contextlib.closing(listed), contextlib.closing(loaded):
            yield from gathered(loaded)

    with contextlib.closing(streaming.on_workers(scanner.scan, batches(), "cuda")) as found:
        for batch in found:
            yield from batch


def on_demand(listed: Results, scanner: Scanner) -> Results:
    """Take a frame only when its result is asked for, so that none of a live source goes stale in a queue."""
    with contextlib.closing(listed):
        for item in listed:
            yield from scanner.scan([item])


def _is_decoded(item: Result) -> bool:
    return item.pixels is not None


def gathered(loaded: Iterable[Result]) -> Iterator[list[Result]]:
    """Gather neighbours that can go to the GPU together."""
    return prefetch.runs(loaded, _kind_and_size, _BATCH_FRAMES, _BATCH_BYTES)


def _kind_and_size(item: Result) -> tuple[object, int]:
    return (object(), 0) if item.pixels is None else (item.pixels.dtype.char, item.pixels.nbytes)
