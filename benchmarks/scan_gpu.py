"""The scan on the GPU, from a device array to boxes on the host."""

import os
from functools import partial

import numpy as np
from numpy.testing import assert_allclose

import visionops as vo
from benchmarks import chart
from benchmarks.frames import SIZES, check_same_boxes, frame, new_sizes, opencv, reference_scan
from benchmarks.report import DOCS, cpu_name, gpu_name, setting, table
from benchmarks.timing import interleaved

BATCH = 32


def run() -> str:
    card, cv2 = gpu_name(), opencv()
    scan, peer = reference_scan(), reference_scan(cv2.HOGDescriptor)
    detector = vo.Detector(vo.load_model("people"))
    rows, beside, unseen, bars = [], [], [], {}
    for name, size in SIZES.items():
        image = frame(*size)
        on_gpu, batch = vo.to_device(image), vo.to_device(np.stack([image] * BATCH))
        cv2.setNumThreads(1)  # threaded, it varies the order of its boxes
        check_same_boxes(scan(on_gpu), peer(image))
        pairs = zip(detector.detect_batch(batch), [detector.detect(image)] * BATCH, strict=True)
        for found, expected in ((vo.detect_people(on_gpu), vo.detect_people(image)), *pairs):
            assert_allclose(np.sort(found.boxes_xyxy, axis=0), np.sort(expected.boxes_xyxy, axis=0), atol=0.01)
        calls = partial(scan, on_gpu), partial(vo.detect_people, on_gpu), partial(vo.to_device, image)
        reference, people, upload = interleaved(*calls, rounds=301)
        alone = [interleaved(call, rounds=301)[0] for call in calls[:2]]
        (batched,) = interleaved(partial(detector.detect_batch, batch), rounds=21)
        rows.append(
            (
                name,
                f"**{reference}**",
                alone[0],
                f"**{people}**",
                alone[1],
                f"{BATCH * 1e3 / batched.median:,.0f}",
                upload,
            )
        )
        extra = np.subtract(*new_sizes(*size, vo.to_device))
        unseen.append((name, f"{np.median(extra):.2f}", f"{extra.max():.2f}"))
        cv2.setNumThreads(os.cpu_count())
        theirs, ours = interleaved(partial(peer, image), partial(scan, image))
        beside.append((name, theirs, ours, f"**{theirs.median / reference.median:.0f}x**"))
        bars[name] = {"OpenCV, CPU": theirs.median, "visionops, CPU": ours.median, "visionops, GPU": reference.median}
    chart.draw(DOCS / "scan_gpu.png", f"The reference scan on {os.cpu_count()} cores, and on an {card}", bars)
    header = (
        "Frame",
        "Reference scan, ms",
        "Back to back",
        "`detect_people`, ms",
        "Back to back",
        f"{BATCH} at a time, frames/s",
        "Upload, ms",
    )
    return "\n\n".join(
        [
            table(header, rows),
            table(("Reference scan, on all cores", "OpenCV, ms", "visionops, ms", "The GPU over OpenCV"), beside),
            table(("Never-seen sizes near", "First call's extra ms, median", "Worst of 20"), unseen),
            setting(f"{card}, with {cpu_name()}", "numba_cuda", "cv2"),
        ]
    )
