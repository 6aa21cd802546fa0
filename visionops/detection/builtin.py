"""The models that ship with visionops."""

import dataclasses
import functools
from collections.abc import Callable
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import NDArray

from visionops.detection.detector import Detector
from visionops.io import native_models
from visionops.ops.dispatch.tracing import untraced
from visionops.structures.detections import Detections
from visionops.structures.heads import AnyModel
from visionops.structures.model import Model

DEFAULT_PEOPLE = "people"
_CLASS_NAMES = ("person",)


def opencv_vector(name: str) -> NDArray[np.float32]:
    """Return OpenCV's "people" or "daimler" weights, in its order."""
    with (resources.files(__package__) / "models" / f"opencv-{name}.npy").open("rb") as file:
        return np.load(file)


@functools.cache
def _opencv_people() -> Model:
    # It was trained on people 96 pixels tall in the middle of the window, who are 0.41 times as wide.
    half_width = 0.41 * 96 / 2
    box = (32 - half_width, 16, 32 + half_width, 112)
    return Model.from_opencv(
        opencv_vector("people"), object_box=box, name="opencv-people", class_names=_CLASS_NAMES, min_height=86
    )


@functools.cache
def _trained(name: str) -> AnyModel:
    with resources.as_file(resources.files(__package__) / "models" / f"{name}.npz") as path:
        return dataclasses.replace(native_models.read(path), name=name, class_names=_CLASS_NAMES)


BUILT_IN: dict[str, Callable[[], AnyModel]] = {
    "people": functools.partial(_trained, "people"),
    "people-inria": functools.partial(_trained, "people-inria"),
    "opencv-people": _opencv_people,
}


def finds_people(model: AnyModel) -> bool:
    """Whether a model is a built-in one, all of which find people."""
    return model.name in BUILT_IN and model is BUILT_IN[model.name]()


@functools.cache
def _default_detector() -> Detector:
    return Detector(_trained(DEFAULT_PEOPLE))


@untraced
def detect_people(image: Any, **detector_options: Any) -> Detections:
    """Find people in one image, on the device where it lives.

    This is ``Detector(load_model("people"), **detector_options).detect(image)``.

    Examples
    --------
    >>> detect_people(np.zeros((240, 320), np.uint8), threshold=0.7)
    Detections: 0
    """
    return (Detector(_trained(DEFAULT_PEOPLE), **detector_options) if detector_options else _default_detector()).detect(
        image
    )
