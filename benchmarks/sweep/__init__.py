"""Calls with seeded random sizes, dtypes and layouts, each beside its fastest peer or its floor."""

import os

import numpy as np

from benchmarks.frames import opencv
from benchmarks.report import require, table
from benchmarks.sweep import command, floors, peers
from benchmarks.sweep.draws import Row
from visionops.cpu.runtime.threads import limited_to

SEED = int(os.environ.get("VISIONOPS_SEED", "1"))
TARGET = 0.8
LISTED = 10


def _summary(what: str, beside: str, rows: list[Row]) -> str:
    ratios = np.array([row.ratio for row in rows])
    return (
        f"Of {len(rows)} {what}, the median is {np.median(ratios):.1f} times as fast as its {beside}, and "
        f"{np.count_nonzero(ratios < TARGET)} are under {TARGET} times."
    )


def worst(device: str) -> str:
    torch = require("torch")
    if device == "cpu":
        torch.set_num_threads(1)
        opencv().setNumThreads(1)
    with limited_to(1):  # the libraries' idle threads spin, and would take each other's cores
        by_peer, by_floor = (
            [trial.timed(torch, device) for trial in group.trials(torch, np.random.default_rng(SEED), device)]
            for group in (peers, floors)
        )
        commands = list(command.rows(np.random.default_rng(SEED), device))
    summary = (
        f"The seed is {SEED}.",
        _summary("calls that have a peer", "fastest one", by_peer),
        _summary("other calls", "floor", by_floor),
        _summary("commands", "floor", commands),
    )
    listed = [(*row, f"**{ratio:.2f}x**") for ratio, *row in sorted(by_peer + by_floor + commands)[:LISTED]]
    header = "The worst ten", "visionops, ms", "The peer or floor, ms", "Speed-up"
    return "\n".join(summary) + f"\n\n{table(header, listed)}"
