"""Each stage of the reference scan on one thread, beside the time of the instructions that it cannot do without."""

from functools import partial

import numba
import numpy as np

import visionops as vo
from benchmarks.frames import frame, reference_scan
from benchmarks.instructions import DIVIDE, FMA, INSTRUCTIONS, LOAD, ROOT, STORE, aligned_ones, instruction_timer
from benchmarks.report import cpu_name, setting, table
from benchmarks.timing import interleaved
from visionops.cpu import sampling
from visionops.cpu.hog import fixed_point, gradient, histogram
from visionops.cpu.hog.ring import fill_row
from visionops.cpu.runtime.access import after, viewed
from visionops.cpu.runtime.simd import LANES, WIDE
from visionops.cpu.runtime.threads import limited_to
from visionops.geometry.scan_plan import Sampling
from visionops.scalar import borders, resampling

COLUMNS, ROWS = 1024, 1024
LEVEL = (764, 1358)  # of a 1080p pyramid, half of whose pixels lie on larger levels
RESAMPLE, GRADIENT, VOTES, DOWN, ACROSS = range(5)


@numba.njit(_nrt=False, error_model="numpy")
def _stages(last, pixels, rule, geometry, weights, floats, integers):
    """Run the stages up to `last` as the kernel does, on every row of a tile."""
    line, tap_weights, ring, gradients = floats[0], floats[1], after(floats[2], 15), floats[3]
    votes, sums, spread, cells = floats[4], floats[5], floats[6], floats[7]
    width, slots, fours = COLUMNS + WIDE, viewed(integers[1], np.uint16), viewed(integers[1], np.int64)
    columns = sampling.plan_columns(integers[0], tap_weights, -1, width, 1920, LEVEL[1], 3, rule)
    fixed_point.pair_weights(columns)
    for y in range(ROWS):
        run, at = sampling.taps(y % LEVEL[0], 1080, LEVEL[0], rule.resampling), y % 8 * COLUMNS
        fill_row(pixels, 0, 1920 * 3, run, 2, columns, 3, True, True, line, after(ring, y % 3 * 3 * width))
        if last >= GRADIENT:
            gradient.strongest_gradients(ring, y + 1, width, 3, COLUMNS, COLUMNS, gradients, False)
        if last >= VOTES:
            gradient.split_votes(gradients, COLUMNS, geometry, after(votes, 2 * at), after(slots, at))
        for left in range(0, COLUMNS if last >= DOWN and y % 8 == 7 else 0, 64):
            histogram.vote_down(votes, fours, COLUMNS, 8, left, LANES, weights.down, geometry.column_pitch, sums)
            for cell in range(2 if last >= ACROSS else 0):
                histogram.spread_across(sums, geometry, weights, cell, LANES, spread)
                histogram.add_to_cells(spread, geometry, (72 * cell, 72 * cell + 144, 288, 432), cells)
            if last >= ACROSS:
                histogram.normalise(cells, 0, geometry)
                histogram.write_blocks(cells, 0, 36, LANES, cells, 1024)


def run() -> str:
    image, model, scan = frame(1080, 1920), vo.load_model("opencv-people"), reference_scan()
    args = (image.ravel(), Sampling(resampling.OPENCV_LINEAR, borders.REFLECT), *histogram.block_geometry(model.spec))
    room = aligned_ones(8, 17 * 1024 + 144), np.zeros((2, 8 * 1024), np.int32)
    level = vo.resize(image, LEVEL, channel_axis=-1)
    blocks = vo.hog_blocks(level, channel_axis=-1)
    windows, calls = vo.score_windows(blocks, model).size, [partial(_stages, last, *args, *room) for last in range(5)]
    calls += [partial(vo.score_windows, blocks, model), partial(scan, image), *map(instruction_timer, range(5))]
    with limited_to(1):
        times = np.array([timing.median * 1e6 for timing in interleaved(*calls, rounds=21)])

    taken = [*np.diff(times[:5], prepend=0) / (ROWS * COLUMNS), times[5] / np.prod(LEVEL)]
    each = times[7:] / (INSTRUCTIONS * LANES)  # an instruction, shared among its pixels
    multiplies = model.weights.size * windows / np.prod(LEVEL)
    stages = (
        ("Resample and gamma", 3 * each[ROOT], "3 square roots"),
        ("Gradient of the strongest channel", 12 * each[LOAD], "12 loads"),
        ("Angle and votes", each[ROOT] + each[DIVIDE], "A division and a square root"),
        ("Histograms, down", 13 * each[STORE], "8 stores to vote and 5 to clear"),
        ("Histograms, across and normalised", 15 * each[FMA], "15 multiply-adds"),
        ("Scores", multiplies * each[FMA], f"{multiplies:.0f} multiply-adds"),
    )
    rows = [(name, f"{ns:.2f}", f"{floor:.2f}", why) for (name, floor, why), ns in zip(stages, taken, strict=True)]
    rows.append(("**Sum**", f"{sum(taken):.2f}", f"{sum(stage[1] for stage in stages):.2f}", ""))
    pixels = sum(round(1080 / 1.05**step) * round(1920 / 1.05**step) for step in range(44))
    rows.append(("The whole 1080p reference scan", f"{times[6] / pixels:.2f}", "", ""))
    header = ("Stage", "ns a pixel", "Floor", "The floor, in eight-lane instructions for eight pixels")
    return f"{table(header, rows)}\n\n{setting(cpu_name())}"
