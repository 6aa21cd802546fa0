"""Detection on this machine."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace

from visionops.cpu.runtime.threads import limited_to, worker_count
from visionops.detection.detector import Detector
from visionops.io import prefetch
from visionops.ops.transfer import batch_on_device, to_device
from visionops.pipeline import items
from visionops.pipeline.items import Result

MOST_WORKERS = 8  # each holds a few pictures
_BATCH_FRAMES, _BATCH_BYTES = 32, 6 << 20  # few enough for a decoder's buffers to be used again while they are cached
_PINNED_BYTES = 32 << 20


def on_cpu(listed: Iterator[Result], detector: Detector, most: int | None, keep_pixels: bool) -> Iterator[Result]:
    """Each worker takes whole images, which wastes less than sharing one out. There are at `most` so many images."""
    threads = worker_count()
    workers = min(threads, most or threads, MOST_WORKERS)

    def work(item: Result) -> Result:
        with limited_to(threads // workers):
            (found,) = scanned([items.decoded(*items.fetched(item))], detector, "cpu")
        return found if keep_pixels else replace(found, pixels=None)

    return prefetch.mapped(work, listed, workers)


def on_gpu(listed: Iterator[Result], detector: Detector) -> Iterator[Result]:
    """One thread gathers batches, for which others decode files. Two more take turns to stage one and to scan one.

    A video's frames change threads only in batches, since each change takes the GIL from the decoder.
    """
    readers = min(os.cpu_count() or 1, MOST_WORKERS)
    loaded = prefetch.mapped(lambda item: items.decoded(*items.fetched(item)), listed, readers, _is_decoded)
    batches = prefetch.read_ahead(prefetch.runs(loaded, joins_batch), 1)
    with contextlib.closing(loaded), contextlib.closing(batches):
        for batch in prefetch.mapped(lambda run: scanned(run, detector, "cuda"), batches, 2):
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
        if device == "cpu":
            found = [detector.detect(image) for image in images]
        elif images[0].nbytes > _PINNED_BYTES:
            found = [detector.detect(to_device(image)) for image in images]
        else:
            found = detector.detect_batch(batch_on_device([image.reshape(*image.shape[:2], -1) for image in images]))
    except Exception as error:
        if len(batch) == 1:
            return [items.failed(batch[0], error)]
        return [result for item in batch for result in scanned([item], detector, device)]
    return [replace(item, detections=own) for item, own in zip(batch, found, strict=True)]
