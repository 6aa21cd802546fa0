"""An image made ready for the second stage to learn from: in grey, with the boxes that mislead the model so far."""

import io
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from visionops.cpu.pixels import to_pixels
from visionops.cpu.stretch import stretched_picture
from visionops.detection.detector import Detector
from visionops.detection.rescoring import rescore
from visionops.geometry import boxes
from visionops.io.datasets import load_pixels
from visionops.ops.dispatch.arrays import operand
from visionops.ops.nms import nms
from visionops.ops.pixels import Images
from visionops.ops.resize import resize
from visionops.postprocess.candidates import Candidates
from visionops.structures.examples import Example
from visionops.structures.model import Model
from visionops.training import samples
from visionops.training.run import Run

MOST_PIXELS = 1 << 22
MISSED, FOUND = 0.4, 0.7  # the IoU up to which a box should score nothing, and from which it should score in full
_CANDIDATES, _RANDOM = 300, 20
_LOWEST_SCORE = 2e-4
_FLOOR = 0.004  # the weight of background that the network has already learnt


class MinedImage(NamedTuple):
    example: Example  # with its pixels, which are grey uint8
    background: boxes.Boxes
    hardness: NDArray[Any]  # how often each box of background deserves to be drawn


def prepare(example: Example, model: Model, trained: bool, turned: bool, run: Run) -> MinedImage:
    """Scan a fresh variant of an image. If the second stage is `trained`, its own mistakes count as hard.

    A `turned` image gives new background only.
    """
    assert model.second_stage
    assert example.shape
    pixels = _variant(stretched_picture(load_pixels(example)), example, model, run.rng)
    scale = np.array(pixels.shape[::-1] * 2) / (example.shape[::-1] * 2)
    example = Example(
        pixels, example.boxes_xyxy * scale, example.ignore_xyxy * scale, clarity=example.clarity, shape=pixels.shape
    )
    if turned:
        example = _turned(example, run.rng)
    pixels = example.image
    detector = Detector(model.first_stage(), threshold=_LOWEST_SCORE, overlap=1, clip=False)
    found = nms(detector.detect(run.move(pixels))[: 10 * _CANDIDATES], model.second_stage.overlap, relative_to="union")
    background = np.concatenate([found.boxes_xyxy[:_CANDIDATES], samples.anywhere(example, model, _RANDOM, run.rng)])
    background = background[samples.is_background(background, example, model.aspect, MISSED)]
    hardness = 1 / (5 + np.arange(len(background)))
    if trained and len(background):
        source = operand(pixels[None, ..., None], "image")
        hits = Candidates(np.zeros(len(background), np.int64), background, hardness)
        with Images(source, source.view) as images:
            seen = rescore(images, model, hits)
        hardness = _FLOOR + 1 / (1 + np.exp(-seen.margins.clip(-30, 30)))
        # The second pass is at the places where the first moved its boxes to.
        moved = np.flatnonzero(seen.margins > model.second_stage.second_look)
        moved = moved[samples.is_background(seen.boxes[moved], example, model.aspect, MISSED)]
        background, hardness = np.concatenate([background, seen.boxes[moved]]), np.append(hardness, hardness[moved])
    return MinedImage(example, background, hardness)


def _turned(example: Example, rng: np.random.Generator) -> Example:
    """Return an example upside down or on its side. Its objects may or may not still be such, so they are ignored."""
    pixels, regions = example.image, np.concatenate([example.boxes_xyxy, example.ignore_xyxy])
    way = rng.integers(3)
    if way:
        pixels, regions = pixels.T, regions[:, [1, 0, 3, 2]]
    if way != 1:
        pixels, regions = pixels[::-1], regions[:, [0, 3, 2, 1]] * (1, -1, 1, -1) + (0, len(pixels)) * 2
    return Example(np.ascontiguousarray(pixels), ignore_xyxy=regions, shape=pixels.shape)


def _variant(pixels: NDArray[Any], example: Example, model: Model, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Return the image in some mix of its channels, and often as a smaller, more compressed copy."""
    (values,) = to_pixels(pixels.reshape(1, *pixels.shape[:2], -1))
    heights = boxes.sizes(example.boxes_xyxy)[:, 1]
    assert model.min_height
    least = min(model.min_height / np.median(heights), 1) if len(heights) else 0.5
    scale = least ** rng.random() if rng.random() < 0.5 else 1
    scale = min(scale, math.sqrt(MOST_PIXELS / math.prod(values.shape[:2])))
    if scale < 1:
        rows, columns = (max(round(side * scale), 1) for side in values.shape[:2])
        values = resize(values, (rows, columns), channel_axis=-1)
    grey = (values @ rng.dirichlet([1.5] * values.shape[2]).astype(np.float32) + 0.5).astype(np.uint8)
    if rng.random() < 0.3 and max(grey.shape) < 2**15:  # a side of a JPEG is limited
        file = io.BytesIO()
        Image.fromarray(grey).save(file, "JPEG", quality=int(rng.integers(20, 80)))
        grey = np.asarray(Image.open(file))
    return grey
