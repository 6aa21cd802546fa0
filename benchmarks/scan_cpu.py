"""The scan on the CPU, beside OpenCV at the same thread count."""

from functools import partial

import numba
import numpy as np

import visionops as vo
from benchmarks.frames import SIZES, check_same_boxes, frame, new_sizes, opencv, reference_scan
from benchmarks.report import cpu_name, setting, table
from benchmarks.timing import interleaved


def run() -> str:
    cv2 = opencv()
    ours, theirs = reference_scan(), reference_scan(cv2.HOGDescriptor)
    rows, unseen = [], []
    for name, size in SIZES.items():
        image = frame(*size)
        cv2.setNumThreads(1)  # threaded, it varies the order of its boxes
        expected = theirs(image)
        for threads in sorted({1, min(2, numba.config.NUMBA_NUM_THREADS), numba.config.NUMBA_NUM_THREADS}):
            cv2.setNumThreads(threads)
            numba.set_num_threads(threads)
            check_same_boxes(ours(image), expected)
            peer, scan, people = interleaved(*(partial(call, image) for call in (theirs, ours, vo.detect_people)))
            rows.append((name, threads, peer, scan, f"**{peer.median / scan.median:.1f}x**", people))
        ratios = np.divide(*new_sizes(*size, np.asarray))
        unseen.append((name, f"{np.median(ratios):.2f}x", f"{ratios.max():.2f}x"))
    return "\n\n".join(
        [
            table(("Frame", "Threads", "OpenCV, ms", "visionops, ms", "Speed-up", "`detect_people`, ms"), rows),
            table(("Never-seen sizes near", "First call over later calls, median", "Worst of 20"), unseen),
            setting(cpu_name(), "cv2"),
        ]
    )
