"""Find the people whom INRIA Person leaves unboxed, so that training does not take them for background.

    pip install transformers timm
    python scripts/people/label_bystanders.py inria/train.json scripts/people/bystanders.json

The boxes are model-labelled, by DETR (Carion et al., ECCV 2020; Apache 2.0). Each is left, top, right, bottom and
DETR's score.
"""

import json
import sys
from pathlib import Path

import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForObjectDetection

TEACHER = "facebook/detr-resnet-50"
LOWEST_SCORE = 0.5


def main(annotations: Path, output: Path) -> None:
    processor = AutoImageProcessor.from_pretrained(TEACHER, size={"shortest_edge": 512, "longest_edge": 800})
    teacher = AutoModelForObjectDetection.from_pretrained(TEACHER).eval().to(memory_format=torch.channels_last)
    lines = []
    for entry in json.loads(annotations.read_text())["images"]:
        picture = Image.open(annotations.parent / entry["file_name"]).convert("RGB")
        with torch.inference_mode():
            outputs = teacher(**processor(images=picture, return_tensors="pt"))
        (found,) = processor.post_process_object_detection(outputs, LOWEST_SCORE, [picture.size[::-1]])
        people = found["labels"] == teacher.config.label2id["person"]
        pairs = zip(found["boxes"][people].tolist(), found["scores"][people].tolist(), strict=True)
        boxes = [[*map(round, box), round(score, 2)] for box, score in pairs]
        lines.append(f'"{Path(entry["file_name"]).name}":{json.dumps(boxes, separators=(",", ":"))}')
        print(len(lines), entry["file_name"], len(boxes), flush=True)
    output.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
