"""The pictures that are in hand for training, in squares of one size on the training device."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from visionops.cpu.pixels import to_pixels
from visionops.cpu.runtime.threads import limited_to, worker_count
from visionops.cpu.stretch import stretched_picture
from visionops.geometry import boxes
from visionops.io import prefetch
from visionops.io.datasets import load_pixels
from visionops.ops.network import cut_crops
from visionops.structures.examples import Example
from visionops.support.arguments import Pair
from visionops.training.network import distillation

SIDE = 512
HOST_BYTES = 768 << 20
_GPU_SHARE = 0.25
_BACKGROUND = 115
_BATCH, _TEACHER_SAMPLE = 32, 256  # pictures that a teacher sees at once, and those behind its principal components
_KEPT_HEIGHT = 40  # a large image is cut up, rather than shrunk until its usual object is less tall
_RARE = 0.2  # a class in a smaller share of the pictures has them drawn more often


class Picture(NamedTuple):
    """An example at a new size, or a part of that."""

    example: Example
    shape: Pair
    top: int
    left: int

    @property
    def extent(self) -> Pair:
        """The rows and columns of its square that it fills."""
        return min(self.shape[0], SIDE), min(self.shape[1], SIDE)

    def regions(self, classes: Sequence[str]) -> NDArray[Any]:
        """Return a row for each box and ignore region: its edges within the square, its clarity or 0, its class."""
        example = self.example
        assert example.shape
        edges = np.concatenate([example.boxes_xyxy, example.ignore_xyxy])
        edges = edges * np.tile(np.divide(self.shape, example.shape)[::-1], 2) - (self.left, self.top) * 2
        labels = np.column_stack([example.clarity, example.class_indices(classes)])
        rows = np.column_stack([edges, np.pad(labels, ((0, len(example.ignore_xyxy)), (0, 0)))])
        return rows[(edges[:, 2:] > 0).all(axis=1) & (edges[:, :2] < SIDE).all(axis=1)]


def held_scale(example: Example) -> float:
    """Return the scale at which to hold an example, whose shape is known."""
    assert example.shape
    heights, longest = boxes.sizes(example.boxes_xyxy)[:, 1], max(example.shape)
    scale = min(max(SIDE / longest, _KEPT_HEIGHT / np.median(heights) if len(heights) else 0), 1)
    return float(min(SIDE / longest, 1) if scale * longest < 1.5 * SIDE else scale)


def pictures_of(example: Example, enlargement: float = 1) -> Iterator[Picture]:
    """Yield squares that cover an example."""
    assert example.shape
    scale = held_scale(example) * enlargement
    shape = max(round(example.shape[0] * scale), 1), max(round(example.shape[1] * scale), 1)
    corners = (np.linspace(0, max(side - SIDE, 0), math.ceil(side / SIDE)).astype(int).tolist() for side in shape)
    return (Picture(example, shape, top, left) for top, left in itertools.product(*corners))


class Pool:
    """As many pictures as fit. More pass through in turn, so that its memory does not grow with the data set."""

    def __init__(
        self,
        pictures: Sequence[Picture],
        device: str,
        teacher: Callable[[Any], Any] | None = None,
        classes: Sequence[str] = (),
    ) -> None:
        self._classes = classes
        budget = HOST_BYTES if device == "cpu" else _GPU_SHARE * torch.cuda.mem_get_info()[1]
        size = 3 * SIDE * SIDE + (teacher is not None) * distillation.PICTURE_BYTES
        self._pictures, self._capacity = pictures, min(len(pictures), max(int(budget) // size, 1))
        self._stop = 0  # the number of the next picture to load, counted over all passes
        self._regions = [np.empty((0, 6))] * self._capacity
        self.planes = torch.empty((self._capacity, 3, SIDE, SIDE), dtype=torch.uint8, device=device)
        self.extents = np.zeros((self._capacity, 2), np.int64)
        self._teacher = self.features = None
        if teacher is not None:
            sample = self._loaded(pictures[:_TEACHER_SAMPLE])
            self._teacher = distillation.Teacher(teacher, (_filled(*batch) for batch in sample))
            shape = self._capacity, distillation.CHANNELS, distillation.GRID, distillation.GRID
            self.features = torch.empty(shape, dtype=torch.float16, device=device)

    def advance(self, passed: int) -> None:
        """Hold the pictures that follow the first `passed`. What it then holds does not depend on earlier calls."""
        stop = self._capacity + (passed if self._capacity < len(self._pictures) else 0)
        numbers, self._stop = range(max(self._stop, stop - self._capacity), stop), stop
        if not numbers:
            return
        slots = (number % self._capacity for number in numbers)
        for pictures, planes in self._loaded([self._pictures[number % len(self._pictures)] for number in numbers]):
            own = list(itertools.islice(slots, len(pictures)))
            self.planes[own] = planes
            if self._teacher and self.features is not None:
                self.features[own] = self._teacher.features(_filled(pictures, planes))
            for slot, picture in zip(own, pictures, strict=True):
                self.extents[slot], self._regions[slot] = picture.extent, picture.regions(self._classes)
        self.regions = np.concatenate(self._regions)
        self.counts = np.array(list(map(len, self._regions)))
        self.firsts = self.counts.cumsum() - self.counts
        self.repeats = _repeat_factors(self._regions, len(self._classes) or 1)

    def _loaded(self, pictures: Sequence[Picture]) -> Iterator[tuple[Sequence[Picture], Any]]:
        """Yield batches of pictures, each with its (N, 3, SIDE, SIDE) squares on the device."""
        batches = [pictures[first : first + _BATCH] for first in range(0, len(pictures), _BATCH)]
        squares = prefetch.mapped(_square, pictures, worker_count())
        for batch in batches:
            stacked = torch.from_numpy(np.stack(list(itertools.islice(squares, len(batch)))))
            yield batch, stacked.to(self.planes.device)


def _repeat_factors(regions: Sequence[NDArray[Any]], classes: int) -> NDArray[Any]:
    """Return how often to draw each picture, by its rarest class (Gupta et al., LVIS, 2019)."""
    shown = np.zeros((len(regions), classes), bool)
    for row, own in zip(shown, regions, strict=True):
        row[own[own[:, 4] > 0, 5].astype(int)] = True
    factors = np.sqrt(_RARE * shown.any(axis=1).sum() / shown.sum(axis=0).clip(1))
    return (shown * factors).max(axis=1).clip(1)


def _filled(pictures: Sequence[Picture], squares: Any) -> list[Any]:
    return [square[:, : own.extent[0], : own.extent[1]] for own, square in zip(pictures, squares, strict=True)]


def _square(picture: Picture) -> NDArray[np.uint8]:
    with limited_to(1):
        pixels = np.atleast_3d(stretched_picture(load_pixels(picture.example)))
        (pixels,) = to_pixels(pixels[None])
        planes = np.moveaxis(pixels if pixels.dtype == np.uint8 else np.rint(pixels), 2, 0).astype(np.uint8, "C")
        # Only the part is resampled, however large the whole would be.
        table = np.array([(plane, *picture.shape, picture.top, picture.left, 0) for plane in range(len(planes))])
        part = cut_crops(planes[..., None], table, (SIDE, SIDE))
    square, (rows, columns) = np.full((3, SIDE, SIDE), _BACKGROUND, np.uint8), picture.extent
    square[:, :rows, :columns] = part[:, :rows, :columns]
    return square
