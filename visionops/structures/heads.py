"""The two kinds of model, and the heads that a back end's scan runs for them over each chunk's features."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from visionops.structures.classes import Names, distinct_ids, folded
from visionops.structures.model import Model
from visionops.structures.network_model import NetworkModel


class WindowHead(NamedTuple):
    """Linear windows that share a spec, each with the lowest margin that counts as a hit."""

    models: tuple[Model, ...]
    thresholds: tuple[float, ...]


class NetworkHead(NamedTuple):
    """A convolutional network, with the lowest margin that counts as a hit, and how its boxes are suppressed."""

    model: NetworkModel
    threshold: float
    overlap: float
    clip: bool


class KeptBoxes(NamedTuple):
    """What suppression leaves, by image and best first, as parallel host arrays."""

    image: Any
    boxes: Any  # float32
    scores: Any  # float32
    class_ids: Any  # int32


Head = WindowHead | NetworkHead
AnyModel = Model | NetworkModel


def require_any_models(models: AnyModel | Sequence[AnyModel]) -> tuple[AnyModel, ...]:
    """Return one model, or a sequence of them, as a tuple of at least one."""
    found = tuple(models) if isinstance(models, list | tuple) else (models,)
    if not found:
        raise ValueError("models must hold at least one Model, got none")
    for model in found:
        if not isinstance(model, AnyModel):
            raise TypeError(f"expected a Model or a NetworkModel, got {type(model).__name__}")
    return found


def require_models(models: Model | Sequence[Model]) -> tuple[Model, ...]:
    """As `require_any_models`, where only linear windows will do."""
    windows = []
    for model in require_any_models(models):
        if not isinstance(model, Model):
            raise TypeError(
                f"{model.name} is a network, but this needs a Model with a linear window, such as people-inria"
            )
        windows.append(model)
    return tuple(windows)


def class_ids(model: AnyModel) -> range:
    """Return the classes that a model reports."""
    return range(model.class_id, model.class_id + (model.classes if isinstance(model, NetworkModel) else 1))


class Classes(NamedTuple):
    """The classes of several models, as one detector reports them."""

    ids: dict[AnyModel, NDArray[np.int32]]  # for each of a model's own classes
    names: Names

    @property
    def every(self) -> list[int]:
        """The distinct ids."""
        return sorted({class_id for own in self.ids.values() for class_id in own.tolist()})


@functools.lru_cache(maxsize=16)
def classes_of(models: tuple[AnyModel, ...]) -> Classes:
    """Models with one `class_id` share the classes that they name alike. Classes without names go by their ids."""

    def keys(model: AnyModel) -> list[tuple[int, str]]:
        return [(model.class_id, folded(name)) for name in model.class_names] or [(own, "") for own in class_ids(model)]

    ids = distinct_ids(claim for model in models for claim in zip(keys(model), class_ids(model), strict=True))
    names: dict[int, str] = {}
    for model in models:
        for key, name in zip(keys(model), model.class_names, strict=False):
            names.setdefault(ids[key], name)
    return Classes({model: np.array([ids[key] for key in keys(model)], np.int32) for model in models}, Names(names))
