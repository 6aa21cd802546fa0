"""Start-up time and peak memory, each in a process of its own."""

import os
import subprocess
import sys
import tempfile

import visionops as vo
from benchmarks.frames import PHOTO
from benchmarks.report import cpu_name, setting, table
from benchmarks.timing import interleaved, once

HUGE = """
import visionops as vo
from benchmarks.frames import frame
image = frame(4320, 7680).astype("{dtype}", copy=False)
if image.dtype.kind == "f":
    image /= 256  # not the values of bytes, which would take less
assert len(vo.detect_people(image)) > 100
"""


def peak_bytes(code: str) -> int:
    """Run `code` in a new process, and return the kernel's high-water mark. ru_maxrss would count the parent's too."""
    command = [sys.executable, "-c", f"{code}\nprint(open('/proc/self/status').read())"]
    status = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return int(status.rpartition("VmHWM:")[2].split()[0]) * 1024


def run() -> str:
    with tempfile.TemporaryDirectory() as cache:

        def python(*args: str) -> str:
            environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
            return subprocess.run(
                [sys.executable, *args], env=environment, check=True, stdout=subprocess.PIPE, text=True
            ).stdout

        def first_detection() -> None:
            lines = python("-m", "visionops", "detect", str(PHOTO)).splitlines()
            assert len(lines) > len(found)

        found = vo.detect_people(PHOTO)
        cold, (warm,) = once(first_detection), interleaved(first_detection, rounds=7)
        rows = [
            ("`visionops detect`, the first time: compiles", f"{cold / 1e3:.1f} s"),
            ("`visionops detect`, later: the whole process", f"{warm.median / 1e3:.2f} s"),
        ]
    for dtype in ("uint8", "float32", "float64"):
        peak = peak_bytes(HUGE.format(dtype=dtype))
        rows.append((f"Peak memory, 7680x4320 {dtype} colour", f"{peak / 1e9:.2f} GB"))
    return f"{table(('Case', 'Measured'), rows)}\n\n{setting(cpu_name())}"
