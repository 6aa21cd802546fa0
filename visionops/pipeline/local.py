"""Detection on this machine."""

import contextlib
import os
from collections.abc import Generator
from dataclasses import replace

from visionops.detection import streaming
from visionops.detection.detector import Detector
from visionops.io import prefetch
from visionops.pipeline import items
from visionops.pipeline.items import Result

_BATCH_FRAMES, _BATCH_BYTES = 32, 6 << 20  # few enough for a decoder's buffers to be used again while they are cached

Results = Generator[Result, None, None]


def on_cpu(listed: Results, detector: Detector, most: int | None, keep_pixels: bool) -> Results:
    """Each worker decodes and scans whole images. There are at `most` so many."""

    def work(item: Result) -> Result:
        (found,) = scanned([items.decoded(*items.fetched(item))], detector, "cpu")
        return found if keep_pixels else replace(found, pixels=None)

    return streaming.on_workers(work, listed, "cpu", most)


def on_gpu(listed: Results, detector: Detector) -> Results:
    """One thread gathers batches, for which others decode files.

    A video's frames change threads only in batches, since each change takes the GIL from the decoder.
    """

    def batches() -> Generator[list[Result], None, None]:
        readers = min(os.cpu_count() or 1, streaming.MOST_WORKERS)
        loaded = prefetch.mapped(lambda item: items.decoded(*items.fetched(item)), listed, readers, _is_decoded)
        with contextlib.closing(listed), contextlib.closing(loaded):
            yield from prefetch.runs(loaded, joins_batch)

    with contextlib.closing(
        streaming.on_workers(lambda run: scanned(run, detector, "cuda"), batches(), "cuda")
    ) as found:
        for batch in found:
            yield from batch


def _is_decoded(item: Result) -> bool:
    return item.pixels is not None


def joins_batch(batch: list[Result], item: Result) -> bool:
    """Whether an item can go to the GPU with those in hand."""
    first, pixels = batch[0].pixels, item.pixels
    if first is None or pixels is None or first.dtype != pixels.dtype or len(batch) >= _BATCH_FRAMES:
        return False
    return sum(own.pixels.nbytes for own in (*batch, item) if own.pixels is not None) <= _BATCH_BYTES


def scanned(batch: list[Result], detector: Detector, device: str) -> list[Result]:
    """Return each of a batch of items with its detections or its error."""
    images = [item.pixels for item in batch if item.pixels is not None]
    if not images:
        return batch
    try:
        found = streaming.scan(detector, images, device)
    except Exception as error:
        if len(batch) == 1:
            return [items.failed(batch[0], error)]
        return [result for item in batch for result in scanned([item], detector, device)]
    return [replace(item, detections=own) for item, own in zip(batch, found, strict=True)]
