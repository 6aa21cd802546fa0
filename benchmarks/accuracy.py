"""Miss rate and average precision on the test images of INRIA Person."""

import contextlib
import io
import os
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import visionops as vo
from benchmarks.frames import opencv, reference_scan
from benchmarks.report import Unavailable, table
from visionops.io.images import read_image

DATA = Path(os.environ.get("VISIONOPS_DATA", Path(__file__).parents[2] / "shared" / "data")) / "inria"
ASPECT = 0.41


def _standard(boxes: np.ndarray) -> np.ndarray:
    """Return (x, y, width, height) boxes as corners, with the protocol's fixed aspect."""
    x, y, width, height = boxes.reshape(-1, 4).T
    return np.stack([x + (width - ASPECT * height) / 2, y, x + (width + ASPECT * height) / 2, y + height], axis=1)


def miss_rate(truth: COCO, results: list[dict]) -> float:
    """Return the log-average miss rate of Dollár et al. (2012)."""
    unmatched = {
        image: _standard(np.array([person["bbox"] for person in truth.imgToAnns[image]])) for image in truth.imgs
    }
    hits = []
    for result in sorted(results, key=lambda result: -result["score"]):
        box, people = _standard(np.array(result["bbox"])), unmatched[result["image_id"]]
        shared = (np.minimum(people[:, 2:], box[:, 2:]) - np.maximum(people[:, :2], box[:, :2])).clip(0).prod(axis=1)
        overlaps = shared / ((people[:, 2:] - people[:, :2]).prod(axis=1) + (box[:, 2:] - box[:, :2]).prod() - shared)
        hits.append(overlaps.max(initial=0) >= 0.5)
        if hits[-1]:
            unmatched[result["image_id"]] = np.delete(people, overlaps.argmax(), axis=0)
    false_per_image = np.cumsum(np.logical_not(hits)) / len(truth.imgs)
    missed = np.append(1, 1 - np.cumsum(hits) / len(truth.anns))
    return float(np.exp(np.log(missed[np.searchsorted(false_per_image, np.logspace(-2, 0, 9), "right")]).mean()))


def _ap50(truth: COCO, results: list[dict]) -> float:
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return float(evaluation.stats[1])


def run(split: str = "test") -> str:
    if not DATA.is_dir():
        raise Unavailable("VISIONOPS_DATA names no folder that holds inria/")
    cv2 = opencv()
    cv2.setNumThreads(1)  # threaded, it can pair a score with the wrong box
    peer = reference_scan(cv2.HOGDescriptor)

    def ours(image: np.ndarray, min_height: int) -> tuple[np.ndarray, np.ndarray]:
        found = vo.detect_people(image, threshold=0.2, min_height=min_height)
        return np.hstack([found.boxes_xyxy[:, :2], found.boxes_xyxy[:, 2:] - found.boxes_xyxy[:, :2]]), found.scores

    detectors = {
        "`detect_people`": lambda image: ours(image, 86),
        "`detect_people(min_height=64)`": lambda image: ours(image, 64),
        f"OpenCV {cv2.__version__}: stride 8, padding 8, scale 1.05": lambda image: peer(
            image[..., ::-1].copy(), padding=(8, 8)
        ),
    }
    rows = []
    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools narrates
        truth = COCO(DATA / f"{split}.json")
        for name, detect in detectors.items():
            results = [
                {"image_id": number, "category_id": truth.getCatIds()[0], "bbox": box.tolist(), "score": float(score)}
                for number, image in truth.imgs.items()
                for box, score in zip(*detect(read_image(DATA / image["file_name"])), strict=True)
            ]
            rows.append((name, f"{miss_rate(truth, results):.1%}", f"{_ap50(truth, results):.2f}"))
    return table(("Detector", "Miss rate", "AP50"), rows)
