"""Pictures for notebooks, through matplotlib: the ``plot`` extra.

Each function but `mistakes` draws on `ax`, or on a new figure, and returns the axes. Arrays may be on a GPU.
"""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from visionops.evaluation.results import Evaluation, Mistake
from visionops.geometry import boxes
from visionops.io.datasets import load_pixels
from visionops.io.drawing import as_rgb
from visionops.ops.transfer import to_host
from visionops.structures.detections import Detections
from visionops.structures.drawing import caption, class_colour
from visionops.structures.examples import Example
from visionops.structures.heads import require_models
from visionops.structures.model import Model
from visionops.structures.spec import HogSpec, require_spec
from visionops.support import arguments, extras
from visionops.support.arguments import Pair

__all__ = ["detections", "hog", "miss_rate", "mistakes", "precision_recall", "scores", "weights"]

_MOST_LABELS, _MOST_STROKES = 200, 1 << 20
_TRUE, _FOUND, _IGNORED = "#00e650", "#ff3cc8", "silver"
_PANEL_INCHES, _PANELS_ACROSS, _CONTEXT = 2.2, 6, 2.2


def detections(image: Any, found: Detections, *, labels: bool = True, ax: Any = None) -> Any:
    """Show an image with a box on each detection, coloured by class. With `labels`, the best 200 get name and score."""
    if not isinstance(found, Detections):
        raise TypeError(f"found must be a Detections, got {type(found).__name__}")
    ax = _show(image, ax)
    colours = [np.divide(class_colour(kind), 255) for kind in found.class_ids]
    _outline(ax, found.boxes_xyxy, colours, 1.5)
    for index in np.argsort(-found.scores)[: _MOST_LABELS * arguments.flag(labels, "labels")][::-1]:
        text = caption(found.names.get(found.class_ids[index]), found.scores[index])
        _tag(ax, found.boxes_xyxy[index, :2], text, colours[index], "bottom")
    return ax


def mistakes(result: Evaluation, *, count: int = 6, figure: Any = None) -> Any:
    """Show the worst misses and the surest false alarms, `count` of each, among the true boxes and the detections.

    Classes take turns, so that a common one does not hide the rest; ``result.classes[name]`` shows one alone.
    It draws on `figure`, or on a new one, and returns that.
    """
    if not isinstance(result, Evaluation):
        raise TypeError(f"result must be an Evaluation, got {type(result).__name__}")
    count, parts = arguments.integer(count, "count", highest=48), list(result.classes.values()) or [result]
    kinds = {
        ("Missed", _TRUE): _in_turns([part.misses for part in parts], count),
        ("False alarms", _FOUND): _in_turns([part.false_alarms for part in parts], count),
    }
    across = min(max(*map(len, kinds.values()), 3), _PANELS_ACROSS)
    rows = [max(-(-len(own) // across), 1) for own in kinds.values()]
    figure = _library("pyplot").figure(layout="constrained") if figure is None else figure
    figure.set_size_inches(across * _PANEL_INCHES, sum(rows) * (_PANEL_INCHES + 0.3) + 1)
    halves = figure.subfigures(2, height_ratios=rows)
    for half, down, ((title, colour), own) in zip(halves, rows, kinds.items(), strict=True):
        half.suptitle(title if own else f"{title}: none", x=0.005, ha="left", weight="bold")
        for index, ax in enumerate(half.subplots(down, across, squeeze=False).flat):
            _mistake(own[index], colour, ax) if index < len(own) else ax.set_axis_off()
    keys = (("Truth", _TRUE, "-"), ("Detection", _FOUND, "--"), ("Ignored", _IGNORED, ":"))
    lines = [
        _library("lines").Line2D([], [], color=colour, linestyle=style, label=name) for name, colour, style in keys
    ]
    figure.legend(handles=lines, loc="upper right", ncols=len(keys), frameon=False, borderaxespad=0)
    return figure


def hog(blocks: Any, spec: HogSpec = HogSpec(), *, image: Any = None, ax: Any = None) -> Any:
    """Draw the blocks of one image as strokes along its edges, the stronger the brighter, over `image` if given."""
    values = to_host(blocks)
    if values.ndim != 3 or values.shape[2] != require_spec(spec).block_length or not values.size:
        raise ValueError(
            f"blocks must be shaped (rows, columns, {spec.block_length}) for this spec, got {values.shape}"
        )
    return _glyphs(values, spec, image, ax, {1: "white"})


def weights(model: Model, *, ax: Any = None) -> Any:
    """Draw the edges that a model's linear stage favours in white, and those that count against it in red."""
    (model,) = require_models(model)
    ax = _glyphs(model.weights, model.spec, None, ax, {-1: "tomato", 1: "white"})
    ax.set_title(model.name, parse_math=False)
    return ax


def scores(margins: Any, model: Model, *, stride: Pair | int | None = None, image: Any = None, ax: Any = None) -> Any:
    """Show the margins from `score_windows`, each at the centre of its window, over `image` if given."""
    values, (model,) = to_host(margins), require_models(model)
    if values.ndim != 2 or not values.size:
        raise ValueError(f"margins must be one map, shaped (rows, columns), got {values.shape}")
    step = np.array(model.spec.block_stride if stride is None else arguments.pair(stride, "stride"))
    top, left = start = (model.window_shape - step) / 2
    bottom, right = start + step * values.shape
    ax = _axes(ax) if image is None else _show(image, ax)
    limits = ax.axis()
    shown = ax.imshow(values, "magma", extent=(left, right, bottom, top), alpha=None if image is None else 0.7)
    if image is not None:
        ax.axis(limits)
    ax.figure.colorbar(shown, ax=ax, label="Margin", shrink=0.8)
    return ax


def miss_rate(results: Evaluation | Mapping[str, Evaluation], *, ax: Any = None) -> Any:
    """Plot miss rate against false positives an image, for each class of one evaluation or for several by name."""
    ax, named = _axes(ax), _named(results)
    # Both axes are logarithmic, so zero is drawn at their edge.
    curves = ((np.append(0, one.false_per_image), np.append(1, 1 - one.recall)) for one in named.values())
    lines = [ax.step(false.clip(1e-4), missed.clip(0.0102), where="post")[0] for false, missed in curves]
    ax.set(xscale="log", yscale="log", xlim=(1e-3, 10), ylim=(0.01, 1.05))
    ax.set_yticks(ticks := [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1], [f"{tick:.0%}" for tick in ticks])
    ax.set(xlabel="False positives an image", ylabel="Miss rate")
    return _legend(ax, lines, [f"{one.miss_rate:.1%}  {name}" for name, one in named.items()], "Log-average")


def precision_recall(results: Evaluation | Mapping[str, Evaluation], *, ax: Any = None) -> Any:
    """Plot precision against recall, for each class of one evaluation or for several by name."""
    ax, named = _axes(ax), _named(results)
    lines = [ax.plot(one.recall, one.precision)[0] for one in named.values()]
    ax.set(xlim=(0, 1.02), ylim=(0, 1.02), xlabel="Recall", ylabel="Precision")
    return _legend(ax, lines, [f"{one.ap50:.3f}  {name}" for name, one in named.items()], "AP50")


def _library(name: str) -> Any:
    return extras.require(f"matplotlib.{name}", "plot", "plotting")


def _axes(ax: Any) -> Any:
    return _library("pyplot").subplots(layout="constrained")[1] if ax is None else ax


def _show(image: Any, ax: Any, brightness: float = 1.0) -> Any:
    """Pixels span whole coordinates, as boxes take them to."""
    pixels, ax = as_rgb(load_pixels(Example(image))), _axes(ax)
    ax.imshow(pixels * np.float32(brightness / 255), extent=(0, pixels.shape[1], pixels.shape[0], 0))
    ax.set(xticks=[], yticks=[])
    return ax


def _outline(ax: Any, edges: NDArray[Any], colours: Any, width: float, style: str = "-") -> None:
    corners = edges[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    options = {"facecolors": "none", "edgecolors": colours, "linewidths": width, "linestyles": style}
    ax.add_collection(_library("collections").PolyCollection(corners, **options), False)


def _tag(ax: Any, place: Any, text: str, colour: Any, side: str, **options: Any) -> None:
    backing = {"facecolor": colour, "edgecolor": "none", "pad": 1}
    ax.text(*place, text, size=8, va=side, bbox=backing, parse_math=False, **options)


def _in_turns(lists: list[tuple[Mistake, ...]], count: int) -> list[Mistake]:
    return [own[rank] for rank in range(count) for own in lists if rank < len(own)][:count]


def _mistake(mistake: Mistake, colour: str, ax: Any) -> None:
    """Show the square around one, in which it has a bold outline and the boxes that overlap it have their names."""
    example, found, box = mistake.example, mistake.found, np.array([mistake.box_xyxy])
    pixels = as_rgb(load_pixels(example))
    size = np.array(pixels.shape[1::-1])
    extent = np.minimum(max(_CONTEXT * boxes.sizes(box).max(), 48), size)
    low = (boxes.centres(box)[0] - extent / 2).clip(0, size - extent).astype(int)
    high = np.ceil(low + extent).astype(int)
    (left, top), (right, bottom) = low, high
    ax.imshow(pixels[top:bottom, left:right].copy(), extent=(left, right, bottom, top))
    ax.set(xticks=[], yticks=[])
    _outline(ax, example.ignore_xyxy, _IGNORED, 1, ":")
    _outline(ax, example.boxes_xyxy, _TRUE, 1)
    _outline(ax, found.boxes_xyxy, _FOUND, 1, "--")
    _outline(ax, box, colour, 2.5, "-" if colour == _TRUE else "--")
    for index in _nearest(example.boxes_xyxy, box) if example.class_names else ():
        corner = example.boxes_xyxy[index, :2].clip(low, high)
        _tag(ax, corner, caption(example.class_names[index]), _TRUE, "top", clip_on=True)
    for index in _nearest(found.boxes_xyxy, box):
        text = caption(found.names.get(found.class_ids[index]), found.scores[index])
        _tag(ax, found.boxes_xyxy[index, [0, 3]].clip(low, high), text, _FOUND, "bottom", clip_on=True)
    what = (
        caption(mistake.class_name, mistake.score)
        if mistake.score >= 0.005
        else f"{caption(mistake.class_name)} not found"
    )
    ax.set_title(f"{what.strip()}\n{caption(PurePath(example.label).name[-28:])}", size=8, parse_math=False)


def _nearest(edges: NDArray[Any], box: NDArray[Any]) -> list[int]:
    """Return up to two of `edges` that overlap a box well, the closer last."""
    overlaps = boxes.iou(edges, box)[:, 0]
    return [index for index in overlaps.argsort()[-2:] if overlaps[index] > 0.2]


def _cells(blocks: NDArray[Any], spec: HogSpec) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the (x, y) centre of each cell, and its histogram as the mean over the blocks that hold it."""
    row, column, down, across = np.indices((*blocks.shape[:2], *spec.cells)).reshape(4, -1)
    corners = np.column_stack([row, column]) * spec.block_stride + np.column_stack([down, across]) * spec.cell_shape
    places, index, counts = np.unique(corners, axis=0, return_inverse=True, return_counts=True)
    sums = np.zeros((len(places), spec.bins))
    np.add.at(sums, index.ravel(), np.nan_to_num(blocks.reshape(-1, spec.bins)))
    return (places + np.divide(spec.cell_shape, 2))[:, ::-1], sums / counts[:, None]


def _glyphs(blocks: NDArray[Any], spec: HogSpec, image: Any, ax: Any, colours: dict[int, str]) -> Any:
    centres, cells = _cells(blocks, spec)
    if cells.size > _MOST_STROKES:
        raise ValueError(
            f"these blocks would take {cells.size:,} strokes, past the limit of {_MOST_STROKES:,}; crop them"
        )
    rows, columns = spec.extent((blocks.shape[0], blocks.shape[1]))
    ax = _show(np.zeros((rows, columns), np.uint8) if image is None else image, ax, 0.45)
    # An edge runs at a right angle to its gradient.
    angles = (np.arange(spec.bins) + 0.5) * (2 * np.pi if spec.signed else np.pi) / spec.bins
    reach = np.column_stack([-np.sin(angles), np.cos(angles)]) * 0.48 * min(spec.cell_shape)
    strokes = centres[:, None, None] + reach[:, None] * [[-1], [1]]
    for sign, colour in colours.items():
        strength = (sign * cells / (np.abs(cells).max() or 1)).clip(0)
        seen = strength > 0.02
        rgba = np.tile(_library("colors").to_rgba(colour), (int(seen.sum()), 1))
        rgba[:, 3] = strength[seen] ** 1.5
        width = min(max(30 * min(spec.cell_shape) / max(rows, columns), 0.4), 2)
        ax.add_collection(_library("collections").LineCollection(strokes[seen], colors=rgba, linewidths=width), False)
    return ax


def _named(results: Any) -> Mapping[str, Evaluation]:
    named = results if isinstance(results, Mapping) else getattr(results, "classes", None) or {"": results}
    if not all(isinstance(result, Evaluation) for result in named.values()):
        raise TypeError(f"results must be an Evaluation, or several by name, got {type(results).__name__}")
    return named


def _legend(ax: Any, lines: list[Any], labels: list[str], title: str) -> Any:
    for line, label in zip(lines, labels, strict=True):
        line.set_label(label)
    for text in ax.legend(title=title, loc="lower left").get_texts():
        text.set_parse_math(False)
    ax.grid(alpha=0.3)
    return ax
