"""The command on folders of pictures. The floor is its start-up, and a loop that reads and scans each in Python."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import visionops as vo
from benchmarks.frames import frame
from benchmarks.sweep.draws import Row, random_size
from benchmarks.timing import Timing, interleaved
from visionops.io.datasets import mover
from visionops.io.images import read_image

# Pillow's mode, and the suffix.
_KINDS = [("RGB", "jpg"), ("L", "jpg"), ("RGB", "png"), ("RGBA", "png"), ("RGB", "webp"), ("RGB", "tif")]


def _command(device: str, *args: Any) -> None:
    environment = os.environ | ({"NUMBA_NUM_THREADS": "1"} if device == "cpu" else {})
    line = [sys.executable, "-m", "visionops", *args, "--device", device, "--quiet", "--overwrite"]
    subprocess.run(line, env=environment, check=True, stdout=subprocess.DEVNULL)


def _loop(files: list[Path], device: str, threshold: float | None = None) -> list[vo.Detections]:
    detector, move = vo.Detector("people", threshold=threshold), mover(device)
    return [detector.detect(move(read_image(file))) for file in files]


def _labels(files: list[Path], found: list[vo.Detections]) -> str:
    """Return a COCO file in which the boxes found are the truth."""
    boxes = [(number, box) for number, own in enumerate(found) for box in own.boxes_xywh.tolist()]
    images = [{"id": number, "file_name": file.name} for number, file in enumerate(files)]
    rows = [{"id": row, "image_id": image, "category_id": 1, "bbox": box} for row, (image, box) in enumerate(boxes)]
    return json.dumps({"images": images, "annotations": rows, "categories": [{"id": 1, "name": "person"}]})


def rows(rng: np.random.Generator, device: str) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as root:
        output = Path(root, "found.json")
        Image.fromarray(frame(128, 128)).save(small := Path(root, "small.png"))
        (start_up,) = interleaved(partial(_command, device, "detect", small, "--output", output), rounds=3)
        for verb in ("detect", "detect", "evaluate"):
            folder, (mode, suffix) = Path(tempfile.mkdtemp(dir=root)), _KINDS[rng.integers(len(_KINDS))]
            side = random_size(rng, 200, 1500)
            files = [folder / f"{number:04}.{suffix}" for number in range(40_000_000 // side**2)]
            for file in files:
                pixels = frame(*(side * rng.uniform(0.7, 1.3, 2)).astype(int))[..., ::-1]
                Image.fromarray(pixels).convert(mode).save(file, compress_level=1, method=0)
            found = _loop(files, device)
            (labels := folder / "labels.json").write_text(_labels(files, found))
            args = (folder, "--output") if verb == "detect" else (labels, "--json")
            in_python = partial(_loop, files, device, None if verb == "detect" else 0)  # curves need every box
            ours, loop = interleaved(partial(_command, device, verb, *args, output), in_python, rounds=1)
            result = json.loads(output.read_text())
            if verb == "detect":
                assert [len(one["detections"]) for one in result] == list(map(len, found))
            else:
                assert result["ap50"] > 0.99
            floor = Timing(*np.add(start_up, loop))
            name = f"visionops {verb}, {len(files)} {mode} .{suffix} files of about {side}x{side}"
            yield Row(floor.median / ours.median, name, ours, f"{floor} (floor)")
