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
    rows, people, unseen = [], [], []
    for name, size in SIZES.items():
        image = frame(*size)
        cv2.setNumThreads(1)  # threaded, it varies the order of its boxes
        expected = theirs(image)
        for threads in sorted({1, min(2, numba.config.NUMBA_NUM_THREADS), numba.config.NUMBA_NUM_THREADS}):
            cv2.setNumThreads(threads)
            numba.set_num_threads(threads)
            check_same_boxes(ours(image), expected)
            calls = (theirs, ours, partial(vo.detect_people, min_height=96), vo.detect_people)
            peer, scan, same_range, default = interleaved(*(partial(call, image) for call in calls))
            rows.append((name, threads, peer, scan, f"**{peer.median / scan.median:.1f}x**"))
            people.append((name, threads, same_range, f"**{peer.median / same_range.median:.1f}x**", default))
        ratios = np.divide(*new_sizes(*size, np.asarray))
        unseen.append((name, f"{np.median(ratios):.2f}x", f"{ratios.max():.2f}x"))
    return "\n\n".join(
        [
            table(("Frame", "Threads", "OpenCV, ms", "visionops, ms", "Speed-up"), rows),
            table(("`detect_people`", "Threads", "`min_height=96`, ms", "Speed-up", "Defaults, ms"), people),
            table(("Never-seen sizes near", "First call over later calls, median", "Worst of 20"), unseen),
            setting(cpu_name(), "cv2"),
        ]
    )
