"""Video on the GPU."""

from benchmarks import video
from benchmarks.report import cpu_name, gpu_name, setting


def run() -> str:
    card = gpu_name()
    return f"{video.rates('cuda')}\n\n{setting(f'{card}, with {cpu_name()}', 'numba_cuda', 'cv2')}"
