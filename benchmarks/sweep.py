"""Calls with seeded random sizes, dtypes and layouts, each beside its fastest peer. The worst ten are listed."""

import math
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.testing import assert_allclose

import visionops as vo
from benchmarks import cases
from benchmarks.frames import frame, opencv, reference_scan
from benchmarks.report import require, table
from benchmarks.timing import per_call
from visionops.cpu.runtime.threads import limited_to

SEED = int(os.environ.get("VISIONOPS_SEED", "1"))
LEAST_ITEMS, MOST_ITEMS = 100_000, 30_000_000
TARGET = 0.8


class Trial(NamedTuple):
    name: str
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]


def _size(rng: np.random.Generator, low: float, high: float) -> int:
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def _shape(rng: np.random.Generator, rank: int, least: int = 2) -> tuple[int, ...]:
    sides = least * (_size(rng, LEAST_ITEMS, MOST_ITEMS) / least**rank) ** rng.dirichlet(np.ones(rank))
    return tuple(np.ceil(sides).astype(int).tolist())


def _laid_out(rng: np.random.Generator, x: Any) -> tuple[Any, str]:
    kind = rng.choice(["contiguous", "permuted", "sliced"], p=[0.5, 0.3, 0.2])
    if kind == "permuted":
        order = rng.permutation(x.ndim).tolist()
        layout = "contiguous" if order == sorted(order) else f"axes in the order {tuple(order)}"
        return x.permute(order).contiguous().permute(np.argsort(order).tolist()), layout
    if kind == "sliced":
        return x.new_empty((*x.shape[:-1], x.shape[-1] + 3))[..., 1:-2].copy_(x), kind
    return x, kind


def _primitive(rng: np.random.Generator) -> cases.Case:
    real, number = (str(rng.choice(["float32", "float16", "float64", *more])) for more in ([], ["uint8", "int32"]))
    match rng.integers(7):
        case 0 | 1:
            shape = _shape(rng, int(rng.integers(2, 5)))
            return cases.softmax(shape, int(rng.integers(len(shape))), real)
        case 2:
            return cases.minmax(_shape(rng, int(rng.integers(2, 5))), number)
        case 3 | 4:
            mode = str(rng.choice(["constant", "edge", "reflect", "wrap"]))
            return cases.pad(_shape(rng, 4, 5), int(rng.integers(1, 5)), mode, number)
        case 5:
            shape = _shape(rng, 3)
            return cases.spread(shape[rng.integers(3) :], shape, real)
    return cases.fill(_shape(rng, 3))


def _primitives(torch: Any, rng: np.random.Generator, device: str) -> Iterator[Trial]:
    for case in (_primitive(rng) for _ in range(100)):
        x, layout = _laid_out(rng, cases.random_input(torch, case, device))
        cases.check(torch, case, case.ours(x), case.torch(torch, x.double() if case.tolerance else x))
        peers = {"torch": partial(case.torch, torch, x)}
        if device == "cpu" and case.dtype != "float16":  # NumPy is very slow at that
            peers["NumPy"] = partial(case.numpy, np, x.numpy())
        yield Trial(f"{case.label()}, {layout}", partial(case.ours, x.numpy() if device == "cpu" else x), peers)


def _picture(rng: np.random.Generator) -> np.ndarray:
    pixels, aspect = _size(rng, LEAST_ITEMS, 8e6), rng.uniform(0.5, 2)
    return frame(round(math.sqrt(pixels / aspect)), round(math.sqrt(pixels * aspect)))


def _interpolated(torch: Any, image: Any, shape: tuple[int, ...], shrinks: bool) -> Any:
    planes = image.permute(2, 0, 1)[None]
    planes = planes if planes.is_floating_point() else planes.float()
    return torch.nn.functional.interpolate(planes, shape, mode="area" if shrinks else "bilinear").to(image.dtype)


def _resizes(torch: Any, rng: np.random.Generator, device: str) -> Iterator[Trial]:
    for _ in range(30):
        channels, dtype = rng.choice([1, 3, 3, 4]), str(rng.choice(["uint8", "uint8", "uint16", "float32"]))
        image = _picture(rng).take(np.arange(channels) % 3, 2).astype(dtype)
        ratio = rng.choice([2, 3, 4, 0.5, *np.exp(rng.uniform(-0.8, 2, 4))])
        shape = tuple(int(side / ratio) for side in image.shape[:2])
        image = image[: round(shape[0] * ratio), : round(shape[1] * ratio)].copy()
        name, cv2 = f"resize {image.shape} to {shape}, {dtype}", require("cv2")
        peer = partial(cv2.resize, image, shape[::-1], interpolation=cv2.INTER_AREA if ratio > 1 else cv2.INTER_LINEAR)
        given = image if device == "cpu" else torch.from_numpy(image).cuda()
        ours = partial(vo.resize, given, shape, channel_axis=-1)
        assert_allclose(vo.to_host(ours()).squeeze().astype(np.float32), peer(), atol=1, rtol=0)
        on_gpu = {"torch": partial(_interpolated, torch, given, shape, ratio > 1)}
        yield Trial(name, ours, {"OpenCV": peer} if device == "cpu" else on_gpu)


def _suppressions(torch: Any, rng: np.random.Generator, device: str) -> Iterator[Trial]:
    for count in (_size(rng, 300, 30_000) for _ in range(6)):
        corners = rng.uniform(0, 1000, (count // 8, 2)).repeat(8, 0) + rng.normal(0, 4, (count // 8 * 8, 2))
        sizes, scores = rng.uniform(40, 60, corners.shape), rng.random(len(corners), np.float32)
        given = np.hstack([corners, corners + sizes], dtype=np.float32), scores
        if device == "cpu":
            peers = {"OpenCV": partial(require("cv2").dnn.NMSBoxes, np.hstack([corners, sizes]), scores, 0, 0.5)}
        else:
            given = tuple(torch.from_numpy(array).cuda() for array in given)
            peers = {"torchvision": lambda given=given: given[0][require("torchvision").ops.nms(*given, 0.5)].cpu()}
        ours = partial(vo.nms, given, 0.5, relative_to="union")
        assert all(abs(len(ours()) - len(peer())) <= 2 for peer in peers.values())  # theirs round otherwise
        yield Trial(f"nms of {len(scores):,} boxes", ours, peers)


def _descriptors(rng: np.random.Generator) -> Iterator[Trial]:
    cv2 = opencv()
    for _ in range(12):
        cell, cells, bins = (int(rng.choice(options)) for options in ([4, 6, 8, 16], [1, 2, 3], [6, 9, 12, 18]))
        image, block = _picture(rng)[:1200, :1200, : rng.choice([1, 3])], (cell * cells,) * 2
        image = image[: len(image) // cell * cell, : image.shape[1] // cell * cell].copy()
        spec = vo.HogSpec(cell_shape=(cell, cell), block_shape=block, block_stride=(cell, cell), bins=bins)
        peer = cv2.HOGDescriptor(image.shape[1::-1], block, (cell, cell), (cell, cell), bins, 1, -1, 0, 0.2, True)
        ours = partial(vo.hog_blocks, image, spec, channel_axis=-1)
        assert_allclose(
            ours().swapaxes(0, 1).sum(2).ravel(), peer.compute(image).reshape(-1, spec.block_length).sum(1), atol=1e-3
        )
        name = f"hog_blocks {image.shape}, {cells}x{cells} cells of {cell} pixels, {bins} bins"
        yield Trial(name, ours, {"OpenCV": partial(peer.compute, image)})
    for image in (_picture(rng)[:900, :900].copy() for _ in range(4)):
        peers = {"OpenCV": partial(reference_scan(cv2.HOGDescriptor), image)}
        yield Trial(f"the reference scan of {image.shape}", partial(reference_scan(), image), peers)


def worst(device: str) -> str:
    torch, rng, rows = require("torch"), np.random.default_rng(SEED), []
    groups = [group(torch, rng, device) for group in (_primitives, _resizes, _suppressions)]
    if device == "cpu":
        torch.set_num_threads(1)
        opencv().setNumThreads(1)
        groups.append(_descriptors(rng))
    wait = id if device == "cpu" else lambda _: torch.cuda.synchronize()
    for trial in (trial for group in groups for trial in group):
        with limited_to(1):  # the libraries' idle threads spin, and would take each other's cores
            ours, *others = per_call(
                trial.ours, *trial.peers.values(), wait=wait, sample_ms=10 if device == "cpu" else 1
            )
        theirs, peer = min(zip(others, trial.peers, strict=True))
        rows.append((theirs.median / ours.median, trial.name, ours, f"{theirs} ({peer})"))
    ratios = np.array([row[0] for row in rows])
    summary = (
        f"Of {len(rows)} calls with seed {SEED}, the median is {np.median(ratios):.1f} times as fast as its fastest "
        f"peer, and {np.count_nonzero(ratios < TARGET)} are under {TARGET} times."
    )
    listed = [(*row, f"**{ratio:.2f}x**") for ratio, *row in sorted(rows)[:10]]
    return f"{summary}\n\n{table(('The worst ten', 'visionops, ms', 'The fastest peer, ms', 'Speed-up'), listed)}"
