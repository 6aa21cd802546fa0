"""``visionops train`` with its defaults on INRIA Person, and the linear model that it gives."""

import tempfile
import time
from pathlib import Path

import numpy as np

import visionops as vo
from benchmarks.accuracy import HEADER, figures, inria
from benchmarks.frames import frame, opencv
from benchmarks.report import cpu_name, require, setting, table
from benchmarks.resources import peak_bytes


def run() -> str:
    cv2, _ = opencv(), require("sklearn")
    with tempfile.TemporaryDirectory() as folder:
        file, start = str(Path(folder, "linear.xml")), time.perf_counter()
        command = ["train", str(inria("train")), "--output", file, "--quiet"]
        peak = peak_bytes(f"from visionops.cli import app; app({command!r}, standalone_mode=False)")
        seconds = time.perf_counter() - start
        model, peer = vo.load_model(file), cv2.HOGDescriptor(file)
    image = frame(480, 640)
    theirs = peer.detect(image, hitThreshold=-1e9, winStride=(8, 8))[1].ravel()
    gap = np.abs(vo.score_windows(vo.hog_blocks(image, channel_axis=-1), model).ravel() - theirs).max()
    result = vo.evaluate(model, inria("test"), min_height=86, progress=False)
    row = (f"{seconds:.0f} s", f"{peak / 1e9:.2f} GB", *figures(result), f"{gap:.0e}")
    header = ("Time", "Peak memory", *HEADER, "Largest gap to OpenCV's window scores")
    return f"{table(header, [row])}\n\n{setting(cpu_name(), 'sklearn', 'cv2')}"
