"""HOG features as a scikit-learn transformer."""

import contextlib
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from visionops.cpu.runtime.threads import limited_to, worker_count
from visionops.io import prefetch
from visionops.io.images import is_picture, read_image
from visionops.ops.dispatch.arrays import operand
from visionops.ops.fhog import fhog
from visionops.ops.hog import hog_blocks
from visionops.ops.images import photos
from visionops.ops.resize import resize
from visionops.structures.spec import METHODS, HogSpec
from visionops.support import arguments
from visionops.support.arguments import MAX_SIDE, Pair, size_text

__all__ = ["HogFeatures"]

_RUN = 32  # images of a list that a thread reads and describes at a time


class HogFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Turn each image into one row of float32 HOG features.

    `X` is a batch as one array, or a sequence or a one-column table of arrays, paths or PIL images of any sizes. Images
    are grey, RGB or RGBA, with channels last or first, and follow the pixel rule of the function that `method` names.
    The rows of a two-axis array are flattened images of `image_shape`, grey or with channels last.

    Parameters
    ----------
    image_shape
        The (rows, columns) to which every image is resized. None means that all must have the first one's size.
    method
        ``"opencv"`` or ``"skimage"``, as in `HogSpec`; or ``"fhog"``, which has no setting but `cell_size`.
    cell_size
        The side of a cell, in pixels.
    cells_per_block
        The side of a block, in cells. Blocks lie one cell apart.
    bins, signed, gamma, norm
        As in `HogSpec`.

    Attributes
    ----------
    image_shape_
        The size at which images are described.

    Examples
    --------
    >>> images = [np.zeros((90, 60), np.uint8), np.zeros((200, 100, 3), np.uint8)]
    >>> HogFeatures(image_shape=(128, 64)).fit_transform(images).shape
    (2, 3780)
    """

    def __init__(
        self,
        image_shape: Pair | int | None = None,
        *,
        method: str = "opencv",
        cell_size: int = 8,
        cells_per_block: int = 2,
        bins: int = 9,
        signed: bool = False,
        gamma: bool = True,
        norm: str = "l2-hys",
    ) -> None:
        self.image_shape, self.method, self.cell_size, self.cells_per_block = (
            image_shape,
            method,
            cell_size,
            cells_per_block,
        )
        self.bins, self.signed, self.gamma, self.norm = bins, signed, gamma, norm

    def fit(self, X: Any, y: Any = None) -> "HogFeatures":
        """Check the settings and note the images' size. Nothing is learnt."""
        describe, shape = self._describer(), self._asked_shape()
        images = _images(X, shape)
        shape = shape or _read(images, 0).shape[1:3]
        self._n_features_out, self.image_shape_ = describe(np.zeros((1, *shape, 1), np.uint8)).size, shape
        return self

    def transform(self, X: Any) -> NDArray[np.float32]:
        """Return a row for each image."""
        check_is_fitted(self)
        describe, images = self._describer(), _images(X, self.image_shape_)
        if isinstance(images, np.ndarray):
            return describe(self._resized(images, "the images of X are")).reshape(len(images), -1)
        out = np.empty((len(images), self._n_features_out), np.float32)

        def describe_run(first: int) -> None:
            with limited_to(1):
                for index in range(first, min(first + _RUN, len(images))):
                    image = self._resized(_read(images, index), f"X[{index}] is")
                    with _blaming(index):
                        out[index] = describe(image).ravel()

        for _ in prefetch.mapped(describe_run, range(0, len(images), _RUN), worker_count()):
            pass
        return out

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _asked_shape(self) -> Pair | None:
        return None if self.image_shape is None else arguments.pair(self.image_shape, "image_shape", highest=MAX_SIDE)

    def _describer(self) -> Callable[[Any], Any]:
        arguments.choice(self.method, "method", (*METHODS, "fhog"))
        cell = arguments.integer(self.cell_size, "cell_size")
        if self.method == "fhog":
            return partial(fhog, cell_size=cell, channel_axis=-1)
        block = cell * arguments.integer(self.cells_per_block, "cells_per_block")
        geometry = (cell, cell), (block, block), (cell, cell)
        spec = HogSpec(*geometry, self.bins, self.signed, self.gamma, self.norm, method=self.method)
        return partial(hog_blocks, spec=spec, channel_axis=-1)

    def _resized(self, images: NDArray[Any], subject: str) -> NDArray[Any]:
        if images.shape[1:3] == self.image_shape_:
            return images
        if self.image_shape is None:
            sizes = f"{size_text(images.shape[1:3])}, but the first image fitted was {size_text(self.image_shape_)}"
            raise ValueError(f"{subject} {sizes}; give image_shape to resize them all")
        return resize(images, self.image_shape_, channel_axis=-1)


def _images(given: Any, shape: Pair | None) -> Any:
    """Return a batch as (N, rows, columns, 1 or 3), or else a list of images."""
    if is_picture(given):
        raise TypeError("X must hold several images, got a single one; put it in a list")
    if hasattr(given, "toarray"):
        raise TypeError("X must be dense, got a sparse matrix; use X.toarray()")
    images = np.asarray(given) if hasattr(given, "__array__") else list(given)
    if not len(images):
        raise ValueError("X must hold at least one image, got none")
    if isinstance(images, list):
        return _images(np.asarray(images), shape) if _is_flat(images[0]) else images
    if images.dtype.kind in "OUS":
        if math.prod(images.shape[1:]) != 1:
            raise ValueError(f"a table of images or paths must have one column, got shape {images.shape}")
        return images.ravel().tolist()
    if images.ndim == 2:
        if shape is None or images.shape[1] not in (math.prod(shape) * channels for channels in (1, 3, 4)):
            raise ValueError(f"the rows of X must be flattened images of image_shape, {shape}, got {images.shape}")
        images = images.reshape(len(images), *shape, -1)
    return photos(operand(images, "X"), True, "X")


def _is_flat(image: Any) -> bool:
    return not is_picture(image) and np.ndim(image) == 1


def _read(images: Any, index: int) -> NDArray[Any]:
    """Return an image as a batch of one."""
    image, name = images[index], f"X[{index}]"
    return photos(operand(read_image(image) if is_picture(image) else np.asarray(image), name), False, name)


@contextlib.contextmanager
def _blaming(index: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"X[{index}]: {error}") from None
