"""The iterator over files and frames."""

import itertools
import numbers
import warnings
from collections.abc import Generator, Mapping, Sequence
from typing import Any

from visionops.detection.builtin import DEFAULT_PEOPLE
from visionops.detection.detector import Detector
from visionops.detection.model_files import as_detector
from visionops.detection.streaming import MOST_WORKERS
from visionops.io import prefetch, sources, video
from visionops.io.datasets import mover, require_device
from visionops.io.selection import Selection, Time
from visionops.io.video.addresses import Source, Stream
from visionops.pipeline import cluster, items, local
from visionops.pipeline.items import Result
from visionops.structures.heads import AnyModel
from visionops.support import arguments, extras
from visionops.support.compilation import require_jit


def detect_files(
    inputs: sources.Inputs,
    model: AnyModel | Detector | arguments.FilePath = DEFAULT_PEOPLE,
    *,
    start: Time | None = None,
    end: Time | None = None,
    every: int = 1,
    region: Sequence[float] | None = None,
    live: bool | None = None,
    stream_options: Mapping[str, object] | None = None,
    device: str = "cpu",
    scheduler: str | None = None,
    keep_pixels: bool = False,
    **detector_options: Any,
) -> Generator[Result, None, None]:
    """Yield a `Result` for each image, page and video frame, in order, while later ones are read and scanned.

    A file that cannot be read gives a result with an `error`, and the rest go on. A damaged video gives the
    frames that it has, and then such a result.

    Parameters
    ----------
    inputs
        One or several files, folders or glob patterns. Folders are searched to any depth, without hidden files.
        A camera such as ``"/dev/video0"`` or a stream such as ``"rtsp://host/path"`` counts as a video.
    model
        A model, its name or path, or a `Detector`.
    start, end
        Scan the frames from `start` until just before `end`, as seconds from each video's first frame, a timedelta, or
        text such as ``"1:30"``.
    every
        Scan the first of those frames and every Nth after it. `stride` is another thing: pixels between windows.
    region
        Scan only this (left, top, right, bottom) of each picture, in pixels. Boxes still refer to the whole picture.
    live
        Whether a camera or a stream drops the frames that come while an earlier one is in hand. None means yes, unless
        it states a length, as a recording on a server does.
    stream_options
        FFmpeg's options for opening a camera or a stream, such as ``{"video_size": "1280x720"}``.
    device
        ``"cpu"`` or ``"cuda"``.
    scheduler
        The address of a dask.distributed cluster, whose workers then do the scanning.
    keep_pixels
        Whether each result holds its picture.
    detector_options
        Those of `Detector`, such as `min_height`.
    """
    detector, keep_pixels = as_detector(model, detector_options), arguments.flag(keep_pixels, "keep_pixels")
    selection, files = (
        Selection.of(start, end, every, region),
        sources.find_files(inputs, (), live, stream_options).files,
    )
    stride = detector_options.get("stride")
    if isinstance(stride, numbers.Integral) and every == 1 and any(map(items.is_video_source, files)):
        warnings.warn(
            f"stride={stride} is the pixels between windows, and skips no frames. For that pass every={stride}; "
            f"if pixels are meant, pass stride=({stride}, {stride})",
            stacklevel=2,
        )
    return results(files, {}, selection, detector, device, scheduler, keep_pixels)


def results(
    files: Sequence[Source],
    first_frames: Mapping[Source, int],
    selection: Selection,
    detector: Detector,
    device: str,
    scheduler: str | None,
    keep_pixels: bool,
) -> local.Results:
    """As `detect_files`, with some videos begun part-way. A missing library or GPU is refused before any work."""
    require_device(device)
    require_jit()
    if any(map(items.is_video_source, files)):
        video.require_pyav()
    if scheduler is None:
        mover(device)
    elif any(map(_is_stream, files)):
        raise ValueError("a camera or a stream would lag in a cluster's queues; leave the scheduler out")
    else:
        extras.require("distributed", "dask", "a cluster")
    scanner = local.Scanner(detector, device, selection.region, keep_pixels)

    def scanned(some: list[Source]) -> local.Results:
        listed = items.listed(some, first_frames, selection)
        if _is_stream(some[0]):
            return local.on_demand(listed, scanner)
        if scheduler is not None:
            return cluster.on_cluster(prefetch.read_ahead(listed), scanner, scheduler)
        if device == "cuda":
            return local.on_gpu(listed, scanner)
        most = None if len(some) > MOST_WORKERS or any(map(items.has_frames, some)) else len(some)
        return local.on_cpu(listed, scanner, most)

    def generate() -> local.Results:
        for _, alike in itertools.groupby(files, _is_stream):
            yield from scanned(list(alike))

    return generate()


def _is_stream(source: Source) -> bool:
    return isinstance(source, Stream)
