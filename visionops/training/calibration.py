"""Turning margins into probabilities, and choosing thresholds, on images that were not fitted."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from visionops import evaluation
from visionops.detection.detector import Detector
from visionops.detection.rescoring import halvings
from visionops.evaluation import matching, scoring
from visionops.evaluation.matching import FALSE, IGNORED
from visionops.geometry import boxes
from visionops.io.datasets import load_pixels
from visionops.ops.nms import nms
from visionops.structures.detections import Detections, best_first
from visionops.structures.examples import Example
from visionops.structures.heads import AnyModel, class_ids
from visionops.structures.model import Model
from visionops.structures.network import FIRST_LAYER, Network
from visionops.structures.network_model import EDGES, NetworkModel
from visionops.training.run import Run

MOST_IMAGES = 1000
_SLOPES = (0.25, 4.0)  # few images can suggest any slope, even one that turns the ranking over
_MOST_PENALTY = 2.0  # and few small objects can suggest any penalty
_MISS_COST = 0.5  # against a false alarm's, since new scenes bring more of those than held-out ones
_ENOUGH = 10  # objects, for a class to have a calibration of its own and a say in the threshold
_RECALL, _SLACK = 0.99, 0.5
_LOWEST, _LOWEST_THRESHOLD = 1e-6, 0.2


def calibrated(model: AnyModel, examples: Sequence[Example], run: Run) -> tuple[Any, evaluation.Evaluation]:
    """Return `model` with its last stage scaled to give probabilities and with a threshold, and how it then does."""
    detector, results, verdicts = Detector(model, threshold=scoring.lowest_threshold([model])), [], []
    for example in run.progress.over(examples, "Calibrating"):
        found = detector.detect(run.move(load_pixels(example)))
        parts = []
        for class_id, own in zip(
            class_ids(model), [*map(example.of_class, told_apart(model))] or [example], strict=True
        ):
            parts.append(part := found[found.class_ids == class_id][: 100 + 10 * len(own.boxes_xyxy)])
            verdicts.append(matching.match(part.boxes_xyxy.astype(np.float64), *matching.truth(own), [0.5])[0])
        results.append(Detections.concatenate(parts))
    every, verdict = Detections.concatenate(results), np.concatenate(verdicts)
    margins, kinds, counted = _margins(every), every.class_ids - model.class_id, verdict != IGNORED
    right = verdict[counted] != FALSE
    if isinstance(model, Model) and model.second_stage:
        smallness = halvings(every.boxes_xyxy, model)
        penalty = _size_penalty(margins[counted], smallness[counted], right)
        model = dataclasses.replace(model, second_stage=dataclasses.replace(model.second_stage, size_penalty=penalty))
        margins = margins - penalty * smallness
    slopes, offsets = _platt_by_class(margins[counted], right, kinds[counted], len(class_ids(model)))

    scores = np.split(expit(slopes[kinds] * margins + offsets[kinds]), np.cumsum(list(map(len, results)))[:-1])
    rescored = [
        Detections(found.boxes_xyxy, own, found.class_ids, names=found.names)
        for found, own in zip(results, scores, strict=True)
    ]
    is_network = isinstance(model, NetworkModel)
    score = functools.partial(scoring.score, rescored, examples, told_apart(model), aspect=None if is_network else ...)
    scored = score()
    # The lowest of the classes' thresholds, so that a common class does not hide a harder one.
    voters = [own for own in scored.classes.values() if own.objects >= _ENOUGH and own.recall.any()] or [scored]
    threshold = min(_threshold(own, 1 / (1 + _MISS_COST) if is_network else _LOWEST_THRESHOLD) for own in voters)
    model = dataclasses.replace(_scaled(model, slopes, offsets), threshold=threshold)
    return model, score(thresholds=dict.fromkeys(class_ids(model), threshold))


def told_apart(model: AnyModel) -> tuple[str, ...]:
    """Return the classes to score one by one. A model's only class needs no pairing."""
    return model.class_names if len(model.class_names) > 1 else ()


def candidate_margin(first: Model, overlap: float, most: float, examples: Sequence[Example], run: Run) -> float:
    """Return a margin that nearly every object reaches, unless that gives over `most` candidates a megapixel."""
    detector, reached, margins, pixels = Detector(first, threshold=_LOWEST, overlap=1, clip=False), [], [], 0.0
    assert first.min_height
    for example in run.progress.over(examples, "Choosing candidates"):
        image = load_pixels(example)
        scanned = image.shape[0] * image.shape[1] * (first.object_height / first.min_height) ** 2 / 1e6
        found = nms(detector.detect(run.move(image))[: 100 + int(30 * most * scanned)], overlap, relative_to="union")
        true = example.boxes_xyxy[boxes.sizes(example.boxes_xyxy)[:, 1] >= first.min_height]
        margins.append(_margins(found))
        for rows in boxes.batches(true, found.boxes_xyxy):
            near = boxes.iou(boxes.with_aspect(true[rows], first.aspect), found.boxes_xyxy) > 0.45
            reached.append(np.where(near, margins[-1], logit(_LOWEST)).max(axis=1, initial=logit(_LOWEST)))
        pixels += scanned
    ranked = np.sort(np.concatenate(margins))[::-1]
    affordable = ranked[int(most * pixels)] if len(ranked) > most * pixels else logit(_LOWEST)
    # Where every object was found easily, new ones will still be somewhat harder.
    needed = min(np.quantile(np.concatenate([*reached, [0]]), 1 - _RECALL) - _SLACK, -3.0)
    return float(max(affordable, needed))


def _threshold(scored: evaluation.Evaluation, least: float) -> float:
    """A network has many doubtful boxes, so its `least` is the probability from which one is worth its risk."""
    if not scored.recall.any():
        return _LOWEST_THRESHOLD
    # For calibrated scores this F-measure peaks at a threshold equal to its peak, a steadier figure than its place.
    measure = scored.precision * scored.recall / np.maximum(_MISS_COST * scored.precision + scored.recall, 1e-9)
    # A handful of objects calibrates so cautiously that none might reach that.
    reached = scored.thresholds[np.searchsorted(scored.recall, 0.9 * scored.recall[measure.argmax()])]
    return round(float(min(max(measure.max(), least), 0.9 * reached)), 2)


def _margins(found: Detections) -> NDArray[np.float64]:
    return logit(found.scores.astype(np.float64).clip(1e-30, 1 - 1e-7))


def _logistic(features: NDArray[Any], right: NDArray[Any]) -> tuple[NDArray[Any], float] | None:
    """Fit the detections that a threshold could choose between, with Platt's softened labels. Margins come first."""
    order = best_first(features[:, 0])[: 20 + 2 * np.count_nonzero(right)]
    features, right = features[order], right[order]
    hits, misses = np.count_nonzero(right), np.count_nonzero(~right)
    if not (hits and misses):
        return None
    targets = np.where(right, (hits + 1) / (hits + 2), 1 / (misses + 2))
    labels = np.repeat([True, False], len(features))
    fit = LogisticRegression(C=100).fit(np.tile(features, (2, 1)), labels, np.append(targets, 1 - targets))
    return (fit.coef_[0], float(fit.intercept_[0])) if fit.coef_[0, 0] > 0 else None


def _size_penalty(margins: NDArray[Any], smallness: NDArray[Any], right: NDArray[Any]) -> float:
    fit = _logistic(np.column_stack([margins, smallness]), right)
    return float(np.clip(-fit[0][1] / fit[0][0], 0, _MOST_PENALTY)) if fit else 0.0


def _platt(margins: NDArray[Any], right: NDArray[Any]) -> tuple[float, float]:
    if not (fit := _logistic(margins[:, None], right)):
        return 1.0, 0.0
    fitted = float(fit[0][0])
    slope = min(max(fitted, _SLOPES[0]), _SLOPES[1])
    return slope, fit[1] * slope / fitted


def _platt_by_class(margins: NDArray[Any], right: NDArray[Any], kinds: NDArray[Any], classes: int) -> NDArray[Any]:
    """Return a row of slopes and a row of offsets. A rare class takes those of all classes together."""
    common, members = _platt(margins, right), (kinds == kind for kind in range(classes))
    return np.transpose(
        [_platt(margins[own], right[own]) if right[own].sum() >= _ENOUGH else common for own in members]
    )


def _scaled(model: AnyModel, slopes: NDArray[Any], offsets: NDArray[Any]) -> AnyModel:
    """Where it can, the calibration goes into the weights, so that an export to OpenCV has it too."""
    if isinstance(model, NetworkModel):
        layers, gains, shifts = list(model.network.layers), np.append(slopes, [1] * EDGES), np.pad(offsets, (0, EDGES))
        for index in (number - FIRST_LAYER for number in model.network.outputs):
            layer = layers[index]
            layers[index] = layer._replace(weights=layer.weights * gains, bias=layer.bias * gains + shifts)
        return dataclasses.replace(model, network=Network(tuple(layers)))
    stage, slope, offset = model.second_stage, slopes.item(), offsets.item()
    if not stage:
        return dataclasses.replace(model, weights=model.weights * slope, bias=model.bias * slope + offset)
    return dataclasses.replace(model, second_stage=dataclasses.replace(stage, calibration=(slope, offset)))
