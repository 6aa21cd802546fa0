"""The iterator over files and frames."""

import contextlib
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from visionops.detection.builtin import DEFAULT_PEOPLE
from visionops.detection.detector import Detector
from visionops.detection.model_files import as_detector
from visionops.detection.streaming import MOST_WORKERS
from visionops.io import prefetch, sources, video
from visionops.io.datasets import mover, require_device
from visionops.pipeline import cluster, items, local
from visionops.pipeline.items import Result
from visionops.structures.heads import AnyModel
from visionops.support import arguments, extras
from visionops.support.compilation import require_jit


def detect_files(
    inputs: sources.Inputs,
    model: AnyModel | Detector | arguments.FilePath = DEFAULT_PEOPLE,
    *,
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
    model
        A model, its name or path, or a `Detector`.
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
    return results(sources.find_files(inputs).files, {}, detector, device, scheduler, keep_pixels)


def results(
    files: Sequence[Path],
    first_frames: Mapping[Path, int],
    detector: Detector,
    device: str,
    scheduler: str | None,
    keep_pixels: bool,
) -> Generator[Result, None, None]:
    """As `detect_files`, with some videos begun part-way. A missing library or GPU is refused before any work."""
    require_device(device)
    require_jit()
    if any(map(video.is_video, files)):
        video.require_pyav()
    if scheduler is None:
        mover(device)
    else:
        extras.require("distributed", "dask", "a cluster")

    def generate() -> Generator[Result, None, None]:
        listed = items.listed(files, first_frames)
        if scheduler is not None:
            found = cluster.on_cluster(prefetch.read_ahead(listed), detector, device, scheduler, keep_pixels)
        elif device == "cuda":
            found = local.on_gpu(listed, detector)
        else:
            most = None if len(files) > MOST_WORKERS or any(map(items.has_frames, files)) else len(files)
            found = local.on_cpu(listed, detector, most, keep_pixels)
        with contextlib.closing(found):
            for result in found:
                yield result if keep_pixels or result.pixels is None else replace(result, pixels=None)

    return generate()
