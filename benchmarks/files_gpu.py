"""Video on the GPU."""

import os
import subprocess
import sys
import tempfile

from benchmarks import video
from benchmarks.frames import PHOTO
from benchmarks.report import cpu_name, gpu_name, setting
from benchmarks.timing import once

FIRST_CALL = """
import visionops as vo
from benchmarks.frames import frame
from benchmarks.timing import once
image = vo.to_device(frame(480, 640))
print(once(lambda: vo.detect_people(image)) / 1e3)
"""


def run() -> str:
    card, rates = gpu_name(), video.rates("cuda")
    command = [sys.executable, "-m", "visionops", "detect", PHOTO, "--device", "cuda", "--quiet"]
    start_up = once(lambda: subprocess.run(command, check=True, capture_output=True)) / 1e3
    with tempfile.TemporaryDirectory() as cache:
        cold = float(
            subprocess.check_output([sys.executable, "-c", FIRST_CALL], env=os.environ | {"NUMBA_CACHE_DIR": cache})
        )
    hardware = setting(f"{card}, with {cpu_name()}", "numba_cuda", "av")
    first = f"With no cache, the first `detect_people` takes {cold:.1f} s."
    return f"{rates}\n\nThe command takes {start_up:.1f} s on one photograph. {first}\n\n{hardware}"
