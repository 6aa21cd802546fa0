"""The loop that fits a network, in rounds that each end with a held-out figure and a checkpoint."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from visionops import evaluation
from visionops.detection.detector import Detector
from visionops.io.datasets import load_pixels
from visionops.structures.examples import Example
from visionops.structures.network_model import NetworkModel
from visionops.training.network import mosaics
from visionops.training.network.architecture import architecture
from visionops.training.network.checkpoints import Checkpoint
from visionops.training.network.pool import Pool, pictures_of
from visionops.training.network.stepping import MOST_REGIONS, Stepper
from visionops.training.run import Run
from visionops.training.torch_network import TorchNetwork

OBJECT_SIZES = (mosaics.LEAST_HEIGHT + 2, 320)
_ROUNDS, _LEAST_ROUND = 10, 50
_JUDGES = 200  # images behind the figure after a round
_WARM_UP, _DECAY = 0.02, 0.7  # the shares of the steps over which the rate rises, and falls
_REFRESH = 64  # steps between the arrivals of new pictures, where they do not all fit
_SAMPLES_A_PICTURE = 8


class Schedule(NamedTuple):
    steps: int
    batch_size: int
    device: str
    teacher: Callable[[Any], Any] | None


def fit_network(
    examples: Sequence[Example],
    judges: Sequence[Example],
    schedule: Schedule,
    checkpoint: Checkpoint | None,
    resume: bool,
    run: Run,
) -> TorchNetwork:
    """Return the fitted network. Each step draws from a generator of its own, so a resumed run is the same run."""
    steps, batch, device, teacher = schedule
    network, seed = TorchNetwork(architecture(teacher is not None), run.rng, device), int(run.rng.integers(2**63))
    pictures = [picture for example in run.some(examples, len(examples)) for picture in pictures_of(example)]
    regions = sum(len(example.boxes_xyxy) + len(example.ignore_xyxy) for example in examples) / len(pictures)
    stepper = Stepper(network, max(min(math.ceil((4 * regions + 4) * batch), MOST_REGIONS), 2 * batch))
    done = checkpoint.load(network) if checkpoint and resume else 0
    pool, length = Pool(pictures, device, teacher), max(math.ceil(steps / _ROUNDS), _LEAST_ROUND)
    for first in range(done, steps, length):
        stop = min(first + length, steps)
        for step in run.progress.over(range(first, stop), f"Steps {first + 1:,} to {stop:,}"):
            pool.advance(step // _REFRESH * _REFRESH * batch // _SAMPLES_A_PICTURE)
            rng, share = np.random.default_rng([seed, step]), (step + 1) / steps
            rate = min(share / _WARM_UP, 1, (1 - share) / _DECAY + 0.005)
            stepper.step(mosaics.draw_mosaics(pool, batch, run.mirror, rng), rate, rng)
        if not math.isfinite(loss := stepper.loss.item()):
            raise RuntimeError(f"training diverged before step {stop:,}; try another seed")
        if checkpoint:
            checkpoint.save(network, stop)
        if stop < steps:
            figure = _ap50(as_model(network), judges[:_JUDGES], run)
            run.progress.say(f"After {stop:,} of {steps:,} steps the loss is {loss:.2f}, and AP50 {figure:.3f}")
    network.round_to_half()
    return network


def as_model(network: TorchNetwork, **options: Any) -> NetworkModel:
    """Return the network as it stands, uncalibrated."""
    return NetworkModel(network.network(), object_sizes=OBJECT_SIZES, **options)


def _ap50(model: NetworkModel, examples: Sequence[Example], run: Run) -> float:
    detector = Detector(model, threshold=0.02)
    found = [detector.detect(run.move(load_pixels(example)))[:300] for example in examples]
    return evaluation.evaluate(found, examples, progress=False).ap50
