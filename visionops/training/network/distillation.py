"""Feature distillation: beside the boxes, the network learns to predict a larger network's features.

Boxes say nothing of the background but that it is background. A teacher's features tell a dog from a chair at every
position. The teacher's features of each picture are computed beforehand, and then cut as the picture is.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from visionops.structures.network import CELL
from visionops.training.network.lighting import on_device

CHANNELS, GRID = 64, 32  # of the features that are kept for a picture
STRIDE = 16  # of those that the network predicts
PICTURE_BYTES = 2 * CHANNELS * GRID**2
_SIDE = 448  # of what the teacher sees


class Teacher:
    """A teacher's features, reduced to their principal components over some batches of pictures."""

    def __init__(self, network: Callable[[Any], Any], batches: Iterable[Sequence[Any]]) -> None:
        self._network = network
        features = torch.cat([self._whole(pictures) for pictures in batches])
        # Each position has its own mean. A transformer's features hold the position, which no convolution can tell.
        self._mean = features.mean(0)
        rows = (features - self._mean).flatten(0, 2)
        components = torch.linalg.eigh((rows.T @ rows).double().cpu()).eigenvectors[:, -CHANNELS:].to(rows)
        self._components = functional.pad(components, (0, CHANNELS - components.shape[1]))

    def features(self, pictures: Sequence[Any]) -> Any:
        """Return (N, CHANNELS, GRID, GRID) unit vectors that span uint8 (3, rows, columns) pictures."""
        reduced = (self._whole(pictures) - self._mean) @ self._components
        return functional.normalize(reduced, dim=3).permute(0, 3, 1, 2).half()

    @torch.no_grad()
    def _whole(self, pictures: Sequence[Any]) -> Any:
        squares = torch.cat([_resized(picture[None] / 255, _SIDE) for picture in pictures])
        features = self._network(squares)
        if not (torch.is_tensor(features) and features.ndim == 4 and len(features) == len(squares)):
            raise ValueError(
                f"teacher must return a tensor shaped ({len(squares)}, channels, rows, columns), "
                f"got {getattr(features, 'shape', type(features).__name__)}"
            )
        if not features.isfinite().all():
            raise ValueError("teacher must return finite features")
        return _resized(features.to(squares), GRID).permute(0, 2, 3, 1)


def _resized(planes: Any, side: int) -> Any:
    return functional.interpolate(planes, (side, side), mode="bilinear", antialias=True)


def cut_features(
    features: Any, slots: NDArray[Any], extents: NDArray[Any], corners: NDArray[Any], size: NDArray[Any], mirrored: Any
) -> Any:
    """Return the features at the network's positions in parts of pictures, and zeros beyond a picture.

    A part of `size` starts at `corners` in a picture that is scaled to `extents`. All three are (x, y).
    """
    signs = np.column_stack([np.where(mirrored, -1, 1), np.ones(len(slots))])
    centres = corners + size / 2 - signs * (STRIDE - CELL) / 2  # a position lies in the first cell of its stride
    maps = np.dstack([(signs * size / extents)[..., None] * np.eye(2), 2 * centres / extents - 1])
    table = on_device(np.column_stack([slots, maps.reshape(-1, 6)]), features.device)
    shape = [len(slots), CHANNELS, *(size[::-1] // STRIDE).tolist()]
    places = functional.affine_grid(table[:, 1:].view(-1, 2, 3), shape, align_corners=False)
    return functional.grid_sample(features[table[:, 0].long()].float(), places, align_corners=False)


def distillation_loss(predicted: Any, wanted: Any) -> Any:
    """Return the mean cosine distance of features with their channels last. Zeros in `wanted` teach nothing."""
    lengths = predicted.norm(dim=3) * wanted.norm(dim=3)
    return 1 - ((predicted * wanted).sum(3) / lengths.clamp(min=1e-6)).mean()
