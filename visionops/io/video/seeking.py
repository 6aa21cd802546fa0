"""Starting late in a file, with the frame numbers and times that reading all of it gives.

FFmpeg's own seeking cannot say which frame it has come to. Counting packets can, and costs far less than decoding them.
"""

import collections
from pathlib import Path
from typing import NamedTuple

import av

from visionops.io.video.opening import open_file

# With these, every packet is one frame and has its time.
_CONTAINERS = ("matroska", "mp4")
_CODECS = ("av1", "ffv1", "h264", "hevc", "mjpeg", "prores", "vp9")
_UNKNOWN, _PROGRESSIVE = 0, 1  # of FFmpeg's field orders. Interlaced video may have a packet for each field


class Keyframe(NamedTuple):
    """Where it is in the file, and when it is shown."""

    packet: int
    pts: int


class Shortcut(NamedTuple):
    """Frames are right from `keyframe` on. Decoding starts one keyframe earlier, since some refer back past theirs."""

    first_packet: int
    keyframe: Keyframe
    frames_before: int
    first_pts: int  # of the whole file


def find_shortcut(path: Path, start: float) -> Shortcut | None:
    """Return a way to the frame at `start` seconds, or None if the file must be decoded from its beginning."""
    try:
        with open_file(path) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or not _is_countable(container.format.name, stream):
                return None
            return _counted(container, stream, start)
    except av.FFmpegError:  # decoding will say what is wrong
        return None


def _is_countable(container: str, stream: av.VideoStream) -> bool:
    codec = stream.codec_context
    is_known = any(name in container for name in _CONTAINERS) and codec.codec.canonical_name in _CODECS
    return is_known and codec.field_order in (_UNKNOWN, _PROGRESSIVE)


def _counted(container: av.container.InputContainer, stream: av.VideoStream, start: float) -> Shortcut | None:
    shown: list[int] = []
    keyframes: collections.deque[Keyframe] = collections.deque(maxlen=2)
    ticks = start / float(stream.time_base or 1)
    for index, packet in enumerate(packet for packet in container.demux(stream) if packet.size):
        if packet.pts is None or packet.is_corrupt or not (keyframes or packet.is_keyframe):
            return None
        if packet.is_keyframe:
            if shown and packet.pts - shown[0] >= ticks:
                break
            if keyframes and packet.pts <= keyframes[-1].pts:  # a new clock
                return None
            keyframes.append(Keyframe(index, packet.pts))
        if not packet.is_discard:  # an edit list hides those
            shown.append(packet.pts)
    if len(keyframes) < 2 or not keyframes[0].packet or not shown or shown[0] != min(shown):
        return None
    earlier, keyframe = keyframes
    return Shortcut(earlier.packet, keyframe, sum(pts < keyframe.pts for pts in shown), shown[0])
