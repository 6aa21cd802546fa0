"""The scan on the GPU, from a device array to boxes on the host."""

from functools import partial

import numpy as np
from numpy.testing import assert_allclose

import visionops as vo
from benchmarks.frames import SIZES, check_same_boxes, frame, new_sizes, reference_scan
from benchmarks.report import cpu_name, gpu_name, setting, table
from benchmarks.timing import interleaved

BATCH = 32


def run() -> str:
    card, scan, detector = gpu_name(), reference_scan(), vo.Detector(vo.load_model("people"), min_height=96)
    rows, unseen = [], []
    for name, size in SIZES.items():
        image = frame(*size)
        on_gpu, batch = vo.to_device(image), vo.to_device(np.stack([image] * BATCH))
        check_same_boxes(scan(on_gpu), scan(image))
        pairs = zip(detector.detect_batch(batch), [detector.detect(image)] * BATCH, strict=True)
        for found, expected in ((vo.detect_people(on_gpu), vo.detect_people(image)), *pairs):
            assert_allclose(np.sort(found.boxes_xyxy, axis=0), np.sort(expected.boxes_xyxy, axis=0), atol=0.01)
        calls = partial(scan, on_gpu), partial(vo.detect_people, on_gpu), partial(vo.to_device, image)
        reference, people, upload = interleaved(*calls, rounds=101)
        (batched,) = interleaved(partial(detector.detect_batch, batch))
        rows.append((name, f"**{reference}**", people, f"{BATCH * 1e3 / batched.median:,.0f}", upload))
        extra = np.subtract(*new_sizes(*size, vo.to_device))
        unseen.append((name, f"{np.median(extra):.2f}", f"{extra.max():.2f}"))
    header = (
        "Frame",
        "Reference scan, ms",
        "`detect_people`, ms",
        f"{BATCH} at a time from 96 pixels, frames/s",
        "Upload, ms",
    )
    return "\n\n".join(
        [
            table(header, rows),
            table(("Never-seen sizes near", "First call's extra ms, median", "Worst of 20"), unseen),
            setting(f"{card}, with {cpu_name()}", "numba_cuda"),
        ]
    )
