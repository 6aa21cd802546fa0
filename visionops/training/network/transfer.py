"""Starting from the weights of a network that has learnt other classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from visionops.structures.classes import folded
from visionops.structures.network import COLOURS, FIRST_LAYER, Layer, Network
from visionops.structures.network_model import EDGES, NetworkModel
from visionops.training.network.architecture import architecture

# The two axes of hue, as unit vectors over red, green and blue.
_RED_BLUE, _GREEN_MAGENTA = np.array([1, 0, -1]) / np.sqrt(2), np.array([-1, 2, -1]) / np.sqrt(6)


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


def seeing_every_hue(network: Network, rng: np.random.Generator) -> Network:
    """Give the layer that reads the colours random weights for red against blue, up to the strength of its other hues.

    A network that took RGB and BGR alike has none, and is slow to grow them.
    """

    def widened(layer: Layer) -> Layer:
        green, red = (np.mean(np.square(axis @ layer.weights.mean((0, 1)))) for axis in (_GREEN_MAGENTA, _RED_BLUE))
        added = rng.normal(0, np.sqrt(max(green - red, 0)), len(layer.bias))
        return layer._replace(weights=layer.weights + _RED_BLUE[:, None] * added)

    return Network(tuple(widened(layer) if layer.source == COLOURS else layer for layer in network.layers))
