"""The scan on the CPU, beside OpenCV at the same thread count."""

from functools import partial
from typing import Any

import numba
import numpy as np
from numpy.testing import assert_allclose

import visionops as vo
from benchmarks import chart
from benchmarks.frames import SIZES, check_same_boxes, frame, new_sizes, opencv, reference_scan
from benchmarks.report import DOCS, cpu_name, require, setting, table
from benchmarks.timing import interleaved
from visionops.cpu.runtime.threads import limited_to

OTHERS = ("astronaut", "coffee")


def _rounds(size: tuple[int, int]) -> int:
    """They must span several seconds, since one stall makes the threads sleep between calls for the next second."""
    return max(30_000_000 // (size[0] * size[1]), 11)


def blocks_row(cv2: Any) -> tuple[object, ...]:
    """A window of one block makes ``compute`` do each block once. OpenCV lists a block's cells by column."""
    image, peer = frame(1080, 1920), cv2.HOGDescriptor((16, 16), (16, 16), (8, 8), (8, 8), 9, 1, -1, 0, 0.2, True)
    theirs, ours = partial(peer.compute, image, (8, 8)), partial(vo.hog_blocks, image, channel_axis=-1)
    cv2.setNumThreads(1)
    with limited_to(1):
        assert_allclose(ours().reshape(-1, 2, 2, 9).swapaxes(1, 2).ravel(), theirs(), atol=1e-5, rtol=0)
        slow, fast = interleaved(theirs, ours, rounds=21)
    return "`hog_blocks`, beside `compute` of the same blocks", slow, fast, f"**{slow.median / fast.median:.1f}x**"


def other_photographs(ours: Any, theirs: Any, size: tuple[int, int]) -> list[str]:
    """Return the speed-up on each, since the time of a vote depends on the votes before it."""
    ratios = []
    for name in OTHERS:
        image = frame(*size, getattr(require("skimage.data"), name)())
        assert sorted(map(tuple, ours(image)[0])) == sorted(map(tuple, theirs(image)[0]))
        peer, scan = interleaved(partial(theirs, image), partial(ours, image), rounds=_rounds(size))
        ratios.append(f"{peer.median / scan.median:.1f}x")
    return ratios


def run() -> str:
    cv2 = opencv()
    ours, theirs = reference_scan(), reference_scan(cv2.HOGDescriptor)
    rows, people, unseen, bars = [], [], [], {}
    for name, size in SIZES.items():
        image = frame(*size)
        cv2.setNumThreads(1)  # threaded, it varies the order of its boxes
        expected = theirs(image)
        for threads in sorted({1, min(2, numba.config.NUMBA_NUM_THREADS), numba.config.NUMBA_NUM_THREADS}):
            cv2.setNumThreads(threads)
            numba.set_num_threads(threads)
            check_same_boxes(ours(image), expected)
            calls = (theirs, ours, partial(vo.detect_people, min_height=96))
            peer, scan, same_range = interleaved(*(partial(call, image) for call in calls), rounds=_rounds(size))
            rows.append(
                (
                    name,
                    threads,
                    peer,
                    scan,
                    f"**{peer.median / scan.median:.1f}x**",
                    *other_photographs(ours, theirs, size),
                )
            )
            people.append((name, threads, same_range, f"**{peer.median / same_range.median:.1f}x**"))
            if threads == 1:
                bars[name] = {
                    f"OpenCV {cv2.__version__}, reference scan": peer.median,
                    "visionops, the same boxes": scan.median,
                    "detect_people, the same heights": same_range.median,
                }
        ratios = np.divide(*new_sizes(*size, np.asarray))
        unseen.append((name, f"{np.median(ratios):.2f}x", f"{ratios.max():.2f}x"))
    chart.draw(DOCS / "scan.png", f"One thread of {cpu_name()}", bars)
    return "\n\n".join(
        [
            table(
                ("Frame", "Threads", "OpenCV, ms", "visionops, ms", "Speed-up", *(f"On `{name}`" for name in OTHERS)),
                rows,
            ),
            table(("`detect_people`", "Threads", "`min_height=96`, ms", "Speed-up"), people),
            table(("1920x1080 colour, one thread", "OpenCV, ms", "visionops, ms", "Speed-up"), [blocks_row(cv2)]),
            table(("Never-seen sizes near", "First call over later calls, median", "Worst of 20"), unseen),
            setting(cpu_name(), "cv2"),
        ]
    )
