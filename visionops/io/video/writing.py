"""H.264 files that browsers play."""

import os
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter
from numpy.typing import NDArray
from PIL import Image, ImageOps

from visionops.io.video import USUAL_RATE

_TICKS = 90_000  # in a second: MPEG's clock, which the usual frame rates divide
_LEAST_RATE = 0.1
_MOST_THREADS = 4
_QUICK = {"preset": "ultrafast", "qp": "23"}  # a slower preset would take longer than the detection
_COMPACT = {"preset": "veryfast", "crf": "26"}


class VideoWriter:
    """An MP4 file that grows a frame at a time. It plays once it is closed. `size` is its bytes so far."""

    def __init__(self, path: Path, shape: tuple[int, int], rate: float, compact: bool = False) -> None:
        self._shape, self._latest, self._reformatter = shape, -1, VideoReformatter()
        self._start: float | None = None
        self.size = 0
        self._container = av.open(os.path.abspath(path), "w", "mp4", container_options={"movflags": "faststart"})
        nominal = Fraction(max(rate or USUAL_RATE, _LEAST_RATE)).limit_denominator(1001)
        self._duration = max(round(_TICKS / nominal), 1)
        stream = self._stream = self._container.add_stream("libx264", nominal, dict(_COMPACT if compact else _QUICK))
        codec = stream.codec_context
        # Browsers need 4:2:0, which needs even sides.
        codec.height, codec.width = (side + side % 2 for side in shape)
        codec.pix_fmt, stream.time_base = "yuv420p", Fraction(1, _TICKS)
        codec.time_base, codec.thread_type = stream.time_base, "FRAME"
        codec.thread_count = min(-(-(os.cpu_count() or 1) // 2), _MOST_THREADS)  # the rest are for detection
        codec.colorspace, codec.color_range = Colorspace.ITU709, ColorRange.MPEG
        codec.color_primaries, codec.color_trc = ColorPrimaries.BT709, ColorTrc.BT709

    def write(self, pixels: NDArray[np.uint8], time: float) -> None:
        """Add an RGB frame, to be shown at `time` seconds; the file starts at the first. Another size is fitted in."""
        rows, columns = self._shape
        if pixels.shape[:2] != self._shape:
            pixels = np.asarray(ImageOps.pad(Image.fromarray(pixels), (columns, rows)))
        if rows % 2 or columns % 2:
            pixels = np.pad(pixels, ((0, rows % 2), (0, columns % 2), (0, 0)), "edge")
        frame = self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(pixels)),
            format="yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        self._start = time if self._start is None else self._start
        self._latest = frame.pts = max(round((time - self._start) * _TICKS), self._latest + 1)
        frame.time_base = Fraction(1, _TICKS)
        self._encode(frame)

    def close(self) -> None:
        """Finish the file."""
        with self._container:
            self._encode(None)

    def _encode(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._duration  # only the last frame's counts
            self.size += packet.size
            self._container.mux(packet)
