"""Data set checks: which boxes can be used, what window suits them, and which images to hold out."""

import collections
import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from visionops.cpu.pixels import to_pixels
from visionops.cpu.runtime.threads import limited_to, worker_count
from visionops.detection.heights import MAX_ENLARGEMENT
from visionops.geometry import boxes
from visionops.io import prefetch
from visionops.io.datasets import load_pixels
from visionops.io.progress import Progress
from visionops.structures.classes import folded
from visionops.structures.examples import Example, classes_in
from visionops.structures.model import Model, blocks_in_window

SMALLEST_SIDE = 4
_ODDEST_SHAPE = 2.5  # times wider or narrower than the median, at which no window overlaps a box well
_MOST_CELLS = 32  # along the object's longer side
_SCENE = 10  # images in a run that is held out together
_ABOVE_TALLEST = 1.5


class CheckedDataset(NamedTuple):
    """The readable examples, in which the boxes that cannot be used have become ignore regions."""

    examples: list[Example]
    skipped: dict[str, list[str]]  # for each reason, where each box or image was

    @property
    def heights(self) -> Any:
        return np.concatenate([boxes.sizes(example.boxes_xyxy)[:, 1] for example in self.examples])

    @property
    def aspect(self) -> float:
        return _median_aspect(self.examples)

    @property
    def max_height(self) -> float | None:
        """Well above the tallest box. None if that could pass its image, since then the image set the limit."""
        tallest = [_ABOVE_TALLEST * boxes.sizes(own.boxes_xyxy)[:, 1].max(initial=0) for own in self.examples]
        fits = all(own.shape and height < own.shape[0] for height, own in zip(tallest, self.examples, strict=True))
        return float(math.ceil(max(tallest))) if fits else None

    def report(self) -> str:
        """Say what was left out, or return an empty string."""
        return "; ".join(f"{reason}: {len(where):,} (first: {where[0]})" for reason, where in self.skipped.items())


def check_dataset(examples: Sequence[Example], rigid: bool, progress: Progress) -> CheckedDataset:
    """Read every image once, so that nothing fails after minutes of work. A `rigid` window needs boxes of one shape."""
    readable, skipped = [], collections.defaultdict[str, list[str]](list)
    for example, shape in zip(progress.over(examples, "Reading images"), _shapes(examples), strict=True):
        if isinstance(shape, Exception):
            skipped["images that cannot be used"].append(f"{example.label}: {shape}")
            skipped["boxes in those images"] += [example.label] * len(example.boxes_xyxy)
            continue
        example = dataclasses.replace(example, shape=shape)
        example = _without(example, ~_proper(example.boxes_xyxy), "boxes that are empty or not numbers", skipped)
        inside = boxes.covered(example.boxes_xyxy, np.array([[0, 0, *shape[::-1]]]))[:, 0]
        example = _without(example, inside < 0.5, "boxes mostly outside their image", skipped)
        tiny = boxes.sizes(example.boxes_xyxy).min(axis=1) < SMALLEST_SIDE
        readable.append(_without(example, tiny, f"boxes under {SMALLEST_SIDE} pixels a side", skipped))
    if rigid and any(len(example.boxes_xyxy) for example in readable):
        aspect = _median_aspect(readable)
        for index, example in enumerate(readable):
            odd = np.abs(_log_aspects(example.boxes_xyxy) - math.log(aspect)) > math.log(_ODDEST_SHAPE)
            readable[index] = _without(example, odd, "boxes shaped unlike the rest", skipped)
    found = CheckedDataset(readable, {reason: where for reason, where in skipped.items() if where})
    if not any(map(has_objects, readable)):
        raise ValueError(f"the data set has no box to train on{found.report() and '. Left out were '}{found.report()}")
    if lost := {*map(folded, classes_in(examples))} - {*map(folded, classes_in(readable))}:
        found.skipped["classes with no box left"] = [name for name in classes_in(examples) if folded(name) in lost]
    return found


def _shapes(examples: Sequence[Example]) -> Iterator[Any]:
    """Yield each image's (rows, columns), or why it cannot be used."""

    def read(example: Example) -> Any:
        try:
            with limited_to(1):
                return to_pixels(np.atleast_3d(load_pixels(example))[None]).shape[1:3]
        except (OSError, ValueError) as error:
            return error.with_traceback(None)

    return prefetch.mapped(read, examples, worker_count())


def blank_model(found: CheckedDataset, labelled: Model, object_height: float | None, cells: int, context: int) -> Model:
    """Return `labelled` with a blank window, whose object has the boxes' shape and covers up to `cells` cells.

    It is no larger than most of the boxes, since enlarging adds no detail. `context` cells of context lie around it.
    """
    spec = labelled.spec
    aspect, cell = found.aspect, math.sqrt(math.prod(spec.cell_shape))
    if object_height is None:
        usual = float(np.quantile(found.heights, 0.25))
        object_height = min(max(usual, 4 * cell / math.sqrt(aspect)), cell * math.sqrt(cells / aspect))
        object_height = min(object_height, _MOST_CELLS * cell / max(aspect, 1))
        object_height = max(round(object_height / spec.cell_shape[0]), 1) * spec.cell_shape[0]
    sizes = (object_height, object_height * aspect)
    rows, columns = (
        block + max(round((size + 2 * context * side - block) / stride), math.ceil((size - block) / stride), 0) * stride
        for size, side, block, stride in zip(sizes, spec.cell_shape, spec.block_shape, spec.block_stride, strict=True)
    )
    (box,) = boxes.around(np.array([[columns / 2, rows / 2]]), np.array([sizes[::-1]]))
    smallest = max(round(0.85 * float(np.quantile(found.heights, 0.05))), object_height / MAX_ENLARGEMENT)
    weights = np.zeros((*blocks_in_window(spec, (rows, columns)), spec.block_length), np.float32)
    return dataclasses.replace(labelled, weights=weights, object_box=tuple(box), min_height=smallest)


def hold_out(
    examples: Sequence[Example], share: float, rng: np.random.Generator
) -> tuple[list[Example], list[Example]]:
    """Return the examples to fit and those held out. Neighbours by name often show one scene, so they stay together."""
    ordered = sorted(examples, key=lambda example: example.label)
    length = min(max(round(len(ordered) * share / 5), 1), _SCENE)
    runs = [ordered[start : start + length] for start in range(0, len(ordered), length)]
    held: set[int] = set()
    # Runs with objects and runs without are shared out apart, so that both parts get objects.
    for wanted in (True, False):
        kind = [i for i, run in enumerate(runs) if any(map(has_objects, run)) == wanted]
        count = min(max(round(len(kind) * share), wanted and share > 0), max(len(kind) - 1, 0))
        # One from each stretch of the list, so that every source of images is among them.
        held.update(int(rng.choice(stretch)) for stretch in (np.array_split(kind, count) if count else ()))
    classes = classes_in(examples)
    counts = np.array([sum(_class_counts(example, classes) for example in run) for run in runs])
    for index, total in enumerate(counts.sum(axis=0) if len(classes) > 1 else ()):
        # A rare class may lie in one run, and must still be learnt.
        while counts[list(held), index].sum() > max(share, 0.5) * total:
            held.remove(max(sorted(held), key=counts[:, index].__getitem__))
    fit, rest = (
        [example for i, run in enumerate(runs) if (i in held) == out for example in run] for out in (False, True)
    )
    return fit, rest


def has_objects(example: Example) -> bool:
    """Whether an example has a box that evaluation counts."""
    return bool((example.clarity == 1).any())


def _class_counts(example: Example, classes: Sequence[str]) -> Any:
    return np.bincount(example.class_indices(classes), minlength=len(classes) or 1)


def _proper(given: boxes.Boxes) -> Any:
    return (np.abs(given) < 2**31).all(axis=1) & (given[:, 2:] > given[:, :2]).all(axis=1)


def _log_aspects(given: boxes.Boxes) -> Any:
    return np.log(boxes.sizes(given)) @ (1, -1)


def _median_aspect(examples: Sequence[Example]) -> float:
    """That of a real box, rather than the mean of two, so that at least that one is like it."""
    aspects = np.sort(np.concatenate([_log_aspects(example.boxes_xyxy) for example in examples]))
    return math.exp(aspects[len(aspects) // 2])


def _without(example: Example, unusable: Any, reason: str, skipped: dict[str, list[str]]) -> Example:
    skipped[reason] += [example.label] * int(np.count_nonzero(unusable))
    ignore = np.concatenate([example.ignore_xyxy, example.boxes_xyxy[unusable]])
    kept = example.selected(~unusable, np.zeros(len(example.ignore_xyxy), bool))
    return dataclasses.replace(kept, ignore_xyxy=ignore[_proper(ignore)], ignore_class_names=None)
