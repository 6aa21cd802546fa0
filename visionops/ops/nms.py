"""Non-maximum suppression."""

from typing import Any

import numpy as np

from visionops.ops.const import const
from visionops.ops.dispatch.arrays import Operand, operand
from visionops.ops.dispatch.outputs import require_same_place
from visionops.ops.dispatch.tracing import untraced
from visionops.ops.transfer import to_host
from visionops.structures.detections import NO_NAMES, Detections
from visionops.support import arguments

OVERLAP = 0.65
_NAMES = "boxes_xyxy", "scores", "class_ids"


@untraced
def nms(
    detections: Detections | tuple[Any, ...], overlap: float = OVERLAP, *, relative_to: str = "smaller"
) -> Detections:
    """Keep the best boxes, dropping each one that overlaps a better kept box of its class.

    Parameters
    ----------
    detections
        A `Detections`, or a tuple of the arrays that would make one: boxes, scores and perhaps classes. Those may be
        on a GPU, which then does the work, for up to 4 million boxes. They come in any order, and among equal scores
        the earlier box counts as better.
    overlap
        A box is dropped when the intersection exceeds this share of the area that `relative_to` names.
    relative_to
        ``"smaller"``, the smaller of the two boxes, which also removes a part found within the whole; or
        ``"union"``, for intersection over union.

    Returns
    -------
    The boxes that are left, best first.

    Examples
    --------
    >>> nms(Detections([[0, 0, 10, 10], [1, 1, 11, 11], [20, 0, 30, 10]], [1, 3, 2])).scores.tolist()
    [3.0, 2.0]
    """
    arrays = _read(detections)
    overlap = arguments.real(overlap, "overlap", 0, 1)
    arguments.choice(relative_to, "relative_to", ("smaller", "union"))
    names = detections.names if isinstance(detections, Detections) else NO_NAMES
    if not arrays[1].view.size:
        return Detections(names=names)
    kept = arrays[0].backend.nms(*(array.view for array in arrays), overlap, relative_to == "union")
    if kept is not None:
        return Detections(*map(np.ascontiguousarray, kept[1:]), names=names)
    if np.isnan(to_host(arrays[1].array)).any():
        raise ValueError("scores must not be NaN")
    raise ValueError("boxes_xyxy must be finite, with right >= left and bottom >= top; are they (x, y, w, h)?")


def _read(detections: Any) -> list[Operand]:
    """Return the boxes, the scores and the classes, in their dtypes and on one stream."""
    if isinstance(detections, Detections):
        detections = detections.boxes_xyxy, detections.scores, detections.class_ids
    if not (isinstance(detections, tuple) and len(detections) in (2, 3)):
        raise TypeError(f"detections must be a Detections, or (boxes, scores[, classes]), got {detections!r:.60}")
    boxes, *rest = given = [operand(array, name) for array, name in zip(detections, _NAMES, strict=False)]
    for array, name in zip(rest, _NAMES[1:], strict=False):
        require_same_place(boxes, array, name, "the boxes")
    if not boxes.on_gpu:
        own = Detections(*map(to_host, detections))  # which widens bfloat16
        return [operand(getattr(own, name), name) for name in _NAMES]
    shape = boxes.view.shape[:1]
    if boxes.view.shape[1:] != (4,) or any(array.view.shape != shape for array in rest):
        shapes = ", ".join(str(array.view.shape) for array in given)
        raise ValueError(f"boxes_xyxy must be shaped (N, 4), and scores and class_ids (N,), got {shapes}")
    wanted = zip((*detections, 0), ((*shape, 4), shape, shape), (np.float32, np.float32, np.int32), strict=False)
    return [
        given[index]
        if index < len(given) and (given[index].view.dtype, given[index].view.stream) == (dtype, boxes.view.stream)
        else operand(const(array, own, dtype=dtype, like=boxes.array), _NAMES[index])
        for index, (array, own, dtype) in enumerate(wanted)
    ]
