"""The loop that fits a network, in rounds that each end with a held-out figure and a checkpoint."""

import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from visionops.detection.detector import Detector
from visionops.evaluation.scoring import score
from visionops.io.datasets import load_pixels
from visionops.ops.network import network_inputs
from visionops.structures.examples import Example
from visionops.structures.model import checked_heights
from visionops.structures.network_model import NetworkModel
from visionops.training.calibration import told_apart
from visionops.training.network import mosaics
from visionops.training.network.architecture import architecture
from visionops.training.network.checkpoints import Checkpoint
from visionops.training.network.lighting import relight
from visionops.training.network.pool import Pool, pictures_of
from visionops.training.network.sizes import OBJECT_SIZES, learn_sizes
from visionops.training.network.stepping import MOST_REGIONS, Stepper
from visionops.training.network.transfer import seeing_every_hue, with_classes
from visionops.training.run import Run
from visionops.training.torch_network import RATE, TorchNetwork

_ROUNDS, _LEAST_ROUND = 10, 50
_JUDGES = 200  # images behind the figure after a round
_WARM_UP, _DECAY = 0.02, 0.7  # the shares of the steps over which the rate rises, and falls
# Trained layers discard what their own classes did not need, such as a hue, and at the usual rate they go on doing so.
_TRANSFER_RATE = 3 * RATE
_REFRESH = 64  # steps between the arrivals of new pictures, where they do not all fit
_SAMPLES_A_PICTURE = 8
_FIRST_SAMPLES = 32  # behind the normalisations' first statistics


class Schedule(NamedTuple):
    steps: int
    batch_size: int
    device: str
    teacher: Callable[[Any], Any] | None
    start: NetworkModel | None
    colour: bool

    def identity(self) -> tuple[Any, ...]:
        """Return what a resumed run must have in common with the interrupted one."""
        arrays = [array for layer in self.start.network.layers for array in layer[:2]] if self.start else []
        start = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
        return self.steps, self.batch_size, self.teacher is not None, start, self.colour


def fit_network(
    examples: Sequence[Example],
    judges: Sequence[Example],
    fields: dict[str, Any],
    schedule: Schedule,
    checkpoint: Checkpoint | None,
    resume: bool,
    run: Run,
) -> NetworkModel:
    """Return the uncalibrated model, with `fields`, of which a `min_height` of None is learnt.

    Each step draws from a generator of its own, so a resumed run is the same run.
    """
    (steps, batch, device, teacher, start, colour), classes = schedule, fields["class_names"]
    sizes = learn_sizes([*examples, *judges], classes)
    min_height = fields["min_height"] or sizes.min_height
    checked_heights(min_height, fields["max_height"])
    fields = fields | {"object_sizes": OBJECT_SIZES, "downscale": sizes.downscale, "min_height": min_height}
    plan = architecture(len(classes) or 1, teacher is not None)
    network, seed = TorchNetwork(plan, run.rng, device, _TRANSFER_RATE if start else RATE), int(run.rng.integers(2**63))
    pictures = [own for example in run.some(examples, len(examples)) for own in pictures_of(example, sizes.enlargement)]
    regions = sum(len(example.boxes_xyxy) + len(example.ignore_xyxy) for example in examples) / len(pictures)
    stepper = Stepper(network, max(min(math.ceil((4 * regions + 4) * batch), MOST_REGIONS), 2 * batch), colour)
    done = checkpoint.load(network) if checkpoint and resume else 0
    pool, length = Pool(pictures, device, teacher, classes), max(math.ceil(steps / _ROUNDS), _LEAST_ROUND)
    if start and not done:
        pool.advance(0)
        rng = np.random.default_rng([seed, steps])
        images = relight(mosaics.draw_mosaics(pool, _FIRST_SAMPLES, run.mirror, rng).images, colour, rng)
        blocks, colours = network_inputs(images)
        weights = with_classes(start, classes, network.network())
        network.start_from(seeing_every_hue(weights, rng) if colour else weights, blocks, colours.float())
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
            figure = _ap50(NetworkModel(network.network(), **fields), judges[:_JUDGES], run)
            run.progress.say(f"After {stop:,} of {steps:,} steps the loss is {loss:.2f}, and AP50 {figure:.3f}")
    network.round_to_half()
    return NetworkModel(network.network(), **fields)


def _ap50(model: NetworkModel, examples: Sequence[Example], run: Run) -> float:
    detector = Detector(model, threshold=0.02)
    found = [detector.detect(run.move(load_pixels(example)))[: 300 * model.classes] for example in examples]
    return score(found, examples, told_apart(model)).ap50
