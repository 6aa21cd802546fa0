"""From decoded frames to the pictures that a player shows."""

import collections
import contextlib
import itertools
import math
import operator
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple, TypeVar

import av
import numpy as np
from av.filter import Graph
from PIL import Image

from visionops.io.video.decoding import Decoder

_Filter = tuple[str, str]
_Label = TypeVar("_Label")
_SQUARE, _UNTURNED = Fraction(1), (1, 0, 0, 1)
_QUARTER_TURNS: dict[int, list[_Filter]] = {
    0: [],
    90: [("transpose", "clock")],
    180: [("hflip", ""), ("vflip", "")],
    270: [("transpose", "cclock")],
}


class _Source(NamedTuple):
    """What settles the filters. Any of it may change part-way through a file."""

    width: int
    height: int
    format: str
    pixel_aspect: Fraction
    interlaced: bool
    matrix: tuple[int, ...]  # the display matrix's a, b, c and d


def displayed(
    frames: Iterator[tuple[av.VideoFrame, _Label | None]], decoder: Decoder
) -> Iterator[tuple[av.VideoFrame, _Label]]:
    """Yield each frame that has a label deinterlaced, with square pixels and upright, as RGB, RGBA or 16-bit grey."""
    for source, run in itertools.groupby(_described(frames, decoder), operator.itemgetter(0)):
        graph = _graph(source)
        if source.interlaced:
            yield from _deinterlaced(graph, ((frame, label) for _, frame, label in run))
            continue
        for _, frame, label in run:
            if label is not None:
                graph.vpush(frame)
                yield graph.vpull(), label


def _deinterlaced(
    graph: Graph, frames: Iterator[tuple[av.VideoFrame, _Label | None]]
) -> Iterator[tuple[av.VideoFrame, _Label]]:
    """The filter reads a frame's neighbours, so it gets all of them, and answers one frame late."""
    labels: collections.deque[_Label | None] = collections.deque()
    for frame, label in itertools.chain(frames, [(None, None)]):
        graph.vpush(frame)
        labels.append(label)
        with contextlib.suppress(av.BlockingIOError, av.EOFError):
            while True:
                shown, own = graph.vpull(), labels.popleft()
                if own is not None:
                    yield shown, own


def _described(
    frames: Iterator[tuple[av.VideoFrame, _Label | None]], decoder: Decoder
) -> Iterator[tuple[_Source, av.VideoFrame, _Label | None]]:
    stated, first_aspect = decoder.stream.sample_aspect_ratio, decoder.stream.codec_context.sample_aspect_ratio
    interlaced, matrix = False, tuple[int, ...](_UNTURNED)
    for frame, label in frames:
        # The container overrules the codec, until the codec changes its mind, as between a broadcast's programmes.
        aspect = decoder.stream.codec_context.sample_aspect_ratio
        aspect = (stated if aspect == first_aspect or not first_aspect else None) or aspect
        interlaced |= frame.interlaced_frame
        if side_data := frame.side_data.get("DISPLAYMATRIX"):
            matrix = tuple(np.frombuffer(side_data, np.int32)[[0, 1, 3, 4]].tolist())
        yield _Source(frame.width, frame.height, frame.format.name, aspect or _SQUARE, interlaced, matrix), frame, label


def _graph(source: _Source) -> Graph:
    # As in a browser, one side grows and neither shrinks.
    width = round(source.width * max(source.pixel_aspect, Fraction(1)))
    height = round(source.height / min(source.pixel_aspect, Fraction(1)))
    if Image.MAX_IMAGE_PIXELS and width * height > 2 * Image.MAX_IMAGE_PIXELS:
        raise ValueError(f"its frames of {width}x{height} are past the limit of {2 * Image.MAX_IMAGE_PIXELS:,} pixels")
    filters = [("bwdif", "mode=send_frame:deint=interlaced")] * source.interlaced
    filters += [("scale", f"{width}:{height}"), ("format", _pixel_format(source)), *_turns(*source.matrix)]
    graph = Graph()
    graph.threads = 1
    first = graph.add_buffer(None, source.width, source.height, source.format, time_base=Fraction(1))
    graph.link_nodes(first, *(graph.add(name, args or None) for name, args in filters), graph.add("buffersink"))
    return graph


def _pixel_format(source: _Source) -> str:
    components = av.VideoFormat(source.format).components
    if len(components) == 1 and components[0].bits > 8:  # a thermal camera may use little of the range
        return "gray16"
    return "rgba" if source.format == "pal8" or any(component.is_alpha for component in components) else "rgb24"


def _turns(a: int, b: int, c: int, d: int) -> list[_Filter]:
    """The matrix takes (x, y) to (a x + c y, b x + d y)."""
    if a * d < b * c:
        return [("hflip", ""), *_turns(-a, -b, c, d)]
    degrees = round(math.degrees(math.atan2(b, a))) % 360
    radians = math.radians(degrees)
    return _QUARTER_TURNS.get(degrees, [("rotate", f"{radians}:ow=rotw({radians}):oh=roth({radians})")])
