"""fHOG and MaskFeat's HOG on the GPU."""

from functools import partial

from numpy.testing import assert_allclose

import visionops as vo
from benchmarks.frames import frame
from benchmarks.primitives_gpu import timed
from benchmarks.report import cpu_name, gpu_name, require, setting, table
from benchmarks.variants import maskfeat_table

CASES = [(16, 1080, 1920, 8), (16, 1080, 1920, 4), (1, 1080, 1920, 8), (256, 96, 96, 4), (1, 96, 96, 4)]


def run() -> str:
    card, torch, rows = gpu_name(), require("torch"), []
    for count, *size, cell in CASES:
        image = frame(*size)
        call = partial(vo.fhog, torch.from_numpy(image).cuda().repeat(count, 1, 1, 1), cell, channel_axis=-1)
        assert_allclose(call()[-1].cpu(), vo.fhog(image, cell, channel_axis=-1), atol=1e-5, rtol=0)
        rows.append((f"{count} of {size[1]}x{size[0]} colour", cell, *timed(torch, call)))
    hardware = setting(f"{card}, with {cpu_name()}", "numba_cuda", "torch")
    return "\n\n".join([table(("`fhog`", "Cell", "ms"), rows), maskfeat_table("cuda"), hardware])
