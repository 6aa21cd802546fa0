"""The loss: task-aligned assignment (Feng et al., TOOD, 2021), then cross-entropy and generalised IoU.

No shape here depends on the data, so a CUDA graph can repeat it.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

from visionops.structures.network import CELL
from visionops.structures.network_model import EDGES, LONGEST_EDGE

_TOP = 10  # positions that each object takes
_BOX_WEIGHT = 3.0
_TINY = 1e-9


def decode(outputs: Sequence[Any], strides: Sequence[int]) -> tuple[Any, Any, Any]:
    """Return (N, positions, classes) margins, and each position's box and (x, y), as a `NetworkModel` has them."""
    points, reaches = [], []
    for output, stride in zip(outputs, strides, strict=True):
        down, across = (torch.arange(n, device=output.device) * stride + CELL / 2 for n in output.shape[1:3])
        points.append(torch.stack(torch.meshgrid(across, down, indexing="xy"), 2).flatten(0, 1))
        reaches.append(output[..., -EDGES:].flatten(1, 2).clamp(max=LONGEST_EDGE).exp() * stride)
    centres, reach = torch.cat(points), torch.cat(reaches, 1)
    margins = torch.cat([output[..., :-EDGES].flatten(1, 2) for output in outputs], 1)
    return margins, torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], 2), centres


def detection_loss(margins: Any, found: Any, centres: Any, regions: Any) -> Any:
    """`regions` has a row for each box: its sample, its edges, its clarity or 0 to ignore it, and its class.

    Spare rows are 0.
    """
    sample, true, clarity, kind = regions[:, 0].long(), regions[:, None, 1:5], regions[:, 5:6], regions[:, 6].long()
    with torch.no_grad():
        # A box narrower than a cell still holds a column of positions.
        middle, half = (true[..., :2] + true[..., 2:]) / 2, ((true[..., 2:] - true[..., :2]) / 2).clamp(min=CELL / 2)
        across, down = ((centres[:, axis] - middle[..., axis]).abs() <= half[..., axis] for axis in (0, 1))
        # Each edge lies apart in memory, so that the arithmetic on all pairs runs in vectors.
        shared, own, union = _areas(found.permute(2, 0, 1).contiguous()[:, sample], true.permute(2, 0, 1))
        inside, overlaps, is_object = across & down, shared / union, clarity > 0
        confidence = margins.mT.contiguous().sigmoid().sqrt()[sample, kind]
        alignment = (confidence * overlaps.square().square() + _TINY) * (inside & is_object)
        places, wanted = _assign(alignment, overlaps, sample, found.shape[:2].numel())
        wanted = wanted * clarity
        scores = _highest(places * margins.shape[2] + kind[:, None], wanted, margins.numel()).view_as(margins)
        # A box in an ignore region is neither right nor wrong, unless it repeats an object's.
        doubtful = _any_of_sample(inside & ~is_object & (shared > own / 2), sample, len(margins))
        repeats = _any_of_sample(is_object & (overlaps > 0.5), sample, len(margins))
        counted = (~doubtful | repeats)[..., None] | (scores > 0)
    taken = found.flatten(0, 1).index_select(0, places.flatten()).view(*places.shape, 4)
    classes = functional.binary_cross_entropy_with_logits(margins, scores, counted.float(), reduction="sum")
    misfit = 1 - _generalised_iou(taken.permute(2, 0, 1), true.permute(2, 0, 1))
    return (classes + _BOX_WEIGHT * (misfit * wanted).sum()) / scores.sum().clamp(min=1)


def _assign(alignment: Any, overlaps: Any, sample: Any, total: int) -> tuple[Any, Any]:
    """Return each object's best positions among all samples', and the scores that they should have."""
    best, positions = alignment.topk(_TOP, 1, sorted=False)
    places, claims = (
        sample[:, None] * alignment.shape[1] + positions,
        (overlaps.gather(1, positions) + _TINY) * (best > 0),
    )
    won = claims == _highest(places, claims, total)[places]  # a position goes to the object that it overlaps most
    best, claims = best * won, claims * won
    return places, best / best.amax(1, keepdim=True).clamp(min=_TINY) * claims.amax(1, keepdim=True)


def _highest(places: Any, values: Any, total: int) -> Any:
    return values.new_zeros(total).scatter_reduce_(0, places.flatten(), values.flatten(), "amax")


def _any_of_sample(flags: Any, sample: Any, samples: int) -> Any:
    return torch.zeros((samples, flags.shape[1]), device=flags.device).index_add_(0, sample, flags.float()) > 0


def _area(low: Any, high: Any) -> Any:
    """Here and below, the first axis is that of a box's edges."""
    width, height = (high - low).clamp(min=0)
    return width * height


def _areas(found: Any, true: Any) -> tuple[Any, Any, Any]:
    """Return the intersection, the area of `found`, and the union."""
    shared = _area(torch.maximum(found[:2], true[:2]), torch.minimum(found[2:], true[2:]))
    own = _area(found[:2], found[2:])
    return shared, own, own + _area(true[:2], true[2:]) - shared + _TINY


def _generalised_iou(found: Any, true: Any) -> Any:
    shared, _, union = _areas(found, true)
    hull = _area(torch.minimum(found[:2], true[:2]), torch.maximum(found[2:], true[2:])) + _TINY
    return shared / union - (hull - union) / hull
