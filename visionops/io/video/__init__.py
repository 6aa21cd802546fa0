"""Video files, through PyAV, which only the modules of this folder import."""

from pathlib import Path
from typing import NamedTuple

from visionops.support import extras

USUAL_RATE = 25  # frames a second, where nothing states another
VIDEO_SUFFIXES = frozenset(
    f".{suffix}"
    for family in (
        "mp4 m4v mov qt 3gp 3g2 f4v mkv webm avi divx wmv asf flv ogv ogm rm rmvb mxf nut",
        "ts mts m2ts m2t mpg mpeg m2v vob dv dav h264 264 h265 265 hevc ivf mjpeg mjpg y4m",
    )
    for suffix in family.split()
)


class Clip(NamedTuple):
    """What a file's header says of its frames. Either is 0 where it says nothing."""

    frames: int
    rate: float


def is_video(path: Path) -> bool:
    """Whether a file's name marks it as a video."""
    return path.suffix.lower() in VIDEO_SUFFIXES


def require_pyav() -> None:
    """Say how to install PyAV, if it is missing."""
    extras.require("av", "video", "video")
