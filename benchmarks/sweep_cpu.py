"""The sweep on the CPU."""

from benchmarks import sweep
from benchmarks.report import cpu_name, setting


def run() -> str:
    return f"{sweep.worst('cpu')}\n\n{setting(cpu_name(), 'torch', 'cv2')}"
