"""Models by name or from a file."""

import os
from pathlib import Path
from typing import Any

from visionops.detection.builtin import BUILT_IN
from visionops.detection.detector import Detector
from visionops.io import native_models, opencv_models
from visionops.structures.heads import AnyModel
from visionops.structures.model import Model
from visionops.structures.opencv_settings import Settings
from visionops.support.arguments import FilePath


def load_model(name_or_path: FilePath) -> AnyModel:
    """Return a built-in model, or the one in a file that `save_model` or ``cv2.HOGDescriptor.save`` wrote.

    ``"people"`` is a `NetworkModel` for people in any pose. ``"people-inria"`` is a two-stage `Model` for upright
    pedestrians, and ``"opencv-people"`` holds OpenCV's default people weights.
    OpenCV's files need OpenCV 4 or 5 to be installed. No file can run code.

    Examples
    --------
    >>> load_model("opencv-people").window_shape
    (128, 64)
    """
    if isinstance(name_or_path, str) and name_or_path in BUILT_IN:
        return BUILT_IN[name_or_path]()
    if not os.path.exists(os.fspath(name_or_path)):
        raise FileNotFoundError(f"{name_or_path} is neither a file nor a built-in model: {', '.join(BUILT_IN)}")
    with open(name_or_path, "rb") as file:
        is_opencvs = file.read(5) in (b"%YAML", b"<?xml")  # it writes YAML under any name that it does not know
    if not (is_opencvs or opencv_models.is_named(name_or_path)):
        return native_models.read(Path(name_or_path))
    settings, vector, options = opencv_models.read(name_or_path)
    model = settings.model(vector, **options)
    if model is None:
        raise ValueError(f"{name_or_path} holds a descriptor's settings, but no SVMDetector")
    return model


def as_detector(model: Any, options: dict[str, Any]) -> Detector:
    """Return a detector with `options` for a model, its name or its path. A `Detector` is returned as it is."""
    given = model if isinstance(model, list | tuple) else [model]
    if options and not all(isinstance(own, AnyModel | str | os.PathLike) for own in given):
        raise TypeError(f"{', '.join(options)} can only be given with a model, from which a Detector is made")
    return model if isinstance(model, Detector) else Detector(model, **options)


def require_savable(model: Model, path: FilePath, has_network: bool) -> None:
    """Refuse now what `save_model` would refuse later, for a model like `model` that may gain a network."""
    if opencv_models.is_named(path):
        if has_network:
            raise ValueError(
                f"{path} would be an OpenCV file, which cannot hold a network or a second stage; end the name in .npz"
            )
        Settings.of(model)
        opencv_models.opencv()


def save_model(model: AnyModel, path: FilePath) -> None:
    """Write a model as a file that `load_model` reads back whole. An earlier file is replaced in one step.

    A name that ends in .xml, .yml, .yaml or .json, with or without .gz, gives a file that ``cv2.HOGDescriptor``
    loads too. That needs OpenCV 4 or 5, a spec that OpenCV has, and a linear window with no second stage. Any other
    name, by custom ending in .npz, gives visionops' own format.
    """
    if not isinstance(model, AnyModel):
        raise TypeError(f"model must be a Model or a NetworkModel, got {type(model).__name__}")
    if opencv_models.is_named(path):
        if not isinstance(model, Model):
            raise ValueError(f"{model.name} is a network, which OpenCV cannot run; end the name in .npz")
        vector = model.to_opencv()
        opencv_models.write(path, Settings.of(model), vector, model=model)
    else:
        native_models.write(Path(path), model)
