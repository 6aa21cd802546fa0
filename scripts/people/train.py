"""Train the built-in people model.

    pip install transformers
    python scripts/people/train.py people/train.json inria/train.json gathered

The first file has everyday photographs from COCO and Open Images, the second is INRIA Person's training half, and the
folder is what gather.py makes. The people whom those leave unboxed are model-labelled, in bystanders.json and
labels.json.
"""

import dataclasses
import json
import math
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import torch
import typer
from transformers import AutoModel

import visionops as vo
from visionops.geometry import boxes

HERE = Path(__file__).parent
BUILT_IN = HERE.parents[1] / "visionops" / "detection" / "models" / "people.npz"
TEACHER = "facebook/dinov2-small"  # Oquab et al., 2023; Apache 2.0
STEPS = 50_000
ALARMS = 0.05  # the share of pictures of nobody that may get a box
SURE = 0.9  # DETR's score from which a box is a person. The rest are ignored rather than learnt as background


def with_labels(example: vo.Example, labelled: dict[str, list[list[float]]]) -> vo.Example:
    found = np.reshape(labelled.get(example.image.name, []), (-1, 5))
    found = found[boxes.iou(found[:, :4], example.boxes_xyxy).max(axis=1, initial=0) < 0.5]
    sure = found[:, 4] >= SURE
    people, doubtful = (
        np.vstack([example.boxes_xyxy, found[sure, :4]]),
        np.vstack([example.ignore_xyxy, found[~sure, :4]]),
    )
    return vo.Example(example.image, people, doubtful, shape=example.shape)


def examples(everyday: Path, inria: Path, gathered: Path) -> list[vo.Example]:
    bystanders, labels = (json.loads((HERE / name).read_text()) for name in ("bystanders.json", "labels.json"))
    return [
        *vo.read_annotations(everyday),
        *(with_labels(example, bystanders) for example in vo.read_annotations(inria)),
        *(with_labels(vo.Example(path), labels) for path in sorted(gathered.glob("images/*.jpg"))),
    ]


def teacher(device: str) -> Callable[[torch.Tensor], torch.Tensor]:
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    network = AutoModel.from_pretrained(TEACHER, dtype=dtype).eval().to(device)
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], device=device)[..., None, None]

    def features(pictures: torch.Tensor) -> torch.Tensor:
        patches = network(((pictures - mean) / deviation).to(dtype)).last_hidden_state[:, 1:]
        return patches.mT.unflatten(2, (pictures.shape[2] // network.config.patch_size, -1))

    return features


def with_threshold(model: vo.NetworkModel, pictures: Iterable[Path]) -> vo.NetworkModel:
    """Most training pictures are small, so full-size ones of nobody bring more false alarms than the held-out ones."""
    detector = vo.Detector(model, threshold=0.1)
    surest = [detector.detect(path).scores.max(initial=0) for path in pictures]
    return dataclasses.replace(model, threshold=max(model.threshold, round(float(np.quantile(surest, 1 - ALARMS)), 2)))


def main(
    everyday: Path,
    inria: Path,
    gathered: Path,
    output: Path = BUILT_IN,
    steps: int = STEPS,
    device: str = "cuda",
    resume: bool = False,
) -> None:
    options = {"steps": steps, "batch_size": 128, "held_out": 0.04, "device": device, "resume": resume}
    model = vo.train(
        examples(everyday, inria, gathered),
        output,
        network=True,
        start_from=None,
        colour=False,
        teacher=teacher(device),
        min_height=14,
        max_height=math.inf,
        class_name="person",
        name="people",
        overwrite=True,
        **options,
    )
    vo.save_model(with_threshold(model, gathered.glob("threshold/*.jpg")), output)


if __name__ == "__main__":
    typer.run(main)
