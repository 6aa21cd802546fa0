"""The sweep on the GPU."""

from benchmarks import sweep
from benchmarks.report import cpu_name, gpu_name, setting


def run() -> str:
    hardware = f"{gpu_name()}, with {cpu_name()}"
    return f"{sweep.worst('cuda')}\n\n{setting(hardware, 'numba_cuda', 'torch')}"
