"""The figures of an evaluation, and how they are shown."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from visionops.io.progress import printable
from visionops.structures.detections import Detections
from visionops.structures.examples import Example
from visionops.support import arguments
from visionops.support.html_tables import html_table

_HEADER = ("Class", "Objects", "AP50", "AP", "Miss rate", "Threshold", "Recall", "Precision")


class Mistake(NamedTuple):
    """A true box that was missed, or a false alarm."""

    example: Example
    class_name: str | None
    box_xyxy: tuple[float, ...]
    score: float  # for a miss, that of the detection which fell short of the threshold, or 0
    found: Detections  # all that reached the threshold in its image

    def to_dict(self) -> dict[str, Any]:
        return {"image": self.example.label, **{key: getattr(self, key) for key in self._fields[1:4]}}


class OperatingPoint(NamedTuple):
    """How a detector does at one threshold."""

    threshold: float
    recall: float
    precision: float
    false_per_image: float


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What `evaluate` found. For several classes the three figures are their means, and the curves pool them.

    Attributes
    ----------
    miss_rate
        The geometric mean of the miss rate at nine rates of false positives an image, from 0.01 to 1.
    ap50, ap
        COCO's average precision at an IoU of 0.5, and its mean over 0.5 to 0.95.
    thresholds, recall, precision, false_per_image
        The curves behind `miss_rate`, with a point for each score, from the highest down.
    images, objects
        How many were scored. Ignored boxes do not count.
    aspect
        The width over height that boxes were given for the curves, or None if they were left as they are.
    threshold
        The detector's own threshold, if a detector was run and has only one.
    classes
        An `Evaluation` for each class by name, where classes were told apart.
    misses, false_alarms
        The worst 100 of each at the threshold: the misses that scored lowest, and the false alarms that scored
        highest. Each has its `example`, `class_name`, `box_xyxy` and `score`. `plot.mistakes` shows them.
    """

    miss_rate: float
    ap50: float
    ap: float
    images: int
    objects: int
    aspect: float | None
    threshold: float | None
    thresholds: NDArray[Any] = field(repr=False)
    recall: NDArray[Any] = field(repr=False)
    precision: NDArray[Any] = field(repr=False)
    false_per_image: NDArray[Any] = field(repr=False)
    classes: Mapping[str, "Evaluation"] = field(default_factory=dict, repr=False)
    misses: tuple[Mistake, ...] = field(default=(), repr=False)
    false_alarms: tuple[Mistake, ...] = field(default=(), repr=False)

    def at(self, threshold: float) -> OperatingPoint:
        """Return the figures for the detections that score at least `threshold`."""
        count = np.count_nonzero(self.thresholds >= np.float32(arguments.real(threshold, "threshold")))
        if not count:
            return OperatingPoint(threshold, 0.0, 1.0, 0.0)
        curves = (self.recall, self.precision, self.false_per_image)
        return OperatingPoint(threshold, *(float(curve[count - 1]) for curve in curves))

    def to_dict(self) -> dict[str, Any]:
        """Return everything as plain values, which ``json.dump`` takes."""
        nested = {
            "classes": {name: own.to_dict() for name, own in self.classes.items()},
            "misses": [mistake.to_dict() for mistake in self.misses],
            "false_alarms": [mistake.to_dict() for mistake in self.false_alarms],
        }
        return {name: np.asarray(value).tolist() for name, value in vars(self).items() if name not in nested} | nested

    def __str__(self) -> str:
        if len(self.classes) < 2:
            return "\n".join([self._title(), *(f"{name:<23}{value}" for name, value in self._summary())])
        rows = [[printable(cell) for cell in row] for row in self._by_class()]
        first, *rest = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ("  ".join([name.ljust(first), *map(str.rjust, cells, rest)]) for name, *cells in rows)
        return "\n".join([self._title(), *lines])

    def _repr_html_(self) -> str:
        if len(self.classes) < 2:
            return html_table(self._title(), self._summary())
        header, *rows = self._by_class()
        return html_table(self._title(), rows, header)

    def _title(self) -> str:
        return f"{self.images:,} images, {self.objects:,} objects"

    def _by_class(self) -> list[list[str]]:
        """Return a header, a row for each class, and one for their mean."""
        named = [*self.classes.items(), ("Mean", self)]
        rows = [
            [name, f"{own.objects:,}", f"{own.ap50:.3f}", f"{own.ap:.3f}", f"{own.miss_rate:.1%}"]
            for name, own in named
        ]
        rows[-1][1] = ""
        points = [own.at(own.threshold)[:3] for own in self.classes.values() if own.threshold is not None]
        if len(points) == len(self.classes):
            for row, (threshold, recall, precision) in zip(rows, [*points, np.mean(points, axis=0)], strict=True):
                row += ["" if row is rows[-1] else f"{threshold:.2f}", f"{recall:.1%}", f"{precision:.1%}"]
        return [list(_HEADER[: len(rows[0])]), *rows]

    def _summary(self) -> list[tuple[str, str]]:
        rule = f"widths set to {self.aspect:g} of the height" if self.aspect else "boxes as given"
        rows = [
            ("Log-average miss rate", f"{self.miss_rate:.1%}  ({rule})"),
            ("AP50", f"{self.ap50:.3f}"),
            ("AP", f"{self.ap:.3f}"),
        ]
        if self.threshold is not None:
            _, recall, precision, false = self.at(self.threshold)
            point = f"recall {recall:.1%}, precision {precision:.1%}, {false:.2f} false positives an image"
            rows.append((f"At threshold {self.threshold:.2f}", point))
        return rows
