"""Opening a file, a camera or a stream with PyAV."""

import os
import ssl
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer

from visionops.io.video import log
from visionops.io.video.addresses import Stream

PATIENCE = 10  # seconds to wait for a stream to answer, and then for each packet

_NETWORK_OPTIONS = {
    "analyzeduration": "500000",  # microseconds. FFmpeg would listen for five seconds before the first frame
    "protocol_blacklist": "concat,concatf,fd,file,pipe,subfile",  # which a server's playlist could name
    "rtsp_flags": "prefer_tcp",  # UDP loses packets
    "tls_verify": "1",
}
_UNTRUSTED = "its certificate is not trusted; name its issuer's with the stream option ca_file"
PLAYLISTS = ("dash", "hls")
# Before 19, which needs Python 3.12, PyAV refuses a title that is not UTF-8 unless it is told otherwise.
_ANY_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}


def open_file(path: Path) -> InputContainer:
    """FFmpeg could take a relative path for an address, and a playlist may name addresses of its own."""
    return av.open(os.path.abspath(path), container_options={"protocol_whitelist": "file"}, **_ANY_METADATA)


def open_stream(stream: Stream) -> InputContainer:
    """Connect to a camera or a server."""
    if stream.device and not any(stream.device in names.split(",") for names in av.formats_available):
        raise ValueError(f"this machine's PyAV has no input device {stream.device}")
    # PyAV warns of unused container options, and only some protocols take each of ours.
    ours, own = {} if stream.device else _NETWORK_OPTIONS | _trusted_certificates(), dict(stream.options)
    try:
        with log.Errors() as logged:
            return av.open(
                stream.url, "r", stream.device, options=ours, container_options=own, timeout=PATIENCE, **_ANY_METADATA
            )
    except av.FFmpegError as error:
        is_untrusted = any("certificate" in text for _, text in logged)
        raise ValueError(f"cannot open it: {_UNTRUSTED if is_untrusted else stream_failure(error)}") from None


def stream_failure(error: av.FFmpegError) -> str:
    """The error's own text and FFmpeg's log may quote the address with its password, so this uses neither."""
    return f"nothing came for {PATIENCE:g} s" if isinstance(error, av.ExitError) else str(error.strerror)


def is_live(stream: Stream, container: InputContainer) -> bool:
    """A recording states its duration or its size, and will wait for its reader. A playlist's size is only its own."""
    if stream.live is not None:
        return stream.live
    return not container.duration and (not container.size or container.format.name in PLAYLISTS)


def _trusted_certificates() -> dict[str, str]:
    """The FFmpeg in PyAV's wheels looks for them where the machine that built it had them."""
    file = ssl.get_default_verify_paths().cafile
    return {"ca_file": file} if file else {}
