"""What the sweep draws at random, and how it times a call beside others."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.frames import frame
from benchmarks.timing import Timing, per_call

LEAST_ITEMS, MOST_ITEMS = 100_000, 30_000_000


class Row(NamedTuple):
    ratio: float  # of their time to ours
    name: str
    ours: Timing
    theirs: str


class Trial(NamedTuple):
    name: str
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]

    def timed(self, torch: Any, device: str) -> Row:
        wait, sample_ms = (id, 10) if device == "cpu" else (lambda _: torch.cuda.synchronize(), 1)
        ours, *others = per_call(self.ours, *self.peers.values(), wait=wait, sample_ms=sample_ms)
        theirs, peer = min(zip(others, self.peers, strict=True))
        return Row(theirs.median / ours.median, self.name, ours, f"{theirs} ({peer})")


def random_size(rng: np.random.Generator, low: float, high: float) -> int:
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def random_shape(rng: np.random.Generator, rank: int, least: int = 2) -> tuple[int, ...]:
    sides = least * (random_size(rng, LEAST_ITEMS, MOST_ITEMS) / least**rank) ** rng.dirichlet(np.ones(rank))
    return tuple(np.ceil(sides).astype(int).tolist())


def laid_out(rng: np.random.Generator, x: Any) -> tuple[Any, str]:
    kind = rng.choice(["contiguous", "permuted", "sliced"], p=[0.5, 0.3, 0.2])
    if kind == "permuted":
        order = rng.permutation(x.ndim).tolist()
        layout = "contiguous" if order == sorted(order) else f"axes in the order {tuple(order)}"
        return x.permute(order).contiguous().permute(np.argsort(order).tolist()), layout
    if kind == "sliced":
        return x.new_empty((*x.shape[:-1], x.shape[-1] + 3))[..., 1:-2].copy_(x), kind
    return x, kind


def random_picture(rng: np.random.Generator) -> np.ndarray:
    pixels, aspect = random_size(rng, LEAST_ITEMS, 8e6), rng.uniform(0.5, 2)
    return frame(round(math.sqrt(pixels / aspect)), round(math.sqrt(pixels * aspect)))
