"""Models by name or from a file."""

import os

from visionops.detection.builtin import BUILT_IN
from visionops.io import opencv_models
from visionops.io.opencv_models import FilePath
from visionops.model import Model
from visionops.opencv_settings import Settings


def load_model(name_or_path: FilePath) -> Model:
    """Return a built-in model, or the one in a file that `save_model` or ``cv2.HOGDescriptor.save`` wrote.

    ``"opencv-people"`` holds OpenCV's default people weights. Files need OpenCV 4 or 5 to be installed.

    Examples
    --------
    >>> load_model("opencv-people").window_shape
    (128, 64)
    """
    if isinstance(name_or_path, str) and name_or_path in BUILT_IN:
        return BUILT_IN[name_or_path]()
    if not os.path.exists(os.fspath(name_or_path)):
        raise FileNotFoundError(f"{name_or_path} is neither a file nor a built-in model: {', '.join(BUILT_IN)}")
    settings, vector, options = opencv_models.read(name_or_path)
    model = settings.model(vector, **options)
    if model is None:
        raise ValueError(f"{name_or_path} holds a descriptor's settings, but no SVMDetector")
    return model


def save_model(model: Model, path: FilePath) -> None:
    """Write a model as a file that `load_model` reads back whole, and that ``cv2.HOGDescriptor`` loads too.

    The extension picks the format: .xml, .yml, .yaml or .json, with .gz after it to compress. It needs OpenCV 4 or 5,
    and a spec that OpenCV has.
    """
    if not isinstance(model, Model):
        raise TypeError(f"model must be a Model, got {type(model).__name__}")
    opencv_models.write(path, Settings.of(model), model.to_opencv(), model=model)
