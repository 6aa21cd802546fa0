"""The models that ship with visionops."""

import functools
from importlib import resources
from typing import Any

import numpy as np

from visionops.detection.detector import Detector
from visionops.detections import Detections
from visionops.model import Model

DEFAULT_PEOPLE = "opencv-people"


@functools.cache
def _opencv_people() -> Model:
    with (resources.files(__package__) / "models" / "opencv-people.npy").open("rb") as file:
        vector = np.load(file)
    # It was trained on people 96 pixels tall in the middle of the window, who are 0.41 times as wide.
    half_width = 0.41 * 96 / 2
    box = (32 - half_width, 16, 32 + half_width, 112)
    return Model.from_opencv(vector, object_box=box, name="opencv-people", min_height=86)


_BUILT_IN = {"opencv-people": _opencv_people}


def load_model(name_or_path: str) -> Model:
    """Return a built-in model by name. ``"opencv-people"`` holds OpenCV's default people weights.

    Examples
    --------
    >>> load_model("opencv-people").window_shape
    (128, 64)
    """
    if not isinstance(name_or_path, str) or name_or_path not in _BUILT_IN:
        raise ValueError(f"the built-in models are {', '.join(_BUILT_IN)}; got {name_or_path!r}")
    return _BUILT_IN[name_or_path]()


def detect_people(image: Any, **detector_options: Any) -> Detections:
    """Find upright people in one image, on the device where it lives.

    This is ``Detector(load_model("opencv-people"), **detector_options).detect(image)``.

    Examples
    --------
    >>> detect_people(np.zeros((240, 320), np.uint8), threshold=0.7)
    Detections: 0
    """
    return Detector(load_model(DEFAULT_PEOPLE), **detector_options).detect(image)
