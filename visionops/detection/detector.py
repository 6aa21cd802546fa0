"""Finding objects at every size in an image."""

import copy
import math
import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from visionops.cpu.suppression import suppress
from visionops.detection import streaming
from visionops.detection.heights import height_range
from visionops.detection.network_head import DenseNetwork
from visionops.detection.window_head import SlidingWindows, window_heads
from visionops.io.images import is_picture, read_image
from visionops.ops.dispatch.arrays import Operand, operand
from visionops.ops.dispatch.tracing import untraced
from visionops.ops.images import photos
from visionops.ops.nms import OVERLAP
from visionops.ops.pixels import Images, in_batches, mixed_batches
from visionops.ops.windows import split_by_image
from visionops.postprocess.calibration import Reported
from visionops.structures.detections import Detections
from visionops.structures.heads import AnyModel, classes_of, require_any_models
from visionops.structures.model import Model
from visionops.structures.network_model import NetworkModel
from visionops.support import arguments
from visionops.support.arguments import FilePath, Pair


class Detector:
    """A multi-scale detector. It is immutable, so threads can share one.

    Parameters
    ----------
    models
        One `NetworkModel` or `Model`, a built-in model's name or a model file's path, or a list of those.
        Boxes suppress each other only within a class. Classes with different names are never one: where their ids
        clash, the later gets a free id, which `names` shows.
    threshold
        The lowest probability to report, in 0..1. None means each model's own.
    min_height, max_height
        The range of object heights to look for, in pixels. None means the model's own, and ``math.inf`` no maximum.
        A higher minimum saves work. Below the model's smallest object the image is enlarged, by at most 8 times.
    overlap
        A network's box is dropped when its IoU with a better one exceeds this, and a linear window's when a better one
        covers more than this share of the smaller of the two. 1 keeps all. None means the network's own, or 0.65.
    clip
        Whether boxes are cut at the image's edge.
    stride
        For linear windows, the pixels between them on each level, as (rows, columns). None means the block stride.
        It skips no frames: `detect_files` does that with `every`.
    levels_per_octave
        For linear windows, the pyramid's levels for each doubling of height. None means 8.
    border
        For linear windows, the pixels by which each level's edge is repeated outward, so that objects there are found.
        None means the window's context around the object plus one block stride.

    Examples
    --------
    >>> detector = Detector("opencv-people", min_height=120)
    >>> detector
    Detector(opencv-people: linear window, threshold 0.5, heights from 120 px)
    >>> len(detector.detect(np.zeros((240, 320, 3), np.uint8)))
    0
    """

    def __init__(
        self,
        models: AnyModel | FilePath | Sequence[AnyModel | FilePath],
        *,
        threshold: float | None = None,
        min_height: float | None = None,
        max_height: float | None = None,
        stride: Pair | int | None = None,
        levels_per_octave: int | None = None,
        border: Pair | int | None = None,
        overlap: float | None = None,
        clip: bool = True,
    ) -> None:
        self._models = require_any_models(
            [*map(_loaded, models)] if isinstance(models, list | tuple) else _loaded(models)
        )
        self._class_ids, self._names = classes_of(self._models)
        self._threshold = None if threshold is None else arguments.real(threshold, "threshold", 0, 1)
        self._overlap = None if overlap is None else arguments.real(overlap, "overlap", 0, 1)
        self._clip = arguments.flag(clip, "clip")
        self._height_options = {"min_height": min_height, "max_height": max_height}
        self._window_options: dict[str, Any] = {
            "stride": stride,
            "levels_per_octave": levels_per_octave,
            "border": border,
        }
        windows = [model for model in self._models if isinstance(model, Model)]
        if not windows:
            _refuse_window_options(self._models[0], **self._window_options)
        self._heads: list[SlidingWindows | DenseNetwork] = [
            *window_heads(windows, min_height, max_height, stride, levels_per_octave, border),
            *(
                DenseNetwork(model, min_height, max_height, self._suppression_of(model)[0])
                for model in self._models
                if isinstance(model, NetworkModel)
            ),
        ]

    @property
    def models(self) -> tuple[AnyModel, ...]:
        """The models, in the order given."""
        return self._models

    @property
    def names(self) -> Mapping[int, str]:
        """The name of each class that has one, by the id that its boxes get."""
        return self._names

    @property
    def thresholds(self) -> tuple[float, ...]:
        """The threshold in force for each model."""
        return tuple(map(self._threshold_of, self._models))

    @property
    def heights(self) -> tuple[tuple[float, float], ...]:
        """The least and the greatest height in force for each model, in pixels. The second may be infinite."""
        return tuple(height_range(model, _native_height(model), **self._height_options) for model in self._models)

    def with_options(self, **options: Any) -> "Detector":
        """Return a detector of the same models that differs only in these options."""
        own = {"threshold": self._threshold, **self._height_options, **self._other_options()}
        return Detector(self._models, **own | options)

    def with_threshold(self, threshold: float) -> "Detector":
        """Return a detector that differs only in its threshold."""
        other = copy.copy(self)
        other._threshold = arguments.real(threshold, "threshold", 0, 1)
        return other

    @untraced
    def detect(self, image: Any) -> Detections:
        """Find the objects in one image, on the device where it lives.

        `image` is a path, an image file's bytes or a PIL image, which is read as a viewer shows it. Or it is a grey,
        RGB or RGBA array with channels last or first, whose alpha is ignored. uint8 spans its range and floats span
        0..1; uint16 may use any part of its range. The boxes are on the objects, best first; the scores are
        probabilities.
        """
        return self._detect(_read(image, "image"), batched=False)[0]

    @untraced
    def detect_batch(self, images: Any) -> list[Detections]:
        """Find the objects in each of several images, as `detect` does.

        One array with a leading batch axis is fastest. An iterable may hold images of different sizes, all on
        one device. On a GPU, those of a list or a tuple share launches.
        """
        if is_picture(images):
            raise TypeError("images must be an array or an iterable of images, got a single one; use detect")
        array_like = ("__array__", "__dlpack__", "__cuda_array_interface__")
        if not isinstance(images, Iterable) or any(hasattr(images, name) for name in array_like):
            return self._detect(operand(images, "images"), batched=True)
        sources = _on_one_device(images)
        # An iterator may reuse its memory for the next image, so only a sequence's images can wait for each other.
        if isinstance(images, Sequence):
            return self._detect_each(mixed_batches((source, photos(source, False, "image")) for source in sources))
        return [found for source in sources for found in self._detect(source, batched=False)]

    def detect_stream(
        self, frames: Iterable[Any], *, device: str | None = None, live: bool = False, keep_pixels: bool = False
    ) -> Generator[Any, None, None]:
        """Yield the `Detections` of each frame, in order and as soon as they are ready, while later ones are scanned.

        Nothing is read until the first result is asked for. Then another thread takes frames from the iterable, at
        most 16 ahead of the results, and copies each, so the iterable may reuse its memory. An error, its own or a
        frame's, is raised after the results before it. Closing or dropping the generator ends its threads.

        Frames that are on a GPU already are scanned there one by one, on the caller's thread and stream.

        Parameters
        ----------
        frames
            Any iterable, endless or not, of what `detect` takes. Sizes may differ.
        device
            ``"cuda"`` copies frames from the host to the GPU and scans them there. None means where they are.
        live
            For a source that keeps its own time, such as a camera. It is read without pause, each result is of the
            newest frame, and the frames that came meanwhile are dropped.
        keep_pixels
            Yield ``(pixels, detections)`` instead.

        Examples
        --------
        >>> frames = (np.zeros((240, 320, 3), np.uint8) for _ in range(3))
        >>> [len(found) for found in Detector("people").detect_stream(frames)]
        [0, 0, 0]
        """
        return streaming.detect_stream(self, frames, device, live, keep_pixels)

    def __repr__(self) -> str:
        parts = list(map(_summary, self._models, self.thresholds, self.heights))
        parts += [f"{name}={value!r}" for name, value in self._other_options().items()]
        return f"Detector({'; '.join(parts)})"

    def _other_options(self) -> dict[str, Any]:
        """Return those that were given, other than the threshold and the heights."""
        options = {**self._window_options, "overlap": self._overlap, "clip": None if self._clip else False}
        return {name: value for name, value in options.items() if value is not None}

    def _threshold_of(self, model: AnyModel) -> float:
        return model.threshold if self._threshold is None else self._threshold

    def _detect(self, source: Operand, batched: bool) -> list[Detections]:
        return self._detect_each(in_batches(source, photos(source, batched, "images" if batched else "image")))

    def _detect_each(self, batches: Iterable[Images]) -> list[Detections]:
        results = []
        for batch in batches:
            with batch as images:
                found = [own for head in self._heads for own in head.reported(images, self._threshold_of, self._clip)]
            # A network's own boxes have been suppressed.
            kept = found[0][1] if len(found) == 1 and isinstance(found[0][0], NetworkModel) else self._suppressed(found)
            detections = Detections(kept.boxes, kept.scores, kept.class_ids, names=self._names)
            results += [detections] if images.count == 1 else split_by_image(detections, kept.image, images.count)
        return results

    def _suppression_of(self, model: AnyModel) -> tuple[float, bool]:
        """Return the overlap, and whether it is a share of the union."""
        own, by_union = (model.overlap, True) if isinstance(model, NetworkModel) else (OVERLAP, False)
        return own if self._overlap is None else self._overlap, by_union

    def _suppressed(self, found: list[tuple[AnyModel, Reported]]) -> Reported:
        rivals: dict[tuple[float, bool], list[Reported]] = {}
        for model, reported in found:
            if len(self._models) > 1:
                reported = reported._replace(class_ids=self._class_ids[model][reported.class_ids - model.class_id])
            rivals.setdefault(self._suppression_of(model), []).append(reported)
        parts = []
        for rule, own in rivals.items():
            joined = Reported.joined(own)
            # Ranked by margin, since large ones all round to a probability of 1.
            parts.append(joined.take(suppress(joined.image, joined.boxes, joined.margins, joined.class_ids, *rule)))
        kept = Reported.joined(parts)
        return kept.take(np.lexsort((-kept.margins, kept.image))) if len(parts) > 1 else kept


def _loaded(model: Any) -> Any:
    from visionops.detection.model_files import load_model  # which imports this module

    return load_model(model) if isinstance(model, str | os.PathLike) else model


def _native_height(model: AnyModel) -> float:
    return model.object_sizes[0] if isinstance(model, NetworkModel) else model.object_height


def _summary(model: AnyModel, threshold: float, heights: tuple[float, float]) -> str:
    kind = "network" if isinstance(model, NetworkModel) else "two stages" if model.second_stage else "linear window"
    span = " to ".join(f"{height:.0f}" for height in heights if height < math.inf)
    kind += f" of {model.classes} classes" if isinstance(model, NetworkModel) and model.classes > 1 else ""
    return f"{model.name}: {kind}, threshold {threshold:.3g}, heights from {span} px"


def _refuse_window_options(model: AnyModel, **options: Any) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise ValueError(
            f"only a linear window has {' or '.join(given)}, but {model.name} is a network. Leave that out, or use a "
            "model with a window, such as Detector('people-inria', ...)"
            + ". stride is in pixels; to scan every Nth frame, pass every=N to detect_files"
            * ("stride" in given)
        )


def _read(image: Any, name: str) -> Operand:
    return image if type(image) is Operand else operand(read_image(image) if is_picture(image) else image, name)


def _on_one_device(images: Iterable[Any]) -> Iterator[Operand]:
    places = set()
    for index, image in enumerate(images):
        source = _read(image, f"images[{index}]")
        places.add(source.place)
        if len(places) > 1:
            raise ValueError(f"images must all be on one device, got {' and '.join(sorted(places))}")
        yield source
