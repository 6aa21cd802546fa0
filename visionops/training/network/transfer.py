"""Starting from the weights of a network that has learnt other classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from visionops.structures.classes import folded
from visionops.structures.network import FIRST_LAYER, Layer, Network
from visionops.structures.network_model import EDGES, NetworkModel
from visionops.training.network.architecture import architecture


def require_start(model: Any) -> NetworkModel:
    """Refuse a model whose layers are not those that training fits."""
    if not isinstance(model, NetworkModel):
        raise ValueError(f"start_from must be a network, such as people, but {model.name} is a linear window")
    ours = [
        (
            own.channels,
            own.kernel,
            own.stride,
            own.padding,
            own.source,
            own.skip,
            own.enlarge,
            own.relu and not own.bias,
        )
        for own in architecture(model.classes)
    ]
    if ours != [(len(layer.bias), layer.weights.shape[:2], *layer[2:]) for layer in model.network.layers]:
        raise ValueError(f"start_from must be a network that visionops trained, but {model.name} has other layers")
    return model


def with_classes(model: NetworkModel, classes: Sequence[str], blank: Network) -> Network:
    """Return the model's network with outputs for `classes`. Those that it does not know get the scores of `blank`."""
    known = {folded(name): index for index, name in enumerate(model.class_names)}
    shared = {index: known[folded(name)] for index, name in enumerate(classes) if folded(name) in known}
    ours, theirs = ([*channels, *range(-EDGES, 0)] for channels in (shared.keys(), shared.values()))

    def merged(new: Layer, old: Layer) -> Layer:
        weights, bias = np.array(new.weights), np.array(new.bias)
        weights[..., ours], bias[ours] = old.weights[..., theirs], old.bias[theirs]
        return old._replace(weights=weights, bias=bias)

    pairs = enumerate(zip(blank.layers, model.network.layers, strict=True), FIRST_LAYER)
    return Network(tuple(merged(new, old) if tensor in blank.outputs else old for tensor, (new, old) in pairs))
