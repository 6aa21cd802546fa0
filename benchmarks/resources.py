"""Start-up time and peak memory, each in a process of its own."""

import os
import subprocess
import sys
import tempfile

import visionops as vo
from benchmarks.frames import PHOTO
from benchmarks.report import cpu_name, setting, table
from benchmarks.timing import interleaved, once

# The kernel's own high-water mark: ru_maxrss would count the parent's memory at the fork.
PEAK = """
import re, visionops as vo
from benchmarks.frames import frame
image = frame(4320, 7680).astype("{dtype}", copy=False)
if image.dtype.kind == "f":
    image /= 255
assert len(vo.detect_people(image, min_height={height})) > 100
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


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
            ("`visionops detect`, the first time: compiles", f"{cold / 1e3:.0f} s"),
            ("`visionops detect`, later: the whole process", f"{warm.median / 1e3:.2f} s"),
        ]
        for dtype, height in (("uint8", 86), ("uint8", 64), ("float32", 64), ("float64", 64)):
            peak = int(python("-c", PEAK.format(dtype=dtype, height=height))) * 1024
            rows.append((f"Peak memory, 7680x4320 {dtype} colour, `min_height={height}`", f"{peak / 1e9:.2f} GB"))
    return f"{table(('Case', 'Measured'), rows)}\n\n{setting(cpu_name())}"
