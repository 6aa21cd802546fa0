"""The calls that no peer has on both devices.

The floor is the same call on as many uint8 pixels, contiguous and shaped 4:3, and one copy of the bytes that it is
really given. So these find the dtypes, layouts and shapes at which a call falls off.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import visionops as vo
from benchmarks.frames import frame
from benchmarks.sweep.draws import LEAST_ITEMS, Trial, laid_out, random_size

_WHITES = {"uint8": 255, "uint16": 65535, "float16": 1, "float32": 1, "float64": 1}
_LEAST_SIDE = 128


def _calls() -> dict[str, Callable[[Any], Any]]:
    linear, counts = vo.load_model("opencv-people"), vo.HogSpec.from_skimage()
    blocks = partial(vo.hog_blocks, channel_axis=-1)
    return {
        "detect_people": vo.detect_people,
        "opencv-people": vo.Detector(linear).detect,
        "people-inria": vo.Detector("people-inria").detect,
        "hog": partial(vo.hog, channel_axis=-1),
        "hog, as scikit-image's": lambda image: vo.hog(image, counts, channel_axis=-1),
        "fhog": partial(vo.fhog, channel_axis=-1),
        "score_windows of hog_blocks": lambda image: vo.score_windows(blocks(image), linear),
        "detect_windows of hog_blocks": lambda image: vo.detect_windows(blocks(image), linear),
    }


def _shaped(pixels: int, aspect: float) -> tuple[int, int]:
    rows = min(max(round(math.sqrt(pixels / aspect)), _LEAST_SIDE), pixels // _LEAST_SIDE)
    return rows, pixels // rows


def _with_a_copy(call: Callable[[Any], Any], plain: Any, source: Any, target: Any) -> Any:
    target.copy_(source)
    return call(plain)


def _are_same(found: Any, expected: Any) -> bool:
    if isinstance(found, vo.Detections):
        return found == expected
    return np.array_equal(vo.to_host(found), vo.to_host(expected))


def trials(torch: Any, rng: np.random.Generator, device: str) -> Iterator[Trial]:
    def given(tensor: Any) -> Any:
        return tensor.numpy() if device == "cpu" else tensor

    for name, call in 4 * list(_calls().items()):
        pixels, dtype = random_size(rng, LEAST_ITEMS, 4e6), str(rng.choice(list(_WHITES)))
        photo = frame(*_shaped(pixels, math.exp(rng.uniform(-2, 2))))
        dimmed = dtype != "uint8" and rng.random() < 0.5  # so that its values are no longer those of bytes
        values = (photo * (0.99 if dimmed else 1.0) * _WHITES[dtype] / 255).astype(dtype)
        image, layout = laid_out(rng, torch.from_numpy(values).to(device))
        plain, dense = torch.from_numpy(frame(*_shaped(pixels, 4 / 3))).to(device), image.contiguous()
        assert _are_same(call(given(image)), call(given(dense)))
        floor = partial(_with_a_copy, call, given(plain), dense, torch.empty_like(dense))
        label = f"{name} {photo.shape}, {dtype}{', dimmed' * dimmed}, {layout}"
        yield Trial(label, partial(call, given(image)), {"floor": floor})
