"""From detections and true boxes to log-average miss rate and average precision, class by class."""

import dataclasses
import heapq
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from visionops.evaluation.matching import FALSE, IGNORED, match, truth
from visionops.evaluation.results import Evaluation, Mistake
from visionops.geometry import boxes
from visionops.structures.classes import folded
from visionops.structures.detections import Detections, best_first
from visionops.structures.examples import Example
from visionops.structures.heads import AnyModel, class_ids

PEDESTRIAN_ASPECT = 0.41
_FALSE_RATES = np.logspace(-2, 0, 9)
_OVERLAPS, _RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)  # as pycocotools rounds them
_COCO_DETECTIONS = 100
_SPARE_DETECTIONS = 1000  # an image, beyond ten for each true box
_HEIGHT_SLACK = 1.25
_WORST = 100  # mistakes of each kind that are kept
_NEGLIGIBLE = 1e-4


def lowest_threshold(models: Iterable[AnyModel]) -> float:
    """Return the threshold for whole curves. At 0, a network would give a box for every class at every position."""
    return _NEGLIGIBLE if any(len(class_ids(model)) > 1 for model in models) else 0


def score(
    results: Iterable[Detections],
    examples: Sequence[Example],
    classes: Sequence[str] = (),
    *,
    aspect: float | EllipsisType | None = ...,
    ignore_below: float = 0,
    thresholds: Mapping[int, float] | None = None,
) -> Evaluation:
    """Score each of `classes` that has a true box. With none given, all boxes are of one class.

    `thresholds` are the detector's, by class id.
    """
    names: Sequence[str | None] = classes or [None]
    tallies = [_Tally(name, examples, aspect, ignore_below) for name in names]
    if not (tallies := [tally for tally in tallies if tally.objects]):
        raise ValueError(f"none of the {len(examples)} images has a true box that counts, so there is nothing to find")
    for index, (found, _) in enumerate(zip(results, examples, strict=True)):
        for tally in tallies:
            tally.add(index, found, thresholds or {})
    each = {tally.name or "": tally.evaluation() for tally in tallies}
    whole = _pooled(tallies, list(each.values())) if len(each) > 1 else next(iter(each.values()))
    return dataclasses.replace(whole, classes=each if classes else {})


def usual_aspect(true: boxes.Boxes) -> float | None:
    """Return the pedestrian benchmarks' aspect for boxes that are shaped like pedestrians."""
    width, height = np.median(boxes.sizes(true), axis=0)
    return PEDESTRIAN_ASPECT if 0.2 * height <= width <= 0.6 * height else None


class _Tally:
    """One class's matches so far."""

    def __init__(
        self, name: str | None, examples: Sequence[Example], aspect: float | EllipsisType | None, ignore_below: float
    ) -> None:
        self.name, self._examples, self._ignore_below = name, examples, ignore_below
        self._truths = [truth(example.of_class(name) if name else example, ignore_below) for example in examples]
        counted = np.concatenate([true for true, _ in self._truths])
        self.objects = len(counted)
        self._aspect = aspect if aspect is not ... else usual_aspect(counted) if self.objects else None
        # COCO's cap would understate AP where an image holds more objects than it.
        self._cap = _COCO_DETECTIONS if all(len(true) <= _COCO_DETECTIONS for true, _ in self._truths) else None
        self._thresholds: set[float] = set()
        self.scores: list[NDArray[Any]] = []
        self.matches: list[NDArray[Any]] = []  # for the curves
        self._coco_matches: list[NDArray[Any]] = []
        self._misses: list[Mistake] = []
        self._false_alarms: list[Mistake] = []

    def add(self, index: int, every: Detections, thresholds: Mapping[int, float]) -> None:
        """Match an image's detections."""
        found, (true, ignore) = every, self._truths[index]
        ids = [own for own, name in every.names.items() if folded(name) == folded(self.name or "")]
        found = found[np.isin(found.class_ids, ids)] if self.name else found
        self._thresholds |= {value for own, value in thresholds.items() if own in ids or not self.name}
        found = found[boxes.sizes(found.boxes_xyxy)[:, 1] * _HEIGHT_SLACK >= self._ignore_below]
        found = found[best_first(found.scores)[: _SPARE_DETECTIONS + 10 * len(true)]]
        own = found.boxes_xyxy.astype(np.float64)
        # Only whether a box was matched counts from here on, which a byte holds.
        self._coco_matches.append(match(own[: self._cap], true, ignore, _OVERLAPS.tolist()).clip(max=0).astype(np.int8))
        (matches,) = match(self._shaped(own), self._shaped(true), ignore, [0.5])
        self.scores.append(found.scores)
        self.matches.append(matches.clip(max=0).astype(np.int8))
        self._note_mistakes(index, found, matches, _reach(found, thresholds), every[_reach(every, thresholds)])

    def _note_mistakes(
        self, index: int, found: Detections, matches: NDArray[Any], reaches: NDArray[Any], reported: Detections
    ) -> None:
        true = self._truths[index][0]
        best = np.zeros(len(true))
        best[matches[matches >= 0]] = found.scores[matches >= 0]
        missed = np.setdiff1d(np.arange(len(true)), matches[reaches])
        false = found[(matches == FALSE) & reaches][:_WORST]

        def mistakes(edges: boxes.Boxes, scores: NDArray[Any]) -> list[Mistake]:
            pairs = zip(map(tuple, edges.tolist()), scores.tolist(), strict=True)
            return [Mistake(self._examples[index], self.name, box, score, reported) for box, score in pairs]

        self._misses = _worst_misses(self._misses + mistakes(true[missed], best[missed]))
        self._false_alarms = _worst_false_alarms(self._false_alarms + mistakes(false.boxes_xyxy, false.scores))

    def _shaped(self, given: boxes.Boxes) -> boxes.Boxes:
        return boxes.with_aspect(given, self._aspect) if self._aspect else given

    def evaluation(self) -> Evaluation:
        order = best_first(np.concatenate([part[: self._cap] for part in self.scores]))
        precisions = [_average_precision(row[order], self.objects) for row in np.concatenate(self._coco_matches, 1)]
        _, recall, _, false_rate = curves = _curves([self], len(self._examples))
        missed = 1 - np.append(0, recall)[np.searchsorted(false_rate, _FALSE_RATES * (1 + 1e-12), "right")]
        # Dollár's floor keeps one perfect point from hiding the other eight.
        miss_rate = float(np.exp(np.log(np.maximum(missed, 1e-10)).mean())) if missed.any() else 0.0
        figures = round(miss_rate, 12), precisions[0], float(np.mean(precisions)), len(self._examples), self.objects
        settings = self._aspect, _shared(self._thresholds)
        return Evaluation(*figures, *settings, *curves, {}, tuple(self._misses), tuple(self._false_alarms))


def _pooled(tallies: list[_Tally], each: list[Evaluation]) -> Evaluation:
    miss_rate, ap50, ap = np.mean([(own.miss_rate, own.ap50, own.ap) for own in each], axis=0).tolist()
    counts = each[0].images, sum(own.objects for own in each)
    settings = _shared({own.aspect for own in each}), _shared({own.threshold for own in each})
    misses = _worst_misses(itertools.chain(*(own.misses for own in each)))
    false_alarms = _worst_false_alarms(itertools.chain(*(own.false_alarms for own in each)))
    curves = _curves(tallies, each[0].images)
    return Evaluation(miss_rate, ap50, ap, *counts, *settings, *curves, {}, tuple(misses), tuple(false_alarms))


def _shared(values: set[Any]) -> Any:
    return next(iter(values)) if len(values) == 1 else None


def _reach(found: Detections, thresholds: Mapping[int, float]) -> NDArray[np.bool_]:
    least = np.full(len(found), -np.inf, np.float32)
    for class_id, threshold in thresholds.items():
        least[found.class_ids == class_id] = threshold
    return found.scores >= least


def _worst_misses(misses: Iterable[Mistake]) -> list[Mistake]:
    """Among equals, the larger object is the worse miss."""
    return heapq.nsmallest(_WORST, misses, lambda own: (own.score, -math.dist(own.box_xyxy[:2], own.box_xyxy[2:])))


def _worst_false_alarms(false_alarms: Iterable[Mistake]) -> list[Mistake]:
    return heapq.nlargest(_WORST, false_alarms, lambda own: own.score)


def _curves(tallies: list[_Tally], images: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return each distinct score, falling, and from it up the recall, precision and false positives an image.

    No threshold splits a tie.
    """
    scores = np.concatenate([part for tally in tallies for part in tally.scores])
    matches = np.concatenate([part for tally in tallies for part in tally.matches])
    distinct, place = np.unique(-scores[matches != IGNORED], return_inverse=True)
    right = matches[matches != IGNORED] != FALSE
    hits, false = (np.bincount(place[kind], minlength=len(distinct)).cumsum() for kind in (right, ~right))
    return -distinct, hits / sum(tally.objects for tally in tallies), hits / (hits + false), false / images


def _average_precision(matches: NDArray[Any], objects: int) -> float:
    hits = np.cumsum(matches[matches != IGNORED] != FALSE)
    best_from_here = np.maximum.accumulate((hits / np.arange(1, len(hits) + 1))[::-1])[::-1]
    return float(np.append(best_from_here, 0)[np.searchsorted(hits / objects, _RECALLS)].mean())
