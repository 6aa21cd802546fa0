"""A video's frames as arrays, with their times."""

import contextlib
import math
import time
from collections.abc import Generator, Iterator
from fractions import Fraction
from typing import Any

import av
from numpy.typing import NDArray

from visionops.io import prefetch
from visionops.io.images import Frame
from visionops.io.pictures import on_white
from visionops.io.selection import EVERYTHING, Selection
from visionops.io.video import USUAL_RATE
from visionops.io.video.addresses import Source, Stream
from visionops.io.video.decoding import Decoder
from visionops.io.video.display import displayed

_PACE, _LONGEST_PAUSE = 0.9, 1.0  # a little quicker than real time, so that a delay shrinks; and in seconds
_MICROSECONDS = 1_000_000
_LEAST_STEP, _RESTART = 1_000, 1_000_000  # a time that goes back by more than the second is a new clock's


def read_frames(source: Source, first: int = 0, selection: Selection = EVERYTHING) -> Generator[Frame, None, None]:
    """Yield the selected frames from number `first` on, as a player shows them. Damage raises after the last.

    A stream is read on another thread. If it is live, each frame that is yielded is the newest.
    """
    decoder = Decoder(source, selection.start)
    frames = _frames(decoder, first, selection)
    if decoder.is_live:
        frames = prefetch.newest(_paced(frames) if decoder.comes_in_segments else frames)
    elif isinstance(source, Stream):
        frames = prefetch.read_ahead(frames)
    yield from frames


def _frames(decoder: Decoder, first: int, selection: Selection) -> Generator[Frame, None, None]:
    count, seconds, any_chosen = decoder.frames_skipped, 0.0, False

    def labelled() -> Iterator[tuple[av.VideoFrame, tuple[int, float] | None]]:
        nonlocal count, seconds, any_chosen
        is_chosen = selection.chooser()
        for frame, microseconds in _timed(decoder):
            seconds = microseconds / _MICROSECONDS
            any_chosen |= (chosen := is_chosen(seconds))
            yield frame, (count, seconds) if chosen and count >= first else None
            count += 1
            if seconds >= selection.end:  # only now, since deinterlacing the last frame needs the one after it
                return

    with contextlib.closing(decoder):
        clip = decoder.clip
        for frame, (number, shown_at) in displayed(labelled(), decoder):
            yield Frame(number, shown_at, _pixels(frame), clip)
    if not count:
        raise ValueError("none of its frames can be decoded" + (f": {decoder.damage}" if decoder.damage else ""))
    if decoder.damage:
        raise ValueError(f"the video is damaged or cut short, and {count:,} frames could be read: {decoder.damage}")
    if not any_chosen:
        raise selection.no_frames(seconds)


def _paced(frames: Generator[Frame, None, None]) -> Generator[Frame, None, None]:
    """Spread a segment's frames over its duration, as a player does, or all but its last would count as stale."""
    due, before = -math.inf, 0.0
    with contextlib.closing(frames):
        for frame in frames:
            now, shown_at = time.monotonic(), frame.time or 0.0
            due, before = max(now, due + min(_PACE * (shown_at - before), _LONGEST_PAUSE)), shown_at
            time.sleep(due - now)
            yield frame


def _pixels(frame: av.VideoFrame) -> NDArray[Any]:
    pixels = frame.to_ndarray()
    return on_white(pixels[..., :3], pixels[..., 3]) if pixels.shape[2:] == (4,) else pixels


def _timed(decoder: Decoder) -> Iterator[tuple[av.VideoFrame, int]]:
    """Give each frame rising microseconds from the first, as its `pts` too. One with none comes at the usual rate."""
    stream, on_arrival = decoder.stream, decoder.is_timed_on_arrival
    step = round(_MICROSECONDS / (stream.guessed_rate or USUAL_RATE))
    # In whole numbers, since a Fraction's product would cost a tenth of decoding a small frame.
    numerator, denominator = ((stream.time_base or Fraction(0)) * _MICROSECONDS).as_integer_ratio()

    def microseconds(ticks: int | None) -> int | None:
        return None if ticks is None else (2 * ticks * numerator + denominator) // (2 * denominator)

    latest, origin = -step, microseconds(decoder.first_pts)
    for frame in decoder.frames():
        stated = time.monotonic_ns() // 1000 if on_arrival else microseconds(frame.best_effort_timestamp)
        if stated is None:
            latest += step
        else:
            if origin is None or stated - origin < latest - _RESTART:
                origin = stated - (latest + step)
            latest = stated - origin if stated - origin > latest else latest + _LEAST_STEP
        frame.pts = latest
        yield frame, latest
