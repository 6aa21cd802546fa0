"""Cameras and streams, from servers on loopback."""

import base64
import contextlib
import io
import itertools
import json
import socket
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import visionops as vo
from tests.helpers.support import detect, write_video
from visionops.io.sources import find_files

av = pytest.importorskip("av")

from visionops.io.video import opening, reading  # noqa: E402

SECRET = "hunter2"
CHUNKED = ("Transfer-Encoding", "chunked")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture(scope="module")
def pan(photo):
    return [photo[180:436, 520 - index :][:, :224] for index in range(40)]


@contextlib.contextmanager
def serving(parts, headers=(CHUNKED,), tls=None):
    """Give an address with a password, at which each request gets what `parts()` yields."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] != "Basic " + base64.b64encode(f"admin:{SECRET}".encode()).decode():
                self.send_response(401)
                self.send_header("WWW-Authenticate", 'Basic realm="camera"')
                return self.end_headers()
            self.send_response(200)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                for part in itertools.chain(parts(), [b""]):
                    self.wfile.write(b"%x\r\n%b\r\n" % (len(part), part) if CHUNKED in headers else part)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"{'https' if tls else 'http'}://admin:{SECRET}@127.0.0.1:{server.server_port}/door?token={SECRET}"
        finally:
            server.shutdown()


def motion_jpeg(frames):
    """As an IP camera sends it."""
    for pixels in frames:
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=90)
        yield b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (
            file.tell(),
            file.getvalue(),
        )


def test_a_live_stream_drops_the_frames_that_went_stale(fast_device, pan, monkeypatch):
    go, all_read, decoded = threading.Event(), threading.Event(), reading._frames

    def camera():
        yield from motion_jpeg(pan[:20])
        go.wait(60)
        yield from motion_jpeg(pan[20:])

    def watched(*args):
        yield from decoded(*args)
        all_read.set()

    monkeypatch.setattr(reading, "_frames", watched)
    with serving(camera) as address:
        results = vo.detect_files(address, keep_pixels=True, device=fast_device.name)
        first = next(results)
        go.set()
        assert all_read.wait(60)
        (last,) = results
    assert (first.frame < 20, last.frame, last.error) == (True, 39, None)
    assert np.abs(last.pixels.astype(int) - pan[39]).mean() < 4
    assert last.detections == vo.detect_people(fast_device.put(last.pixels))
    assert len(last.detections) > 1


@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
def test_a_recording_on_a_server_loses_no_frame(pan, name):
    data = write_video(name, pan, container_options={"movflags": "faststart"} if "mp4" in name else {}).read_bytes()
    expected = [(result.frame, result.time, result.detections) for result in vo.detect_files(name, every=3)]
    for headers, live in (([("Content-Length", len(data))], None), ([CHUNKED], False)):
        with serving(lambda: [data], headers) as address:
            results = list(vo.detect_files(address, every=3, live=live))
        assert [(result.frame, result.time, result.detections) for result in results] == expected


def test_an_endless_stream_ends_at_its_end_time_or_when_it_is_closed(pan):
    hung_up = threading.Semaphore(0)

    def camera():
        try:
            for part in itertools.cycle(motion_jpeg(pan[:2])):
                yield part
                time.sleep(0.005)
        finally:
            hung_up.release()

    with serving(camera) as address:
        times = [result.time for result in vo.detect_files(address, start=0.1, end=0.5)]
        assert 0.1 <= min(times) <= max(times) < 0.5
        assert hung_up.acquire(timeout=60)
        results = vo.detect_files(address)
        assert next(results).error is None
        del results
        assert hung_up.acquire(timeout=60)
    assert "visionops-reader" not in [thread.name for thread in threading.enumerate()]
    assert av.logging.get_level() is None


@pytest.mark.parametrize("kind", ["motion JPEG", "transport stream"])
def test_a_stream_that_stalls_gives_its_frames_and_then_an_error(pan, monkeypatch, kind):
    monkeypatch.setattr(opening, "PATIENCE", 0.7)
    parts, over = (
        motion_jpeg(pan) if kind == "motion JPEG" else [write_video("a.ts", pan).read_bytes()],
        threading.Event(),
    )

    def stalling():
        yield from parts
        over.wait(60)

    with serving(stalling) as address:
        *frames, last = vo.detect_files(address, live=False, min_height=10**4)
        over.set()
    assert len(frames) >= 38
    assert "nothing came for 0.7 s" in last.error


def test_a_connection_that_breaks_is_an_error(pan):
    with serving(lambda: motion_jpeg(pan[:3]), []) as address:
        *frames, last = vo.detect_files(address, live=False)
    assert (len(frames), "cut short" in last.error) == (3, True)


def test_no_output_or_error_holds_the_password(pan):
    with serving(lambda: motion_jpeg(pan[:3])) as address, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        shown = f"http://{address.partition('@')[2].partition('?')[0]}?..."
        refused = f"rtsp://admin:{SECRET}@127.0.0.1:{closed.getsockname()[1]}/main"
        inputs = [address, address.replace("admin", "guest"), refused, f"nosuch://admin:{SECRET}@127.0.0.1/"]
        runs = [detect(*inputs, "--no-live", "--format", kind) for kind in ("table", "csv", "coco")]
        runs.append(detect(*inputs, "--no-live", "-o", "out.jsonl", "--draw", "drawn"))
        results = list(vo.detect_files(map(Path, inputs), live=False))
    assert [run.exit_code for run in runs] == [1] * 4
    written = [f"{path} {path.read_bytes()}" for path in Path().rglob("*") if path.is_file()]
    assert SECRET not in "".join([*(run.output for run in runs), *written, repr(results)])
    records = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    assert [record["image"] for record in records[:4]] == [shown] * 3 + [f"{shown} (2)"]
    assert [record.get("error") for record in records] == [result.error for result in results]
    for record, cause in zip(
        records[3:], ["401 Unauthorized", "Connection refused", "Protocol not found"], strict=True
    ):
        assert cause in record["error"]
    assert len(list(vo.detect_files("drawn"))) == 3


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("rtsp://host:554/main", "rtsp://host:554/main"),
        ("RTSP://admin:p@ss/w#rd@host/main", "rtsp://host/main"),
        ("rtsp://host/user=admin_password=secret_channel=1", "rtsp://host/user=..."),
        ("srt://host:9000?passphrase=secret", "srt://host:9000?..."),
        ("http://host/video?password=sec@ret", "http://..."),
        ("/dev/video0", "/dev/video0"),
        ("dshow:video=Front camera", "dshow:video=Front camera"),
    ],
)
def test_how_an_address_is_shown(given, shown):
    (stream,) = find_files(given).files
    assert str(stream) == shown
    assert "secret" not in repr(stream)


def test_a_certificate_must_have_a_trusted_issuer(pan):
    issuer, tls = pytest.importorskip("trustme").CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    issuer.issue_cert("127.0.0.1").configure_cert(tls)
    issuer.cert_pem.write_to_path("issuer.pem")
    write_video("a.ts", pan[:3])
    with serving(lambda: [Path("a.ts").read_bytes()], tls=tls) as address:
        (refused,) = vo.detect_files(address)
        trusted = list(vo.detect_files(address, live=False, stream_options={"ca_file": "issuer.pem"}))
    assert "certificate is not trusted" in refused.error
    assert [result.frame for result in trusted] == [0, 1, 2]


def test_a_servers_playlist_cannot_name_a_local_file(pan):
    write_video("a.ts", pan[:3])
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{Path('a.ts').resolve().as_uri()}\n#EXT-X-ENDLIST\n"
    with serving(lambda: [playlist.encode()], [CHUNKED, ("Content-Type", "application/vnd.apple.mpegurl")]) as address:
        (result,) = vo.detect_files(address)
    assert "cannot open it" in result.error


def test_a_live_playlists_frames_are_spread_over_their_segment(pan, monkeypatch):
    pauses, segment = [], write_video("a.ts", pan[:10]).read_bytes()
    replies = iter([b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:1,\na.ts\n", segment])
    monkeypatch.setattr(reading, "time", SimpleNamespace(monotonic=lambda: sum(pauses), sleep=pauses.append))
    headers = [CHUNKED, ("Content-Type", "application/vnd.apple.mpegurl")]
    with serving(lambda: itertools.islice(replies, 1), headers) as address:
        *_, last = vo.detect_files(address, end=0.45, stream_options={"http_persistent": 0})
    assert (last.frame, pauses) == (4, pytest.approx([0, *[0.09] * 4]))


def test_an_input_device_between_files(photo):
    Image.fromarray(photo[:50, :50]).save("a.png")
    write_video("b.mp4", [photo[:50, :50]])
    inputs = ["a.png", "lavfi:testsrc=size=64x48:rate=10", "b.mp4"]
    results = list(vo.detect_files(inputs, end=0.3, live=False))
    assert [(str(result.path), result.frame, result.shape) for result in results] == [
        ("a.png", None, (50, 50)),
        *((inputs[1], frame, (48, 64)) for frame in range(3)),
        ("b.mp4", 0, (50, 50)),
    ]
    assert "no input device decklink" in next(vo.detect_files("decklink:0")).error


def test_stream_options_reach_ffmpeg():
    result = detect("lavfi:ignored", "--stream-option", "graph=color=size=40x30:duration=0.04", "--format", "jsonl")
    assert json.loads(result.stdout)["width"] == 40


def test_a_stream_leaves_nothing_to_resume(monkeypatch):
    def stop(*args):
        raise KeyboardInterrupt

    source = "lavfi:color=size=40x30"
    monkeypatch.setattr("visionops.cli.meter.Meter.count", stop)
    assert detect(source, "-o", "out.json").exit_code == 130
    assert ([path.name for path in Path().iterdir()], len(json.loads(Path("out.json").read_text()))) == (
        ["out.json"],
        1,
    )
    for options in (["-o", "new.json", "--resume"], ["--scheduler", "tcp://127.0.0.1:1"], ["--stream-option", "x"]):
        result = detect(source, *options)
        assert (result.exit_code, "stream" in result.stderr) == (2, True)
