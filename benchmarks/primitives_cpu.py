"""The array primitives on the CPU, beside NumPy and torch."""

from functools import partial
from typing import Any

import numba
import numpy as np

from benchmarks import cases
from benchmarks.cases import Case, fill, minmax, pad, softmax, spread
from benchmarks.report import cpu_name, require, setting, table
from benchmarks.timing import interleaved, repeated

IMAGES, FRAMES = (64, 3, 512, 512), (32, 1080, 1920, 3)
MAIN = [
    softmax((4096, 1000)),
    softmax((524288, 10)),
    softmax((8, 21, 256, 256), 1),
    minmax(IMAGES),
    minmax(FRAMES, "uint8"),
    *(pad(IMAGES, 3, mode) for mode in ("constant", "edge", "reflect", "symmetric", "wrap")),
    *(pad(FRAMES, 16, mode, "uint8", last=1) for mode in ("constant", "reflect")),
    fill(IMAGES),
    spread(IMAGES[1:], IMAGES),
    spread(IMAGES, IMAGES, "float16"),
]
AWKWARD = [
    *map(softmax, [(2_000_000, 2), (100_000, 49), (128, 50257), (1, 8_000_000)]),
    *(softmax(shape, 1) for shape in [(1, 4096, 1000), (1, 1_000_000, 3), (100_000, 21, 2), (4, 150, 128, 128)]),
    *(softmax((4096, 1000), dtype=dtype) for dtype in ("float16", "float64")),
    *map(minmax, [(1, 50_000_000), (1_000_000, 3), (200_000, 49)]),
    *(pad((256, 512, 7, 7), 1, mode) for mode in ("constant", "reflect")),
    pad((3000, 2000), 3).laid_out("transposed", (1, 0)),
    pad((8, 64, 224, 224), 3).laid_out("channels_last", (0, 2, 3, 1)),
    pad((1, 1, 100, 100), 2000, "symmetric"),
    spread((3,), (8, 1080, 1920, 3)),
]


def _row(torch: Any, case: Case) -> tuple[Any, ...]:
    tensor = cases.random_input(torch, case, "cpu")
    x = tensor.numpy()
    out = case.ours(x)
    expected = case.numpy(np, x.astype(float) if case.tolerance else x)
    cases.check(torch, case, torch.from_numpy(out), torch.from_numpy(expected))
    del expected
    # What a plain pass over the same memory takes.
    if x.size * 16 < out.size:
        floor = partial(out.fill, 1)
    else:
        larger = max(x, out, key=lambda array: array.nbytes)
        floor = partial(np.copyto, larger.copy("K"), larger)
    calls = [partial(case.ours, x), partial(case.ours, x, out), floor, partial(case.numpy, np, x)]
    if case.torch:
        calls.append(partial(case.torch, torch, tensor))
    ours, into, plain, *peers = interleaved(*calls, rounds=7)
    gain = min(peer.median for peer in peers) / ours.median
    return case.label(), *(*peers, "")[:2], ours, f"**{gain:.1f}x**", into, plain


def run() -> str:
    torch = require("torch")
    torch.set_num_threads(numba.get_num_threads())
    header = ("NumPy", "torch", "visionops", "Over the faster", "With `out=`", "Copy or fill")
    tiny = []
    for case in cases.TINY:
        x = cases.random_input(torch, case, "cpu").numpy()
        calls = partial(case.ours, x), partial(case.ours, x, case.ours(x))
        tiny.append((case.name, *interleaved(*(repeated(call, 1000) for call in calls))))
    return "\n\n".join(
        [
            table(("Case, ms", *header), [_row(torch, case) for case in MAIN]),
            table(("Awkward shape, ms", *header), [_row(torch, case) for case in AWKWARD]),
            table(("Tiny call, µs", "New result", "With `out=`"), tiny),
            setting(f"{cpu_name()}, {numba.get_num_threads()} threads", "torch"),
        ]
    )
