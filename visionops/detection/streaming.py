"""Scanning frames while later ones are read, for `Detector.detect_stream` and for the pipeline of files."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from numpy.typing import NDArray
from PIL import Image

from visionops.cpu.copy import contiguous
from visionops.cpu.runtime.threads import limited_to, worker_count
from visionops.io import prefetch
from visionops.io.datasets import mover
from visionops.io.images import is_picture, read_image
from visionops.ops.dispatch.arrays import operand
from visionops.ops.images import photos
from visionops.ops.transfer import batch_on_device, to_device
from visionops.structures.detections import Detections
from visionops.support import arguments

if TYPE_CHECKING:
    from visionops.detection.detector import Detector

MOST_WORKERS = 8  # each holds a few pictures
_GPU_WORKERS = 2  # which take turns to stage pixels and to scan them
_PINNED_BYTES = 32 << 20

_In = TypeVar("_In")
_Out = TypeVar("_Out")
_Pairs = Generator[tuple[Any, Detections], None, None]


def on_workers(
    work: Callable[[_In], _Out], items: Generator[_In, None, None], device: str, most: int | None = None
) -> Generator[_Out, None, None]:
    """Map `work`, which scans on `device`, over at `most` so many items.

    On the CPU each worker takes whole images, which wastes less than sharing one out.
    """
    if device == "cuda":
        return prefetch.overlapped(work, items, _GPU_WORKERS)
    threads = worker_count()
    workers = min(threads, most or threads, MOST_WORKERS)

    def on_own_threads(item: _In) -> _Out:
        with limited_to(threads // workers):
            return work(item)

    return prefetch.overlapped(on_own_threads, items, workers)


def scan(detector: "Detector", images: Sequence[NDArray[Any]], device: str) -> list[Detections]:
    """Scan host images of one dtype on `device`."""
    if device == "cpu":
        return [detector.detect(image) for image in images]
    if images[0].nbytes > _PINNED_BYTES:
        return [detector.detect(to_device(image)) for image in images]
    return detector.detect_batch(batch_on_device([image[..., None] if image.ndim == 2 else image for image in images]))


def detect_stream(
    detector: "Detector", frames: Iterable[Any], device: str | None, live: bool, keep_pixels: bool
) -> Generator[Any, None, None]:
    """Check the arguments of `Detector.detect_stream` now, and return its generator."""
    live, keep_pixels = arguments.flag(live, "live"), arguments.flag(keep_pixels, "keep_pixels")
    if device is not None:
        mover(device)
    source = _iterator(frames)

    def generate() -> Generator[Any, None, None]:
        with contextlib.closing(_pairs(detector, source, device, live)) as pairs:
            for pixels, found in pairs:
                yield (pixels, found) if keep_pixels else found

    return generate()


def _iterator(frames: Any) -> Iterator[Any]:
    shape = getattr(frames, "shape", None)
    is_image = isinstance(shape, tuple) and (len(shape) < 3 or (len(shape) == 3 and shape[-1] in (1, 3, 4)))
    if is_image or is_picture(frames):
        raise TypeError("frames must be an iterable of images; detect takes one image, and detect_files a video")
    try:
        return iter(frames)
    except TypeError:
        raise TypeError(f"frames must be an iterable of images, got {type(frames).__name__}") from None


def _pairs(detector: "Detector", frames: Iterator[Any], device: str | None, live: bool) -> _Pairs:
    first = list(itertools.islice(frames, 1))
    frames = itertools.chain(first, frames)
    if first and not is_picture(first[0]) and operand(first[0], "frames[0]").on_gpu:
        if live or device == "cpu":
            raise ValueError(f"{'live' if live else 'the device cpu'} needs frames on the host, got one on a GPU")
        # The current stream belongs to the thread, so another would not wait for the caller's work on a frame.
        yield from ((frame, detector.detect(frame)) for frame in frames)
        return

    def work(frame: Any) -> tuple[Any, Detections]:
        pixels = read_image(frame) if is_picture(frame) else frame
        return pixels, scan(detector, [pixels], device or "cpu")[0]

    copies = (_copied(frame, f"frames[{index}]") for index, frame in enumerate(frames))
    if live:  # a frame that waited for a worker would go stale, so all threads share each one
        with contextlib.closing(prefetch.newest(copies)) as fresh:
            yield from map(work, fresh)
    else:
        yield from on_workers(work, copies, device or "cpu")


def _copied(frame: Any, name: str) -> Any:
    """Return what stays the same when the iterable moves on. Files are left for the workers to decode."""
    if is_picture(frame):
        return read_image(frame) if isinstance(frame, Image.Image) else frame
    source = operand(frame, name)
    if source.on_gpu:
        raise ValueError(f"frames must all be on one device, but {name} is on {source.place} and the first on the host")
    photos(source, False, name)
    return source.view.copy() if source.view.flags.c_contiguous else contiguous(source.view)
