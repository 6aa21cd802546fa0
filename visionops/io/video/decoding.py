"""Every frame that a video's decoder can give, and the damage that it and the container report."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import av.format
from av.container import Flags

from visionops.io.video import Clip, log, opening
from visionops.io.video.addresses import Source, Stream
from visionops.io.video.seeking import find_shortcut

# These decoders tell of damage only in the log. Others mark the frame, and log errors for sound files too.
_ONLY_LOGGING = ("ffv1", "hevc", "mjpeg")
_ABOUT_METADATA = re.compile("APP|EXIF|SEI")
_GENERATE_TIMES: Any = Flags.gen_pts.value
_NO_TIMES: Any = av.format.Flags.no_timestamps.value
_THREADED, _MOST_THREADS = ("h264", "hevc"), 8  # the slow decoders, both of which log all that goes wrong
_UNTHREADED_STREAM = 1920 * 1088  # pixels that one thread keeps up with. Each further thread delays a stream by a frame
_MOST_FAILED_READS = 100  # in a row, after which the container is taken to have ended


class Decoder:
    """An open file, camera or stream, whose frames may begin anywhere up to `start` seconds.

    After `frames` has ended, `damage` is the first report of any, or None.
    """

    def __init__(self, source: Source, start: float = 0.0) -> None:
        self._source, self._is_stream = source, isinstance(source, Stream)
        self.damage: str | None = None
        with contextlib.ExitStack() as stack:
            stack.enter_context(log.listening())
            self._shortcut = shortcut = find_shortcut(source, start) if start and isinstance(source, Path) else None
            self._open()
            stack.callback(self._close)
            self.is_live = isinstance(source, Stream) and opening.is_live(source, self._container)
            self.close = stack.pop_all().close
        self.frames_skipped = shortcut.frames_before if shortcut else 0
        self.first_pts = shortcut.first_pts if shortcut else None

    def _open(self) -> None:
        source = self._source
        try:
            with log.Errors() as errors:
                container = opening.open_stream(source) if isinstance(source, Stream) else opening.open_file(source)
        except av.FFmpegError as error:
            if isinstance(error, OSError):
                raise
            raise ValueError(f"cannot read it as a video: {_cause(error, errors)}") from error
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or not stream.codec_context:
            container.close()
            raise ValueError("it holds no video that FFmpeg can decode")
        self._container, self.stream = container, stream
        # Opening reads the first seconds. MP4 logs harmless oddities of its header here, and its damage later.
        if "mp4" not in self._container.format.name:
            self._report_own(errors)
        if self._container.format.name == "avi" and isinstance(source, Path) and _riff_is_cut(source):
            self._report("the file is shorter than its header says")
        self._container.flags &= ~_GENERATE_TIMES  # it guesses the order of an AVI file's frames wrongly
        stream.codec_context.thread_count = 1

    def _close(self) -> None:
        self.stream.codec_context.flush_buffers()  # waits for its threads, which may need the GIL to log
        self._container.close()

    @property
    def clip(self) -> Clip:
        """What the header says."""
        stream, rate = self.stream, float(self.stream.guessed_rate or 0)
        if stream.frames and self._container.format.name != "avi":  # AVI counts ticks of its clock
            return Clip(stream.frames, rate)
        if stream.duration and stream.time_base:
            return Clip(round(stream.duration * stream.time_base * rate), rate)
        return Clip(round((self._container.duration or 0) / av.time_base * rate), rate)

    @property
    def is_timed_on_arrival(self) -> bool:
        """A live stream of bare pictures carries no times, and FFmpeg would make them up at 25 a second."""
        return self.is_live and bool(self._container.format.flags & _NO_TIMES)

    @property
    def comes_in_segments(self) -> bool:
        """Whether seconds of frames arrive at once."""
        return self._container.format.name in opening.PLAYLISTS

    def frames(self) -> Iterator[av.VideoFrame]:
        """Yield the frames in the order of display, from number `frames_skipped` on."""
        frames = self._stream_frames() if self._is_stream else self._file_frames()
        if shortcut := self._shortcut:
            return itertools.dropwhile(lambda frame: (frame.pts or 0) < shortcut.keyframe.pts, frames)
        return frames

    def _file_frames(self) -> Iterator[av.VideoFrame]:
        """On several threads, damaged frames often go unmarked, and an error near the end drops the frames behind it.

        So they serve only until the first sign of trouble, when one thread starts again.
        """
        codec, done = self.stream.codec_context, 0
        if codec.name in _THREADED:
            self._use_threads()
            errors = log.error_count()
            for frames in self._frames_by_packet():
                if self.damage or log.error_count() != errors:
                    break
                done += len(frames)
                yield from frames
            else:
                return
            codec.flush_buffers()
            first, self.damage = self._container, None
            self._open()
            first.close()
        yield from itertools.islice(itertools.chain.from_iterable(self._frames_by_packet()), done, None)

    def _stream_frames(self) -> Iterator[av.VideoFrame]:
        codec = self.stream.codec_context
        if codec.name in _THREADED and codec.width * codec.height > _UNTHREADED_STREAM:
            self._use_threads()
        for frames in self._frames_by_packet():
            log.forget_others()
            yield from frames

    def _use_threads(self) -> None:
        codec = self.stream.codec_context
        codec.thread_type, codec.thread_count = "FRAME", min(os.cpu_count() or 1, _MOST_THREADS)

    def _frames_by_packet(self) -> Iterator[list[av.VideoFrame]]:
        first, trusted = (self._shortcut.first_packet, self._shortcut.keyframe.packet) if self._shortcut else (0, 0)
        begun = False
        for index, packet in itertools.islice(enumerate(self._packets()), first, None):
            begun = begun or (packet.is_keyframe and index >= trusted)
            frames, damage = self._decode(packet)
            if damage and begun:  # a recording of a broadcast starts between keyframes, which is no damage
                self._report(damage)
            yield frames

    def _packets(self) -> Iterator[av.Packet]:
        """Yield the video's packets, and then an empty one that drains the decoder."""
        failures, packets = 0, self._container.demux()  # of all streams: the file may break off within its sound
        index = self.stream.index
        while failures < _MOST_FAILED_READS:
            try:
                with log.Errors() as errors:
                    packet = next(packets, None)
            except av.FFmpegError as error:
                if self._is_stream and not isinstance(error, av.InvalidDataError):  # the connection is gone
                    self.damage = opening.stream_failure(error)
                    break
                self._report(opening.stream_failure(error) if self._is_stream else _cause(error, errors))
                failures, packets = failures + 1, self._container.demux()
                continue
            if errors:
                self._report_own(errors)
            if packet is None:
                break
            failures = 0
            if packet.is_corrupt:
                self._report("a packet is incomplete or corrupt")
            if packet.size and packet.stream_index == index:
                yield packet
        yield av.Packet()

    def _decode(self, packet: av.Packet) -> tuple[list[av.VideoFrame], str | None]:
        codec = self.stream.codec_context
        try:
            with log.Errors() as errors:
                frames = codec.decode(packet)
        except av.FFmpegError as error:
            return [], f"a frame cannot be decoded: {_cause(error, errors)}"
        for frame in frames:
            if frame.is_corrupt:
                return frames, "a frame is corrupt"
        if errors and codec.name in _ONLY_LOGGING:
            return frames, next((text for _, text in errors if not _ABOUT_METADATA.search(text)), None)
        return frames, None

    def _report_own(self, errors: list[tuple[str, str]]) -> None:
        """Note those that the container logged. A stream's may quote its address, so their text is left out."""
        for source, text in errors:
            if source == self._container.format.name:
                self._report("some of its data is missing or invalid" if self._is_stream else text)

    def _report(self, cause: str | None) -> None:
        self.damage = self.damage or cause


def _riff_is_cut(path: Path) -> bool:
    """FFmpeg says nothing of a cut between two chunks. A file that was written to a pipe states no size."""
    with path.open("rb") as file:
        stated = int.from_bytes(file.read(8)[4:], "little")
    return path.stat().st_size < stated < 2**32 - 1


def _cause(error: av.FFmpegError, logged: list[tuple[str, str]]) -> str:
    """The error's own `log` is the latest line of any thread, which may quote another source's address."""
    return logged[-1][1] if logged else str(error.strerror)
