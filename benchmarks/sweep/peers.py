"""The calls that another library has too."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.testing import assert_allclose

import visionops as vo
from benchmarks import cases
from benchmarks.frames import opencv, reference_scan
from benchmarks.report import require
from benchmarks.sweep.draws import Trial, laid_out, random_picture, random_shape, random_size
from benchmarks.variants import maskfeat_in_torch


def _primitive(rng: np.random.Generator) -> cases.Case:
    real, number = (str(rng.choice(["float32", "float16", "float64", *more])) for more in ([], ["uint8", "int32"]))
    match rng.integers(7):
        case 0 | 1:
            shape = random_shape(rng, int(rng.integers(2, 5)))
            return cases.softmax(shape, int(rng.integers(len(shape))), real)
        case 2:
            return cases.minmax(random_shape(rng, int(rng.integers(2, 5))), number)
        case 3 | 4:
            mode = str(rng.choice(["constant", "edge", "reflect", "wrap"]))
            return cases.pad(random_shape(rng, 4, 5), int(rng.integers(1, 5)), mode, number)
        case 5:
            shape = random_shape(rng, 3)
            return cases.spread(shape[rng.integers(3) :], shape, real)
    return cases.fill(random_shape(rng, 3))


def _primitives(torch: Any, rng: np.random.Generator, device: str) -> Iterator[Trial]:
    for case in (_primitive(rng) for _ in range(100)):
        x, layout = laid_out(rng, cases.random_input(torch, case, device))
        cases.check(torch, case, case.ours(x), case.torch(torch, x.double() if case.tolerance else x))
        peers = {"torch": partial(case.torch, torch, x)}
        if device == "cpu" and case.dtype != "float16":  # NumPy is very slow at that
            peers["NumPy"] = partial(case.numpy, np, x.numpy())
        yield Trial(f"{case.label()}, {layout}", partial(case.ours, x.numpy() if device == "cpu" else x), peers)


def _interpolated(torch: Any, image: Any, shape: tuple[int, ...], shrinks: bool) -> Any:
    planes = image.permute(2, 0, 1)[None]
    planes = planes if planes.is_floating_point() else planes.float()
    return torch.nn.functional.interpolate(planes, shape, mode="area" if shrinks else "bilinear").to(image.dtype)


def _resizes(torch: Any, rng: np.random.Generator, device: str) -> Iterator[Trial]:
    for _ in range(30):
        channels, dtype = rng.choice([1, 3, 3, 4]), str(rng.choice(["uint8", "uint8", "uint16", "float32"]))
        image = random_picture(rng).take(np.arange(channels) % 3, 2).astype(dtype)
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
    for count in (random_size(rng, 300, 30_000) for _ in range(6)):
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
        image, block = random_picture(rng)[:1200, :1200, : rng.choice([1, 3])], (cell * cells,) * 2
        image = image[: len(image) // cell * cell, : image.shape[1] // cell * cell].copy()
        spec = vo.HogSpec(cell_shape=(cell, cell), block_shape=block, block_stride=(cell, cell), bins=bins)
        peer = cv2.HOGDescriptor(image.shape[1::-1], block, (cell, cell), (cell, cell), bins, 1, -1, 0, 0.2, True)
        ours = partial(vo.hog_blocks, image, spec, channel_axis=-1)
        assert_allclose(
            ours().swapaxes(0, 1).sum(2).ravel(), peer.compute(image).reshape(-1, spec.block_length).sum(1), atol=1e-3
        )
        name = f"hog_blocks {image.shape}, {cells}x{cells} cells of {cell} pixels, {bins} bins"
        yield Trial(name, ours, {"OpenCV": partial(peer.compute, image)})
    for image in (random_picture(rng)[:900, :900].copy() for _ in range(4)):
        peers = {"OpenCV": partial(reference_scan(cv2.HOGDescriptor), image)}
        yield Trial(f"the reference scan of {image.shape}", partial(reference_scan(), image), peers)


def _others(torch: Any, rng: np.random.Generator, device: str) -> Iterator[Trial]:
    for _ in range(4):
        x, layout = laid_out(rng, torch.rand(random_shape(rng, 3), device=device))
        axis = int(rng.integers(3))
        ours, peer = partial(vo.log_softmax, x, axis), partial(torch.log_softmax, x, axis)
        assert torch.allclose(ours(), torch.log_softmax(x.double(), axis).float(), atol=1e-5)
        yield Trial(f"log_softmax {tuple(x.shape)}, axis {axis}, {layout}", ours, {"torch": peer})
    for _ in range(4):
        shape = random_size(rng, 1, 16), 3, random_size(rng, 190, 400), random_size(rng, 190, 400)
        x, layout = laid_out(rng, torch.rand(shape, device=device))
        ours, peer = partial(vo.maskfeat_hog, x), partial(maskfeat_in_torch, torch, x)
        assert ((ours() - peer()).abs() > 1e-5).float().mean() < 1e-3  # its float32 angle moves a few votes
        yield Trial(f"maskfeat_hog {shape}, {layout}", ours, {"torch": peer})


def _transfers(torch: Any, rng: np.random.Generator) -> Iterator[Trial]:
    for _ in range(4):
        x, layout = laid_out(rng, torch.rand(random_shape(rng, 3)))
        there, name = x.cuda(), f"{tuple(x.shape)}, {layout}"
        up, down = partial(vo.to_device, x.numpy(), like=there), partial(vo.to_host, there)
        assert torch.equal(up().cpu(), torch.from_numpy(down()))
        yield Trial(f"to_device {name}", up, {"torch": x.cuda})
        yield Trial(f"to_host {name}", down, {"torch": there.cpu})


def trials(torch: Any, rng: np.random.Generator, device: str) -> Iterator[Trial]:
    for group in (_primitives, _resizes, _suppressions):
        yield from group(torch, rng, device)
    yield from _descriptors(rng) if device == "cpu" else _transfers(torch, rng)
    yield from _others(torch, rng, device)
