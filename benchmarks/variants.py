"""What the two suites of fHOG and MaskFeat's HOG share."""

import math
from functools import partial
from typing import Any

import numpy as np

import visionops as vo
from benchmarks.frames import frame
from benchmarks.report import require, table
from benchmarks.timing import per_call


def maskfeat_in_torch(torch: Any, images: Any, cell: int = 8, bins: int = 9) -> Any:
    """The same steps, as torch's own operators."""
    channels = images.shape[1]
    taps = torch.outer(*images.new_tensor([[1, 2, 1], [1, 0, -1]])).expand(channels, 1, 3, 3)
    padded = torch.nn.functional.pad(images, [1] * 4, "reflect")
    gx, gy = (torch.nn.functional.conv2d(padded, own, groups=channels) for own in (taps, taps.transpose(2, 3)))
    slots = (torch.atan2(gx, gy) / math.pi * bins).floor().long() % bins
    votes = images.new_zeros(len(images), channels, bins, *images.shape[2:])
    votes.scatter_add_(2, slots[:, :, None], torch.hypot(gx, gy)[:, :, None])
    cells = torch.nn.functional.avg_pool2d(votes.flatten(1, 2), cell, divisor_override=1).unflatten(1, (channels, bins))
    return torch.nn.functional.normalize(cells, dim=2)


def maskfeat_table(device: str) -> str:
    torch, operators, rows = require("torch"), require("visionops.compat.torch"), []
    wait = id if device == "cpu" else lambda _: torch.cuda.synchronize()
    photo = frame(1080, 1920)
    for count, side in ((64, 224), (4, 96)):
        corners = np.random.default_rng(0).integers(0, 800, (count, 2))
        crops = np.stack([photo[top : top + side, left : left + side] for top, left in corners])
        images = torch.from_numpy(crops).permute(0, 3, 1, 2).float().contiguous().to(device)
        theirs, module = partial(maskfeat_in_torch, torch, images), operators.MaskFeatTarget()
        # torch's float32 angle puts a few gradients that lie next to an edge in the other bin.
        assert ((vo.maskfeat_hog(images) - theirs()).abs() > 1e-6).float().mean() < 1e-4
        calls = [partial(vo.maskfeat_hog, images), partial(module, images), partial(module, images.bfloat16())]
        calls.append(partial(vo.maskfeat_hog, images, window=16))
        peer, ours, *others = per_call(theirs, *calls, wait=wait, sample_ms=20)
        rows.append((tuple(images.shape), peer, ours, f"**{peer.median / ours.median:.0f}x**", *others))
    header = "torch's operators", "`maskfeat_hog`", "Speed-up", "`MaskFeatTarget`", "That, as bfloat16", "With a window"
    return table(("MaskFeat, ms", *header), rows)
