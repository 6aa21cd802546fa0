"""Scoring a detector against true boxes."""

import contextlib
import os
import warnings
from collections.abc import Generator, Iterable, Sequence
from types import EllipsisType
from typing import Any

import numpy as np

from visionops.detection import streaming
from visionops.detection.detector import Detector
from visionops.detection.model_files import as_detector
from visionops.evaluation.matching import require_boxes
from visionops.evaluation.results import Evaluation
from visionops.evaluation.scoring import lowest_threshold, score
from visionops.io import prefetch
from visionops.io.datasets import Dataset, load_examples, load_pixels, mover
from visionops.io.progress import Progress
from visionops.structures.classes import distinct, folded
from visionops.structures.detections import Detections
from visionops.structures.examples import Example, classes_in
from visionops.structures.heads import AnyModel, classes_of
from visionops.support import arguments


def evaluate(
    detector: AnyModel | Detector | str | os.PathLike[str] | Iterable[Detections],
    dataset: Dataset,
    *,
    class_name: str | None = None,
    aspect: float | EllipsisType | None = ...,
    ignore_below: float = 0,
    device: str = "cpu",
    progress: bool = True,
    **detector_options: Any,
) -> Evaluation:
    """Score a detector on labelled images.

    Where either has several classes, they are paired by name, and the result has each one's figures and their mean.
    A class that the detector does not know is left out, with a warning.

    Parameters
    ----------
    detector
        A model, its name or path, or a `Detector`. It runs with next to no threshold, so that the curves are whole.
        Or else another detector's results, as one `Detections` for each image.
    dataset
        A path for `read_annotations`, or a sequence of `Example` or of (image, boxes) pairs.
    class_name
        Take all true boxes for one class of this name, whatever the data set calls them.
    aspect
        For the miss rate, every box's width is set to this share of its height; None leaves it. The default is the
        0.41 of pedestrian benchmarks where the median true box is 0.2 to 0.6 as wide as tall, and otherwise None.
        AP always takes the boxes as they are.
    ignore_below
        True boxes shorter than this many pixels are ignored, and so are detections under 0.8 of it.
    device
        ``"cpu"`` or ``"cuda"``.
    progress
        Whether to show progress on stderr.
    detector_options
        Those of `Detector`, such as `min_height`.

    Examples
    --------
    >>> dataset = [Example("a.jpg", [[0, 0, 40, 100], [100, 0, 140, 100]])]
    >>> evaluate([Detections([[1, 2, 41, 99]], [0.9])], dataset).miss_rate
    0.5
    """
    examples = load_examples(dataset, class_name)
    rules: dict[str, Any] = {
        "ignore_below": arguments.real(ignore_below, "ignore_below", 0),
        "aspect": aspect if aspect is ... or aspect is None else arguments.positive(aspect, "aspect"),
    }
    if detector_options or isinstance(detector, str | os.PathLike | AnyModel):
        detector = as_detector(detector, detector_options)
    with Progress(progress) as shown:
        if not isinstance(detector, Detector):
            results = _given(detector, len(examples))
            known = [own.names.get(kind, kind) for own in results for kind in {*own.names, *own.class_ids.tolist()}]
            return score(results, *_paired(examples, known), **rules)
        classes, thresholds = classes_of(detector.models), dict[int, float]()
        for model, threshold in zip(detector.models, detector.thresholds, strict=True):
            thresholds |= {kind: min(thresholds.get(kind, 1), threshold) for kind in classes.ids[model].tolist()}
        paired = _paired(examples, [classes.names.get(kind, kind) for kind in classes.every])
        eager = detector.with_threshold(lowest_threshold(detector.models))
        with contextlib.closing(_detected(eager, examples, device)) as scanned:
            found = (own for _, own in zip(shown.over(examples, "Evaluating"), scanned, strict=True))
            return score(found, *paired, thresholds=thresholds, **rules)


def _detected(detector: Detector, examples: list[Example], device: str) -> Generator[Detections, None, None]:
    """Yield each example's detections. Only files go to other threads, since an array may belong to a stream."""
    move = mover(device)

    def scan(example: Example) -> Detections:
        return detector.detect(move(load_pixels(example)))

    if not all(isinstance(example.image, str | os.PathLike) for example in examples):
        yield from map(scan, examples)
    elif device == "cpu":
        yield from streaming.on_workers(scan, (example for example in examples), device, len(examples))
    else:
        with contextlib.closing(prefetch.mapped(load_pixels, examples, streaming.MOST_WORKERS)) as images:
            yield from (detector.detect(move(image)) for image in images)


def _paired(examples: list[Example], known: Sequence[str | int]) -> tuple[list[Example], tuple[str, ...]]:
    """Return the examples and the classes to score, given the detector's classes by name or else by id."""
    true, names = classes_in(examples), distinct(own for own in known if isinstance(own, str))
    unnamed = {own for own in known if not isinstance(own, str)}
    if len(true) <= 1 and len(names) + len(unnamed) <= 1:
        return [
            example.of_class(true[0]) if true and example.ignore_class_names else example for example in examples
        ], ()
    if not true:
        raise ValueError("the detector has several classes, so the true boxes need class_names to be paired with them")
    if not names:
        ours = "several classes without names" if len(unnamed) > 1 else "no class names"
        raise ValueError(
            f"the detector has {ours}, so nothing pairs it with the data set's {_listed(true)}; give it names, or "
            "evaluate one class against its own category"
        )
    keys = set(map(folded, names))
    if not (shared := tuple(name for name in true if folded(name) in keys)):
        raise ValueError(
            f"the detector finds {_listed(names)}, but the data set has boxes of {_listed(true)}"
            + "; choose a category, or a class_name for them all" * (len(names) == 1)
        )
    if unknown := [name for name in true if name not in shared]:
        warnings.warn(f"left out were classes that the detector does not know: {_listed(unknown)}", stacklevel=3)
    return examples, shared


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:20]) + (f" and {len(names) - 20:,} more" if len(names) > 20 else "")


def _given(results: Any, images: int) -> list[Detections]:
    several = isinstance(results, Iterable) and not isinstance(results, Detections)
    found = list(results) if several else []
    if not several or not all(isinstance(part, Detections) for part in found):
        raise TypeError(f"detector must be a model, a Detector or a list of Detections, got {type(results).__name__}")
    if len(found) != images:
        raise ValueError(f"there must be one Detections for each of the {images} images, got {len(found)}")
    merged = Detections.concatenate(found)
    require_boxes(merged.boxes_xyxy, "a detection")
    if np.isnan(merged.scores).any():
        raise ValueError("scores must not be NaN")
    return found
