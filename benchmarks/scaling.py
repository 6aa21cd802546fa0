"""Time for each unit of work, at a usual size and at ten times that."""

from functools import partial

import numpy as np

import visionops as vo
from benchmarks.frames import frame, reference_scan
from benchmarks.report import cpu_name, setting, table
from benchmarks.timing import interleaved


def run() -> str:
    usual, large = frame(1080, 1920), frame(3415, 6072)
    people, linear = (vo.Detector(vo.load_model(name)) for name in ("people", "opencv-people"))
    batches = [np.stack([frame(480, 640)] * count) for count in (8, 80)]
    crops = [np.random.default_rng(0).integers(0, 256, (count, 128, 64), np.uint8) for count in (1000, 10_000)]
    logits = [np.random.default_rng(0).random((count, 1000), np.float32) for count in (16_384, 163_840)]
    cases = {
        "`detect_people`, from 1080p": (people.detect, usual, large),
        "The reference scan, from 1080p": (reference_scan(), usual, large),
        "`opencv-people` with every window a hit, from 1080p": (linear.with_threshold(0).detect, usual, large),
        "The reference scan with every window a hit, from 1080p": (
            partial(reference_scan(), hitThreshold=-99),
            usual,
            large,
        ),
        "`hog_blocks`, from 1080p": (partial(vo.hog_blocks, channel_axis=-1), usual, large),
        "`detect_batch`, from 8 frames of 640x480": (people.detect_batch, *batches),
        "`hog`, from 1,000 crops": (partial(vo.hog, channel_axis=None), *crops),
        "`softmax`, from 16,384 rows of 1,000": (vo.softmax, *logits),
    }
    rows = []
    for name, (call, *inputs) in cases.items():
        first, second = interleaved(*(partial(call, given) for given in inputs), rounds=3)
        rows.append((name, first, second, f"{second.median / first.median / 10 - 1:+.0%}"))
    return f"{table(('Case', 'Usual, ms', 'Ten times that, ms', 'Time a unit'), rows)}\n\n{setting(cpu_name())}"
