"""Training on public data sets with the defaults: three classes of blood cell, and each kind of model on one class."""

import csv
import time
import warnings
from typing import Any

import visionops as vo
from benchmarks.report import cpu_name, data_file, require, setting, table
from benchmarks.timing import Timing, once
from visionops.io.datasets import load_pixels

KINDS: dict[str, dict[str, Any]] = {
    "Linear window": {},
    "Two stages": {"second_stage": True},
    "Network": {"network": True},
}
Splits = tuple[list[vo.Example], list[vo.Example]]


def _splits(name: str) -> Splits:
    return vo.read_annotations(data_file(name), split="train"), vo.read_annotations(data_file(name), split="test")


def _raccoons() -> Splits:
    """Its splits are given only as tables of boxes."""
    with data_file("raccoon/data/test_labels.csv").open() as file:
        held = {row["filename"] for row in csv.DictReader(file)}
    examples = vo.read_annotations(data_file("raccoon"))
    return [own for own in examples if own.image.name not in held], [own for own in examples if own.image.name in held]


def _trained(splits: Splits, **options: Any) -> tuple[vo.Evaluation, float, Timing]:
    """Return the figures on the test split, the CPU seconds of training, and the time to scan a test image."""
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model = vo.train(splits[0], progress=False, **options)
    seconds, detector = time.process_time() - start, vo.Detector(model)
    result, images = vo.evaluate(detector, splits[1], progress=False), list(map(load_pixels, splits[1]))
    return (
        result,
        seconds,
        Timing.of([min(once(lambda own=own: detector.detect(own)) for _ in range(5)) for own in images]),
    )


def _figures(result: vo.Evaluation) -> tuple[str, ...]:
    point = result.at(result.threshold)
    return f"{result.ap50:.3f}", f"{result.ap:.3f}", f"{point.recall:.0%}", f"{point.precision:.0%}"


def cells() -> str:
    result, seconds, scan = _trained(_splits("bccd/BCCD"))
    rows = [(name, own.objects, *_figures(own)) for name, own in result.classes.items()]
    rows.append(("**Mean**", "", f"**{result.ap50:.3f}**", f"{result.ap:.3f}", "", ""))
    costs = f"Training took {seconds:.0f} CPU seconds, and a scan takes {scan.median:.1f} ms."
    return f"{table(('BCCD', 'Test objects', 'AP50', 'AP', 'Recall', 'Precision'), rows)}\n\n{costs}"


def kinds() -> str:
    rows = []
    for name, splits in (("Faces", _splits("dlib/examples/faces")), ("Raccoons", _raccoons())):
        for kind, options in KINDS.items():
            result, seconds, scan = _trained(splits, **options)
            rows.append(
                (name, kind, *_figures(result), f"{seconds:.0f}" if seconds >= 1 else "under 1", f"{scan.median:.1f}")
            )
    return table(("Data", "Model", "AP50", "AP", "Recall", "Precision", "Training, CPU s", "A scan, ms"), rows)


def run() -> str:
    require("sklearn")
    threads = require("torch").get_num_threads()
    return f"{cells()}\n\n{kinds()}\n\n{setting(f'{cpu_name()}, threads: {threads}', 'torch', 'sklearn')}"
