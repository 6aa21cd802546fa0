"""Each stage of a 1080p detection on the GPU, beside the time of the bytes or multiply-adds that it needs."""

import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import visionops as vo
from benchmarks.frames import frame, reference_scan
from benchmarks.report import cpu_name, gpu_name, require, setting, table
from benchmarks.timing import interleaved, repeated

ROUNDS = 21
OTHER = "Tables, copies and clearing"
STAGES = {
    "_shrink": "Much-shrunk levels",
    "_gradients": "Resample and gradient",
    "tuned_blocks": "Histograms, normalised",
    "_row_products": "Scores",
    "_margins": "Hits",
    "_find_hits": "Hits",
    "_colours": "Mean colours",
    "_convolve": "Network",
    "_rank": "Suppression",
    "_suppress": "Suppression",
}


def needs(name: str, grid: tuple[int, int], given: dict[str, Any]) -> tuple[int, int]:
    """Return the bytes that a launch moves through memory, and its multiply-adds in a matrix product."""
    match name:
        case "_shrink":
            return grid[1] * (given["image_items"] + 4 * given["image_shrunk"] * given["channels"]), 0
        case "_gradients":
            return grid[1] * (given["image_items"] + 8 * given["image_pixels"]), 0
        case "tuned_blocks":
            return grid[1] * (8 * given["image_pixels"] + 144 * given["image_pixels"] // 64), 0
        case "_row_products":
            return 0, given["count"] * given["rows"] * given["depth"]
        case "_margins":
            return 4 * given["total"] * given["rows"], 0
        case "_colours":
            return grid[1] * given["image_pixels"] * given["channels"] + 16 * given["positions"], 0
        case "_convolve":
            return 0, given["count"] * given["target"].width * 16 * (given["steps"] << given["sharing"])
    return 0, 0


def ceilings(torch: Any) -> np.ndarray:
    """Return the bytes of a large copy, and the multiply-adds of a large float32 matrix product, in a microsecond."""
    source, target = torch.rand(2, 8192, 8192, device="cuda")
    calls = partial(target.copy_, source), partial(torch.mm, source, source, out=target)
    copy, product = interleaved(
        *(repeated(call, count, lambda _: torch.cuda.synchronize()) for call, count in zip(calls, (50, 1), strict=True))
    )
    return np.array([50 * 2 * source.nbytes / copy.median, 8192**3 / product.median]) / 1e3


def stages(torch: Any, call: Callable[[], Any], rates: np.ndarray) -> dict[str, np.ndarray]:
    """Return each stage's time and floor in microseconds."""
    from visionops.cuda import scan
    from visionops.cuda.runtime.kernels import Kernel

    (whole,) = interleaved(call, rounds=201)
    scan._prepared.cache_clear()  # so that each launch is worked out again
    with mock.patch.object(Kernel, "launch", autospec=True, side_effect=Kernel.launch) as spy:
        call()
    found: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
    for kernel, _, grid, _, *args in (launch.args for launch in spy.call_args_list if launch.args[2][0]):
        name, given = kernel.function.__name__, dict(zip(kernel.function.__annotations__, args, strict=False))
        given |= {field: value for arg in args if hasattr(arg, "_asdict") for field, value in arg._asdict().items()}
        found[STAGES.get(name, OTHER)][1] += max(needs(name, grid, given) / rates)
    with (
        warnings.catch_warnings(action="ignore"),
        torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile,
    ):
        repeated(call, ROUNDS)()
    for event in profile.events():
        if event.device_type.name == "CUDA":
            stage = next((stage for name, stage in STAGES.items() if f"::{name}_" in event.name), OTHER)
            found[stage][0] += event.time_range.elapsed_us() / ROUNDS
    assert all(time for time, _ in found.values()), "the profiler missed a kernel"
    busy = sum(found.values())
    return {
        **found,
        "**The GPU's work**": busy,
        "The GPU idle, for the host": np.array([whole.median * 1e3 - busy[0], 0]),
    }


def run() -> str:
    card, torch = gpu_name(), require("torch")
    image, rates = vo.to_device(frame(1080, 1920)), ceilings(torch)
    scan, people = (stages(torch, partial(call, image), rates) for call in (reference_scan(), vo.detect_people))
    rows = [
        (name, *(f"{value:.0f}" if value else "" for own in (scan, people) for value in own.get(name, (0, 0))))
        for name in (*dict.fromkeys(STAGES.values()), OTHER, *list(people)[-2:])
    ]
    return "\n\n".join(
        [
            table(("Stage", "Reference scan, µs", "Floor", "`detect_people`, µs", "Floor"), rows),
            f"A copy moves {rates[0] / 1e3:,.0f} GB/s, and a product does {2 * rates[1] / 1e6:.0f} TFLOP/s.",
            setting(f"{card}, with {cpu_name()}", "numba_cuda", "torch"),
        ]
    )
