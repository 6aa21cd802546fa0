"""The array primitives on the GPU, beside torch, CuPy and JAX, and against the card's own copy bandwidth."""

import os
from functools import partial
from typing import Any

from benchmarks import cases
from benchmarks.cases import Case, fill, minmax, pad, softmax, spread
from benchmarks.report import cpu_name, gpu_name, require, setting, table
from benchmarks.timing import Timing, interleaved, per_call, repeated

MAPS, FRAMES = (64, 64, 224, 224), (32, 1080, 1920, 3)
MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
MAIN = [
    *map(softmax, [(262144, 1000), (16777216, 10)]),
    softmax((32, 21, 512, 512), 1),
    *map(softmax, [(2048, 131072), (4, 67108864)]),
    *map(minmax, [(256, 786432), (8, 24883200), (65536, 3072)]),
    minmax(FRAMES, "uint8"),
    *(pad(MAPS, 3, mode) for mode in MODES),
    *(pad(FRAMES, 16, mode, "uint8", last=1) for mode in MODES),
    fill(MAPS),
    spread(MAPS[2:], MAPS),
    spread(MAPS, MAPS, "float16"),
]
AWKWARD = [
    *map(softmax, [(50_000_000, 2), (2_000_000, 49), (16384, 8193), (4096, 50257)]),
    *(softmax(shape, 1) for shape in [(1, 65536, 2000), (1, 30_000_000, 3), (16, 150, 256, 256)]),
    *(softmax((262144, 1000), dtype=dtype) for dtype in ("float16", "float64")),
    *map(minmax, [(30_000_000, 3), (2_000_000, 49)]),
    *(pad((2048, 512, 7, 7), 1, mode) for mode in ("constant", "reflect")),
    pad(MAPS, 3, "reflect", "float16"),
    spread((3,), FRAMES),
]


def timed(torch: Any, *calls: Any, sample_ms: float = 10) -> list[Timing]:
    def wait(result: Any) -> None:
        getattr(result, "block_until_ready", torch.cuda.synchronize)()

    return per_call(*calls, wait=wait, sample_ms=sample_ms)


def copy_bandwidth(torch: Any) -> float:
    """Return the bytes that a large copy reads and writes in a millisecond."""
    source = torch.rand(1 << 28, device="cuda")
    return 2 * source.nbytes / timed(torch, partial(torch.empty_like(source).copy_, source))[0].median


def _row(torch: Any, cupy: Any, jax: Any, bandwidth: float, case: Case) -> tuple[Any, ...]:
    x = cases.random_input(torch, case, "cuda")
    out = case.ours(x)
    if case.torch:
        expected = case.torch(torch, x.double() if case.tolerance else x)
    else:
        expected = torch.as_tensor(case.numpy(cupy, cupy.asarray(x)), device="cuda")
    cases.check(torch, case, out, expected)
    del expected
    peers = {"jax": partial(jax.jit(partial(case.numpy, jax.numpy)), jax.numpy.from_dlpack(x))}
    if case.torch:
        peers["torch"] = partial(case.torch, torch, x)
    if case.name.startswith(("pad", "const")):  # CuPy's reductions take seconds on some of these shapes
        peers["cupy"] = partial(case.numpy, cupy, cupy.asarray(x))
    ours, *others = timed(torch, partial(case.ours, x), *peers.values(), sample_ms=40)
    times = dict(zip(peers, others, strict=True))
    share = (x.nbytes + out.nbytes) / ours.median / bandwidth
    gain = min(other.median for other in others) / ours.median
    return (
        case.label(),
        *(times.get(name, "") for name in ("torch", "cupy", "jax")),
        ours,
        f"{gain:.2f}x",
        f"**{share:.0%}**",
    )


def run() -> str:
    card = gpu_name()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    torch, cupy, jax = map(require, ("torch", "cupy", "jax"))
    jax.config.update("jax_enable_x64", True)
    bandwidth = copy_bandwidth(torch)
    row = partial(_row, torch, cupy, jax, bandwidth)
    header = ("torch", "CuPy", "JAX", "visionops", "Over the fastest", "Of copy bandwidth")
    tiny = []
    for case in cases.TINY:
        x = cases.random_input(torch, case, "cuda")
        calls = (partial(case.ours, array, case.ours(array)) for array in (x, cupy.asarray(x)))
        tiny.append(
            (
                case.name,
                *interleaved(*(repeated(call, 1000, lambda _: torch.cuda.synchronize()) for call in calls), rounds=5),
            )
        )
    return "\n\n".join(
        [
            f"A device copy moves {bandwidth / 1e6:,.0f} GB/s, read plus write.",
            table(("Case, ms", *header), map(row, MAIN)),
            table(("Awkward shape, ms", *header), map(row, AWKWARD)),
            table(("Tiny call with `out=`, µs", "torch tensors", "CuPy arrays"), tiny),
            setting(f"{card}, with {cpu_name()}", "numba_cuda", "torch", "cupy", "jax"),
        ]
    )
