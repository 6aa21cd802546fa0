"""Features for a batch of crops on the GPU, in both arithmetics."""

from functools import partial

import numpy as np
from numpy.testing import assert_allclose

import visionops as vo
from benchmarks.frames import frame
from benchmarks.report import cpu_name, gpu_name, require, setting, table
from benchmarks.timing import interleaved

CROPS = 4096


def run() -> str:
    card, torch, theirs = gpu_name(), require("torch"), require("skimage.feature").hog
    image, corners = frame(1080, 1920), np.random.default_rng(0).integers(0, (952, 1856), (CROPS, 2))
    crops = np.stack([image[top : top + 128, left : left + 64] for top, left in corners])
    planes = np.moveaxis(crops, -1, 1).astype(np.float32, order="C") / 255
    rows = []
    for name, batch, axis in (
        ("uint8 grey", crops[..., 1].copy(), None),
        ("float32 grey", planes[:, 1].copy(), None),
        ("uint8 colour, NHWC", crops, -1),
        ("float32 colour, NCHW", planes, -3),
    ):
        tensor, specs = torch.tensor(batch, device="cuda"), (vo.HogSpec.from_skimage(), vo.HogSpec())
        found = [vo.to_host(vo.hog(tensor, spec, channel_axis=axis)[::64]) for spec in specs]
        assert_allclose(found[0], [theirs(crop, channel_axis=axis) for crop in batch[::64]], atol=1e-6, rtol=0)
        assert_allclose(found[1], vo.hog(batch[::64], channel_axis=axis), atol=1e-5, rtol=0)

        def describe(spec: vo.HogSpec, tensor: object = tensor, axis: int | None = axis) -> None:
            vo.hog(tensor, spec, channel_axis=axis)
            torch.cuda.synchronize()

        rows.append((name, *interleaved(*(partial(describe, spec) for spec in specs), rounds=51)))
    header = (f"`vo.hog` on {CROPS:,} crops of 64x128, ms", "scikit-image's defaults", "OpenCV's defaults")
    return f"{table(header, rows)}\n\n{setting(f'{card}, with {cpu_name()}', 'numba_cuda', 'torch')}"
