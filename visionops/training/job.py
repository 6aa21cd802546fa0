"""From images and boxes to a model."""

import dataclasses
import math
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from visionops.detection.builtin import DEFAULT_PEOPLE
from visionops.detection.heights import MAX_ENLARGEMENT
from visionops.detection.model_files import load_model, require_savable, save_model
from visionops.io import destinations
from visionops.io.datasets import Dataset, load_examples, mover
from visionops.io.progress import Progress
from visionops.structures.examples import Example, classes_in
from visionops.structures.heads import AnyModel
from visionops.structures.model import Model, checked_heights, heights_text
from visionops.structures.network_model import NetworkModel
from visionops.structures.spec import HogSpec, require_spec
from visionops.support import arguments, extras
from visionops.support.arguments import FilePath
from visionops.training import checks
from visionops.training.run import Run

ROUNDS, HELD_OUT, START = 3, 0.15, DEFAULT_PEOPLE
# Steps and a network's batch size, from random weights and from a trained network's.
_FROM_SCRATCH, _FINE_TUNING = (2000, 32), (1000, 16)
MAX_CLASSES = 256
MAX_WEIGHTS = 1 << 16
# The object's cells, and those of context around it. Before a second stage a coarser, quicker window is enough.
_LINEAR_WINDOW, _PROPOSING_WINDOW = (48, 2), (21, 1)
_CANDIDATES = 450  # at most, for each megapixel of the largest level


def train(
    dataset: Dataset,
    output: str | os.PathLike[str] | None = None,
    *,
    network: bool | None = None,
    second_stage: bool = False,
    steps: int | None = None,
    batch_size: int | None = None,
    start_from: NetworkModel | FilePath | None = START,
    colour: bool = True,
    teacher: Callable[[Any], Any] | None = None,
    rounds: int = ROUNDS,
    mirror: bool = True,
    min_height: float | None = None,
    max_height: float | None = None,
    object_height: float | None = None,
    spec: HogSpec = HogSpec(),
    held_out: float = HELD_OUT,
    seed: int = 0,
    device: str = "cpu",
    name: str | None = None,
    class_id: int = 0,
    class_name: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
) -> Any:
    """Train a detector for a data set's classes, and return its `Model` or `NetworkModel`.

    It needs the ``train`` extra. Boxes and images that cannot be used are left out, and counted in a warning.

    Parameters
    ----------
    dataset
        A path for `read_annotations`, or a sequence of `Example` or of (image, boxes) pairs.
    output
        Where to save the model, as `save_model` does. It is checked before any work.
    network
        Fit a convolutional network in place of a linear window. It finds objects of any shape and pose, and needs
        torch to train. None means a network for several classes, and a window for one. `rounds`, `object_height` and
        `spec` are a window's alone.
    second_stage
        Also fit a small network that re-scores and re-boxes the best windows. It is much more accurate, needs torch
        to train, and cannot be exported to OpenCV.
    steps
        The batches that a network or a second stage learns from. None means 1,000 for a network that starts from
        another, and otherwise 2,000.
    batch_size
        A network's samples in a batch, each 384 pixels square. None means 16, or 32 from random weights.
    start_from
        The network whose weights a network starts with: a built-in name, a path or a model. None means random ones.
    colour
        Whether a network may tell objects by their colour. If not, it learns to take RGB, BGR and grey alike.
    teacher
        A larger, pretrained network whose features a network learns to predict beside the boxes. It is called on
        float32 RGB torch tensors on `device`, shaped (N, 3, 448, 448) and spanning 0..1, and returns a grid of
        features shaped (N, channels, rows, columns). The model that is saved needs no teacher.
    rounds
        How often the linear stage scans the images for background that it takes for objects.
    mirror
        Whether an object's mirror image is one too. Turn it off for text, or for signs with arrows.
    min_height, max_height
        The range of heights that the model looks for by default. None learns each from the boxes, with room to spare.
        ``math.inf`` means no maximum.
    object_height
        The object's height within the window, in pixels. None picks it from the boxes.
    spec
        The HOG blocks.
    held_out
        The share of the images that is not fitted, but calibrates the scores and sets the threshold.
    seed
        The same seed and data give the same model, on one machine's CPU with one number of threads.
    device
        ``"cpu"`` or ``"cuda"``. A network is fitted there; for a window, only the scans run there.
    name, class_id
        As for `Model`. The name defaults to that of `output`.
    class_name
        Take all boxes for one class of this name, whatever the data set calls them.
    resume
        Go on from the checkpoint that an interrupted run of a network left beside `output`.
    overwrite
        Whether `output` may replace a file, and a checkpoint be dropped.
    progress
        Whether to show progress, and the figures on the held-out images, on stderr.
    """
    second_stage, spec = arguments.flag(second_stage, "second_stage"), require_spec(spec)
    network = None if network is None else arguments.flag(network, "network")
    steps = None if steps is None else arguments.integer(steps, "steps")
    rounds = arguments.integer(rounds, "rounds", 0, 100)
    batch_size = None if batch_size is None else arguments.integer(batch_size, "batch_size", 2, 1024)
    held_out, colour = arguments.real(held_out, "held_out", 0, 0.9), arguments.flag(colour, "colour")
    heights = checked_heights(min_height, None if max_height == math.inf else max_height)
    object_height = None if object_height is None else arguments.real(object_height, "object_height", 4, 1024)
    rng = np.random.default_rng(arguments.integer(seed, "seed", 0, 2**64))
    resume, overwrite = arguments.flag(resume, "resume"), arguments.flag(overwrite, "overwrite")
    path = None if output is None else Path(output)
    name = (path.stem if path else "model") if name is None else name
    labelled = Model(np.zeros((1, 1, spec.block_length), np.float32), 0, spec=spec, name=name, class_id=class_id)
    if teacher is not None and not callable(teacher):
        raise TypeError(f"teacher must be callable, got {type(teacher).__name__}")
    examples = load_examples(dataset, class_name)
    network = _is_network(
        network,
        classes_in(examples),
        window={
            "second_stage": second_stage,
            "rounds": rounds != ROUNDS,
            "object_height": object_height is not None,
            "spec": spec != HogSpec(),
        },
        own={"teacher": teacher is not None, "start_from": start_from != START, "colour": not colour, "resume": resume},
    )
    if resume and not path:
        raise ValueError("resume needs an output, beside which the checkpoint lies")
    needs_torch = network or second_stage
    for module in ("sklearn", "torch")[: 1 + needs_torch]:
        extras.require(module, "train-second-stage" if needs_torch else "train", "training")
    if network:
        from visionops.training.network import checkpoints, fitting, sizes, transfer

        if min_height is not None:
            arguments.real(min_height, "min_height", sizes.OBJECT_SIZES[0] / MAX_ENLARGEMENT)
        given = start_from if isinstance(start_from, AnyModel | None) else load_model(start_from)
        start = None if given is None else transfer.require_start(given)
        usual = _FINE_TUNING if start else _FROM_SCRATCH
        schedule = fitting.Schedule(steps or usual[0], batch_size or usual[1], device, teacher, start, colour)

    with Progress(progress) as shown:
        run = Run(rng, mover(device), shown, arguments.flag(mirror, "mirror"))
        checkpoint = path.with_name(f"{path.name}.checkpoint") if network and path else None
        if path:
            require_savable(labelled, path, needs_torch)
            inputs = [dataset, *(example.image for example in examples)]
            files = [Path(file) for file in inputs if isinstance(file, str | os.PathLike)]
            destinations.prepare([path], files, overwrite)
        if checkpoint:
            _require_checkpoint(checkpoint, resume, overwrite)
        found = checks.check_dataset(examples, not network, shown)
        if found.skipped:
            warnings.warn(f"left out of training were {found.report()}", stacklevel=2)
        if max_height is None and (found.max_height or 0) >= (min_height or 0):
            heights["max_height"] = found.max_height
        classes = classes_in(found.examples)
        if network:
            options = *schedule.identity(), held_out, seed, run.mirror, classes
            saved = checkpoints.Checkpoint(checkpoint, found.examples, options) if checkpoint else None
            fields = {"name": name, "class_id": class_id, "class_names": classes, **heights}

            def fit(examples: list[Example], judges: list[Example]) -> AnyModel:
                return fitting.fit_network(examples, judges, fields, schedule, saved, resume, run)

        else:
            window = _PROPOSING_WINDOW if second_stage else _LINEAR_WINDOW
            blank = _within_limits(checks.blank_model(found, labelled, object_height, *window), **heights)
            blank = dataclasses.replace(blank, class_names=classes)

            def fit(examples: list[Example], judges: list[Example]) -> AnyModel:
                return _fit_window(blank, examples, judges, rounds, (steps or _FROM_SCRATCH[0]) * second_stage, run)

        model = _fitted(fit, found.examples, held_out, run)
    if path:
        save_model(model, path)
    if checkpoint:
        checkpoint.unlink(missing_ok=True)
    return model


def _is_network(asked: bool | None, classes: tuple[str, ...], window: dict[str, bool], own: dict[str, bool]) -> bool:
    """Settle the kind of model. `window` and `own` say which of a window's and of a network's options were given."""
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"a model learns at most {MAX_CLASSES} classes, got {len(classes):,}; choose some as category")
    if len(classes) > 1 and (asked is False or any(window.values())):
        cause = " and ".join(name for name, given in window.items() if given) or "network=False"
        raise ValueError(
            f"a linear window finds one class, but the data set has {', '.join(classes[:20])}; choose a category, or "
            f"leave out {cause} to train a network"
        )
    network = bool(asked) or len(classes) > 1
    if network and any(window.values()):
        raise ValueError("second_stage, rounds, object_height and spec are for a linear window, not for a network")
    if not network and any(own.values()):
        raise ValueError(f"{next(name for name, given in own.items() if given)} needs network")
    return network


def _require_checkpoint(path: Path, resume: bool, overwrite: bool) -> None:
    if resume and not path.is_file():
        raise FileNotFoundError(f"there is nothing to resume: {path} does not exist")
    if path.exists() and not (resume or overwrite):
        raise ValueError(f"{path} holds an interrupted run; use resume to go on with it, or overwrite to start again")


def _within_limits(blank: Model, min_height: float | None, max_height: float | None) -> Model:
    if blank.weights.size > MAX_WEIGHTS:
        raise ValueError(
            f"a window of {arguments.size_text(blank.window_shape)} has {blank.weights.size:,} weights, past the limit "
            f"of {MAX_WEIGHTS:,}; use a smaller object_height or larger cells"
        )
    if min_height is not None:
        arguments.real(min_height, "min_height", blank.object_height / MAX_ENLARGEMENT)
    return dataclasses.replace(blank, min_height=min_height or blank.min_height, max_height=max_height)


def _fitted(
    fit: Callable[[list[Example], list[Example]], AnyModel], examples: list[Example], held_out: float, run: Run
) -> AnyModel:
    """`fit` is given the examples to fit and those to judge by. What it returns is calibrated on the latter."""
    from visionops.training import calibration

    fitted, held = checks.hold_out(examples, held_out, run.rng)
    boxes = sum(len(example.boxes_xyxy) for example in fitted)
    run.progress.say(f"Fitting {boxes:,} boxes in {len(fitted):,} images, with {len(held):,} images held out")
    unseen = any(map(checks.has_objects, held))
    judges = sorted(run.some(held if unseen else fitted, len(examples)), key=lambda own: not checks.has_objects(own))
    judges = [judges[0], *run.some(judges[1:], calibration.MOST_IMAGES - 1)]
    model, scored = calibration.calibrated(fit(fitted, judges), judges, run)
    assert model.min_height
    run.progress.say(f"It looks for objects {heights_text(model.min_height, model.max_height)}")
    run.progress.say("On the held-out images:" if unseen else "Nothing could be held out. On the fitted images:")
    for line in str(scored).splitlines():
        run.progress.say(f"  {line}")
    return model


def _fit_window(
    blank: Model, examples: list[Example], judges: list[Example], rounds: int, steps: int, run: Run
) -> Model:
    from visionops.training import calibration, linear

    run.progress.say(f"The window is {arguments.size_text(blank.window_shape)} (rows x columns)")
    model = linear.fit_linear(blank, examples, rounds, run)
    if not steps:
        return model
    from visionops.training import second

    model, _ = calibration.calibrated(model, judges, run)
    margin = calibration.candidate_margin(model, second.OVERLAP, _CANDIDATES, judges, run)
    return second.fit_second(model, margin, examples, steps, run)
