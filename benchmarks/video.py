"""The detect command on a whole video, beside `Detector.detect` on its decoded frames."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import visionops as vo
from benchmarks.report import Unavailable, require, table
from benchmarks.timing import interleaved
from visionops.io.datasets import mover
from visionops.io.drawing import draw_detections

VIDEO = Path(os.environ.get("VISIONOPS_VIDEO", "/usr/share/doc/opencv-doc/examples/data/vtest.avi"))


def rates(device: str) -> str:
    require("av")
    from visionops.io.video.reading import read_frames
    from visionops.io.video.writing import VideoWriter

    if not VIDEO.is_file():
        raise Unavailable("vtest.avi is absent; install Debian's opencv-doc, or set VISIONOPS_VIDEO")
    frames, detector = [frame.pixels for frame in read_frames(VIDEO)], vo.Detector(vo.load_model("people"))
    placed = list(map(mover(device), frames))
    expected = [detector.detect(frame) for frame in placed]
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "people.jsonl")
        command = [sys.executable, "-m", "visionops", "detect", VIDEO, "--device", device, "--output", output]

        def encode() -> None:
            writer = VideoWriter(Path(folder, "alone.mp4"), frames[0].shape[:2], 10)
            for number, (pixels, found) in enumerate(zip(frames, expected, strict=True)):
                writer.write(draw_detections(pixels, found), number / 10)
            writer.close()

        cases = {
            "`detect` on decoded frames": lambda: [detector.detect(frame) for frame in placed],
            "**The command, to an annotated video and JSON Lines, with its start-up**": lambda: subprocess.run(
                [*command, "--draw", folder, "--overwrite", "--quiet"], check=True
            ),
            "`detect_stream` on decoded frames, from the host": lambda: list(
                detector.detect_stream(frames, device=device)
            ),
            "`detect_files`": lambda: list(vo.detect_files(VIDEO, detector, device=device)),
            "Decoding alone": lambda: sum(1 for _ in read_frames(VIDEO)),
            "Drawing and encoding alone": encode,
        }
        timings = interleaved(*cases.values(), rounds=1 if device == "cpu" else 3)
        for line, found in zip(output.read_text().splitlines(), expected, strict=True):
            given = np.reshape([one["box_xyxy"] for one in json.loads(line)["detections"]], (-1, 4))
            np.testing.assert_allclose(given, found.boxes_xyxy, atol=0.006)
        assert sum(1 for _ in read_frames(Path(folder, f"{VIDEO.stem}.mp4"))) == len(frames)
    rows = [
        (name, f"{len(frames) * 1e3 / timing.median:,.1f}", f"{timings[0].median / timing.median:.0%}")
        for name, timing in zip(cases, timings, strict=True)
    ]
    return table((f"{len(frames)} frames", "Frames a second", "Of the first row"), rows)
