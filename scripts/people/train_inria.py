"""Train the built-in people-inria model from the training half of INRIA Person.

    python scripts/people/train_inria.py inria/train.json

INRIA boxes only the clearest people. The rest are model-labelled in bystanders.json: those shaped like a whole,
upright person are learnt with a lower score, and the others are ignored rather than learnt as background.
"""

import json
from pathlib import Path

import numpy as np
import typer

import visionops as vo
from visionops.geometry import boxes

HERE = Path(__file__).parent
BUILT_IN = HERE.parents[1] / "visionops" / "detection" / "models" / "people-inria.npz"
STEPS = 16_000
BYSTANDER_CLARITY = 0.6


def with_bystanders(example: vo.Example, labelled: dict[str, list[list[float]]]) -> vo.Example:
    found = np.reshape(labelled.get(example.image.name, []), (-1, 5))
    found = found[boxes.iou(found[:, :4], example.boxes_xyxy).max(axis=1, initial=0) < 0.5]
    width, height = boxes.sizes(found[:, :4]).T
    whole = (found[:, 4] >= 0.9) & (height >= 40) & (width > 0.22 * height) & (width < 0.5 * height)
    return vo.Example(
        example.image,
        np.concatenate([example.boxes_xyxy, found[whole, :4]]),
        np.concatenate([example.ignore_xyxy, found[~whole, :4]]),
        clarity=np.append(example.clarity, np.full(whole.sum(), BYSTANDER_CLARITY)),
        shape=example.shape,
    )


def main(dataset: Path, output: Path = BUILT_IN, device: str = "cpu") -> None:
    labelled = json.loads((HERE / "bystanders.json").read_text())
    examples = [with_bystanders(example, labelled) for example in vo.read_annotations(dataset)]
    options = {"steps": STEPS, "min_height": 64, "object_height": 64, "held_out": 0.1, "class_name": "person"}
    vo.train(examples, output, second_stage=True, name="people-inria", device=device, overwrite=True, **options)


if __name__ == "__main__":
    typer.run(main)
