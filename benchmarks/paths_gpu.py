"""The GPU beside its usual case: other dtypes and layouts, lists of pictures, other HOG geometries, and resizing."""

from functools import partial
from typing import Any

import numpy as np
from numpy.testing import assert_allclose

import visionops as vo
from benchmarks.frames import SIZES, frame, reference_scan
from benchmarks.primitives_gpu import copy_bandwidth, timed
from benchmarks.report import cpu_name, gpu_name, require, setting, table
from benchmarks.timing import interleaved

FRAMES, PICTURES = 16, 200
SPECS = {
    "The default": vo.HogSpec(),
    "18 signed bins": vo.HogSpec(bins=18, signed=True),
    "12 bins": vo.HogSpec(bins=12),
    "4-pixel cells": vo.HogSpec(cell_shape=4, block_shape=8, block_stride=4),
    "16-pixel cells": vo.HogSpec(cell_shape=16, block_shape=32, block_stride=16),
    "3x3 cells a block": vo.HogSpec(block_shape=24),
    "scikit-image's": vo.HogSpec.from_skimage(),
}


def _inputs(torch: Any) -> str:
    rows = []
    for name, size in SIZES.items():
        image = torch.from_numpy(frame(*size)).cuda()
        planes = image.permute(2, 0, 1).contiguous()
        others = planes, image / 255, planes / 255, (image / 255).half(), torch.cat([image, image[..., :1]], 2)
        others += (torch.from_numpy(frame(*size).astype(np.uint16) * 16).cuda(), image.double() / 255)
        assert all(abs(len(vo.detect_people(own)) - len(vo.detect_people(image))) <= 2 for own in others)
        usual, *rest = interleaved(*(partial(vo.detect_people, own) for own in (image, *others)), rounds=101)
        rows.append((name, usual, *(f"{own.median / usual.median - 1:+.0%}" for own in rest)))
    names = "Channels first", "float32", "float32, channels first", "float16", "RGBA", "12 bits in uint16", "float64"
    return table(("`detect_people`", "uint8, ms", *names), rows)


def _lists(torch: Any) -> str:
    rng, whole = np.random.default_rng(0), torch.from_numpy(frame(700, 700)).cuda()

    def mixed() -> list[Any]:
        return [whole[:rows, :columns].contiguous() for rows, columns in rng.integers(340, 680, (PICTURES, 2))]

    array, unseen, rows = whole[None, :520, :500].repeat(PICTURES, 1, 1, 1), [mixed() for _ in range(4)], []
    for name in ("people", "people-inria"):
        detect, coming = vo.Detector(vo.load_model(name)).detect_batch, iter(unseen)
        assert detect(some := mixed()[:9]) == [detect(own[None])[0] for own in some]
        calls = partial(detect, array), partial(detect, list(array)), lambda: detect(next(coming))  # noqa: B023
        stacked, *others = (own.median / PICTURES for own in interleaved(*calls, rounds=3))
        rows.append((f"`{name}`", f"{stacked:.3f}", *(f"{own:.3f} (**{own / stacked:.1f}x**)" for own in others)))
    header = "`detect_batch`, ms a picture", "One array", "A list of one size", "A list of never-seen sizes"
    return table(header, rows)


def _geometries(torch: Any, frames: Any) -> str:
    rows, usual = [], None
    for name, spec in SPECS.items():
        call = partial(vo.hog_blocks, frames, spec, channel_axis=-1)
        assert_allclose((blocks := call())[-1].cpu(), vo.hog_blocks(frames[-1].cpu(), spec, channel_axis=-1), atol=1e-5)
        time = timed(torch, call)[0].median / FRAMES
        usual = usual or (time, blocks.numel())
        rows.append(
            (name, f"{time:.3f}", f"{time / usual[0]:.1f}x", f"{time / usual[0] * usual[1] / blocks.numel():.1f}x")
        )
    return table(("`hog_blocks` of 1080p", "ms a frame", "Of the default's time", "The same, for each value"), rows)


def _moves(torch: Any, frames: Any) -> str:
    bandwidth, rows = copy_bandwidth(torch), []
    for images in (frames, frames[:4].float()):
        for shape in ((360, 640), (540, 960), (224, 224), (700, 1244), (1440, 2560)):
            call = partial(vo.resize, images, shape, channel_axis=-1)
            assert_allclose(call()[-1].cpu(), vo.resize(images[-1].cpu(), shape, channel_axis=-1), atol=1e-3)
            (time,) = timed(torch, call)
            name = f"`resize`, {len(images)} {str(images.dtype)[6:]} frames of 1080p to {shape[1]}x{shape[0]}"
            rows.append((name, time, f"{(images.nbytes + call().nbytes) / time.median / bandwidth:.0%}", ""))
    maps = torch.rand(32, 64, 224, 224, device="cuda").contiguous(memory_format=torch.channels_last)
    calls = partial(vo.pad, maps, {2: 3, 3: 3}), partial(torch.nn.functional.pad, maps, [3] * 4)
    assert torch.equal(*(call() for call in calls))
    ours, theirs = timed(torch, *calls)
    share = (maps.nbytes + calls[0]().nbytes) / ours.median / bandwidth
    rows.append((f"`pad`, channels_last {tuple(maps.shape)} by 3", ours, f"{share:.0%}", theirs))
    (fine,) = interleaved(partial(reference_scan(), frames[0], winStride=(4, 4), padding=(8, 8)), rounds=21)
    rows.append(("The reference scan of 1080p, at stride 4 and padding 8", fine, "", ""))
    return table(("Call", "ms", "Of copy bandwidth", "torch, ms"), rows)


def run() -> str:
    card, torch = gpu_name(), require("torch")
    frames = torch.from_numpy(frame(1080, 1920)).cuda().repeat(FRAMES, 1, 1, 1)
    tables = _inputs(torch), _lists(torch), _geometries(torch, frames), _moves(torch, frames)
    return "\n\n".join([*tables, setting(f"{card}, with {cpu_name()}", "numba_cuda", "torch")])
