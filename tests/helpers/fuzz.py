"""Generated calls of every public function, each checked against a reference or else spoilt by one odd argument.

``python -m tests.helpers.fuzz COUNT [SEED]`` runs on the CPU, or with ``cuda`` last on a GPU.
A failure names its call's seed.
"""

import collections
import contextlib
import faulthandler
import io
import json
import sys
import tempfile
import warnings
from pathlib import Path

import conftest  # noqa: F401  (it chooses between a GPU and the simulator)
from visionops.scalar.borders import BORDERS

# isort: split
import cv2
import numpy as np
import skimage.feature
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import visionops as vo
from tests.helpers import reference, shapes
from tests.helpers.odd_values import LARGE, ODD
from tests.helpers.support import (
    BLOCK_TOLERANCE,
    PHOTO,
    SCORE_TOLERANCE,
    Device,
    assert_same_bits,
    random_items,
    random_model,
)
from visionops.compat import opencv
from visionops.compat import skimage as our_skimage
from visionops.io.images import read_image

CASES = {}
STREET = read_image(PHOTO)


class Draw:
    """The choices of one call. A case returns a function, its arguments, and a check of its result."""

    def __init__(self, seed, device, folder):
        self.rng, self.device, self.folder = np.random.default_rng(seed), device, folder

    def one(self, *options):
        return options[self.rng.integers(len(options))]

    def size(self, highest, lowest=1):
        return int(np.exp(self.rng.uniform(np.log(lowest), np.log(highest + 1))))

    def pair(self, highest, lowest=1):
        return self.size(highest, lowest), self.size(highest, lowest)

    def shape(self):
        rank = self.size(4)
        return tuple(self.size(int(4000 ** (1 / rank))) for _ in range(rank))

    def placed(self, array):
        """Return the same values on the device, in some layout."""
        spaced = np.repeat(array, 2, axis=-1)[..., ::2]
        return self.device.put(self.one(array, array, np.asfortranarray(array), np.flip(np.flip(array).copy()), spaced))

    def pixels(self, shape):
        return self.rng.integers(0, self.one(2, 256, 256), (*shape, *self.one((), (3,))), np.uint8)

    def spec(self):
        cell = self.pair(8)
        options = {
            "signed": self.one(False, True),
            "gamma": self.one(False, True),
            "norm": self.one("l2-hys", "l2", "l1"),
        }
        return self.one(
            vo.HogSpec(), vo.HogSpec(cell, np.multiply(cell, self.pair(3)), self.pair(9), self.size(18), **options)
        )

    def boxes(self, count):
        corners = self.rng.integers(0, self.size(200), (count, 2))
        return np.hstack([corners, corners + self.rng.integers(1, 40, (count, 2))])


def case(weight):
    return lambda function: CASES.setdefault(function, weight)


def close(expected, tolerance, relative=0):
    return lambda found: assert_allclose(vo.to_host(found), expected, atol=tolerance, rtol=relative)


def same(expected):
    return lambda found: assert_same_bits(vo.to_host(found), np.ascontiguousarray(expected))


@case(12)
def minmax(draw):
    x = random_items(draw.rng, draw.shape(), draw.one("u1", "i2", "f4", "f8"))
    axes = tuple(range(batch := draw.size(x.ndim) - 1, x.ndim))
    return vo.minmax, {"x": draw.placed(x), "batch_dims": batch}, same(np.stack([x.min(axes), x.max(axes)], -1))


@case(12)
def softmax(draw):
    x, log = draw.rng.uniform(-20, 20, draw.shape()).astype(np.float32), draw.one(False, True)
    expected = reference.log_softmax(x, axis := draw.size(x.ndim) - 1).astype(float)
    check = close(expected, 1e-6, 1e-5) if log else close(np.exp(expected), 0, 1e-5)
    return vo.log_softmax if log else vo.softmax, {"x": draw.placed(x), "axis": axis}, check


@case(12)
def pad(draw):
    x, mode = random_items(draw.rng, draw.shape(), draw.one("u1", "f4")), draw.one(*BORDERS)
    widths = [draw.rng.integers(-((size - 1) // 2), 6, 2).tolist() for size in x.shape]
    return vo.pad, {"x": draw.placed(x), "pad_width": widths, "mode": mode}, same(reference.pad(x, widths, mode))


@case(8)
def const(draw):
    shape, dtype = draw.shape(), draw.one("f2", "f4")
    value = draw.rng.normal(size=[draw.one(size, 1) for size in shape]).astype(np.float32)
    arguments = {"value": draw.placed(value), "shape": shape, "dtype": dtype}
    return vo.const, arguments, same(np.broadcast_to(value, shape).astype(dtype))


@case(2)
def transfers(draw):
    x = random_items(draw.rng, draw.shape(), draw.one("u1", "f4"))
    return vo.to_host if draw.device.name == "cpu" else vo.to_device, {"x": draw.placed(x)}, same(x)


def with_axis(draw, image):
    return {"images": draw.placed(image), "channel_axis": -1 if image.ndim == 3 else None}


@case(8)
def resize(draw):
    image, shape = draw.pixels(draw.pair(90)), draw.pair(90)
    return vo.resize, {**with_axis(draw, image), "shape": shape}, close(reference.resize(image, shape), 0.5001)


@case(10)
def hog(draw):
    spec, flat = draw.spec(), draw.one(False, True)
    image = draw.pixels(np.add(spec.block_shape, draw.pair(40)) - 1)
    expected = reference.hog_blocks(image, spec)
    check = close(expected.ravel() if flat else expected, BLOCK_TOLERANCE)
    return vo.hog if flat else vo.hog_blocks, {**with_axis(draw, image), "spec": spec}, check


@case(8)
def windows(draw):
    model, step = random_model(draw.rng, draw.pair(18), vo.HogSpec(16, 16, 8, bins=draw.size(9))), draw.pair(3)
    blocks = draw.rng.random((*np.add(model.window_blocks, draw.pair(12)) - 1, model.spec.bins), np.float32)
    expected = reference.score_windows(blocks, model.weights, model.bias, step)
    arguments = {"blocks": draw.placed(blocks), "stride": (8 * step[0], 8 * step[1])}
    if draw.one(False, True):
        return vo.score_windows, {**arguments, "model": model}, close(expected, SCORE_TOLERANCE)
    check = close(expected.ravel(), SCORE_TOLERANCE)
    return vo.detect_windows, {**arguments, "models": model, "threshold": -np.inf}, lambda found: check(found.scores)


@case(6)
def nms(draw):
    count, overlap, union = draw.size(60) - 1, draw.one(0, 0.3, 0.5, 0.65, 1), draw.one(False, True)
    given = vo.Detections(draw.boxes(count), draw.rng.integers(9, size=count), draw.rng.integers(2, size=count))
    kept = reference.nms(given.boxes_xyxy, given.scores, given.class_ids, overlap, union)
    arguments = {"detections": given, "overlap": overlap, "relative_to": "union" if union else "smaller"}
    return vo.nms, arguments, lambda found: assert_array_equal(found.boxes_xyxy, given.boxes_xyxy[kept])


@case(4)
def detector(draw):
    model, border = random_model(draw.rng, draw.pair(3)), draw.size(20) - 1
    # Grey, since a level's last bit can decide a tie between channels.
    image = draw.rng.integers(0, 256, np.add(model.window_shape, draw.pair(30)), np.uint8)
    height = model.window_shape[0] * draw.one(1, 0.5)
    level = reference.resize(image, [round(side * model.window_shape[0] / height) for side in image.shape])
    blocks = reference.hog_blocks(level, model.spec, (border, border), "edge")
    margins = reference.score_windows(blocks, model.weights, model.bias)
    corners = np.moveaxis(np.indices(margins.shape), 0, -1) * 8 - border
    visible = ((corners + model.window_shape > 0) & (corners < level.shape)).all(axis=-1)
    check = close(np.sort(1 / (1 + np.exp(-margins[visible])))[::-1], SCORE_TOLERANCE)
    options = {"threshold": 0, "overlap": 1, "border": border, "min_height": height, "max_height": height}

    def call(models, image, **options):
        return vo.Detector(models, **options).detect(image)

    return call, {"models": model, "image": draw.placed(image), **options}, lambda found: check(found.scores)


@case(2)
def people(draw):
    """Every form of a picture, alone, in a batch or in a file, gives what the plain array does."""
    top, left = draw.rng.integers((100, 480), (300, 640))
    image = STREET[top : top + draw.size(150, 20), left : left + draw.size(100, 20)].copy()
    options = {"threshold": draw.one(0, 0.5), "min_height": draw.one(50, 64, 90)}
    expected = vo.detect_people(draw.device.put(image), **options)
    Image.fromarray(image).save(file := draw.folder / "photo.bmp")

    def batched(images, **options):
        return vo.Detections.concatenate(vo.Detector(vo.load_model("people"), **options).detect_batch(images)[1:])

    def from_file(inputs, **options):
        return next((result.detections for result in vo.detect_files(inputs, **options)), None)

    function, given = draw.one(
        (vo.detect_people, {"image": draw.placed(draw.one(image, image.transpose(2, 0, 1)))}),
        (batched, {"images": draw.placed(np.stack([image[::-1], image]))}),
        (from_file, {"inputs": file, "device": draw.device.name}),
    )
    return function, given | options, lambda found: assert_array_equal(found == expected, True)


@case(5)
def opencv_descriptor(draw):
    cell, stride = np.array(draw.pair(8, 2)), np.array(draw.pair(8, 2))
    block = cell * draw.pair(3)
    window = block + stride * (np.array(draw.pair(3)) - 1)
    settings = (*(tuple(size.tolist()) for size in (window, block, stride, cell)), draw.size(18, 4))
    image, grid = draw.pixels(window[::-1] + draw.pair(20)), {"winStride": draw.pair(12), "padding": draw.pair(9)}
    expected = cv2.HOGDescriptor(*settings).compute(image, **grid)
    return (
        opencv.HOGDescriptor(*settings).compute,
        {"img": draw.placed(image), **grid},
        close(expected, BLOCK_TOLERANCE),
    )


@case(1)
def opencv_scan(draw):
    ours, theirs = opencv.HOGDescriptor(), cv2.HOGDescriptor()
    for descriptor in (ours, theirs):
        descriptor.setSVMDetector(opencv.HOGDescriptor_getDefaultPeopleDetector())
    image = STREET[180 : 180 + draw.size(170, 128), 545 : 545 + draw.size(100, 64)].copy()
    options = {"winStride": (draw.one(4, 8),) * 2, "scale": draw.one(1.05, 1.2), "groupThreshold": draw.one(0, 2)}
    expected = theirs.detectMultiScale(image, **options)[0]
    return (
        ours.detectMultiScale,
        {"img": draw.placed(image), **options},
        lambda found: assert_array_equal(found[0], expected),
    )


@case(3)
def opencv_rectangles(draw):
    given = draw.boxes(draw.size(60)) // 8 + (0, 0, 20, 20)
    arguments = {"rectList": given.tolist(), "groupThreshold": draw.size(3), "eps": draw.one(0.1, 0.2, 0.5)}
    expected = cv2.groupRectangles(*arguments.values())
    return opencv.groupRectangles, arguments, lambda found: list(map(assert_array_equal, found, expected))


@case(5)
def skimage_hog(draw):
    cell, cells = draw.pair(12), draw.pair(3)
    image = draw.pixels(np.multiply(cell, cells) + draw.pair(20))
    options = {"orientations": draw.size(20), "pixels_per_cell": cell, "cells_per_block": cells}
    options |= {
        "block_norm": draw.one("L1", "L1-sqrt", "L2", "L2-Hys"),
        "channel_axis": -1 if image.ndim == 3 else None,
    }
    return our_skimage.hog, {"image": draw.placed(image), **options}, close(skimage.feature.hog(image, **options), 1e-6)


def mutated(draw, file):
    """Cut a file short, or change a few of its bytes."""
    data = np.fromfile(file, np.uint8)
    data = data[: draw.one(len(data), draw.size(len(data)))]
    data[draw.rng.integers(len(data), size=3)] = draw.rng.choice(list(b'0-9e.",:[]{}<>/ \n\0\xff'), 3)
    data.tofile(file)


@case(3)
def model_files(draw):
    model = random_model(draw.rng, draw.pair(2), vo.HogSpec(bins=draw.size(4)))
    vo.save_model(model, file := draw.folder / f"model.{draw.one('npz', 'xml', 'yml', 'json', 'yml.gz')}")
    if draw.one(False, True):
        mutated(draw, file)
        return vo.load_model, {"name_or_path": file}, None
    return vo.load_model, {"name_or_path": file}, lambda found: assert_array_equal(found.weights, model.weights)


@case(2)
def evaluation(draw):
    true, found = draw.boxes(draw.size(5)), draw.boxes(draw.size(9))
    found, own = np.vstack([found, true + 1]), {"image_id": 1, "category_id": 1, "iscrowd": 0, "area": 1}
    scores = draw.rng.random(len(found), np.float32)

    def records(given):
        return [
            {**own, "id": i + 1, "bbox": [*box[:2], box[2] - box[0], box[3] - box[1]]}
            for i, box in enumerate(given.tolist())
        ]

    data = {
        "info": {},
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "annotations": records(true),
        "categories": [{"id": 1}],
    }
    (file := draw.folder / "labels.json").write_text(json.dumps(data))
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(file)
        results = [record | {"score": float(score)} for record, score in zip(records(found), scores, strict=True)]
        oracle = COCOeval(truth, truth.loadRes(results), "bbox")
        oracle.evaluate()
        oracle.accumulate()
    arguments = {"detector": [vo.Detections(found, scores)], "dataset": file, "aspect": None, "progress": False}
    if draw.one(False, True):
        mutated(draw, file)
        return vo.evaluate, arguments, None
    return (
        vo.evaluate,
        arguments,
        lambda result: assert_allclose(result.ap, oracle.eval["precision"][:, :, 0, 0, 2].mean()),
    )


@case(1)
def annotations(draw):
    folder = draw.folder / (kind := draw.one("txt", "xml"))
    folder.mkdir(exist_ok=True)
    Image.new("L", (10, 10)).save(folder / "a.bmp")
    corners = "<xmin>3</xmin><ymin>4</ymin><xmax>8</xmax><ymax>7</ymax>"
    xml = f"<annotation><object><name>0</name><bndbox>{corners}</bndbox></object></annotation>"
    (file := folder / f"a.{kind}").write_text(xml if kind == "xml" else "0 0.5 0.5 0.6 0.4")
    arguments = {"path": folder, "category": 0, "split": None, "images": None}
    if draw.one(False, True):
        mutated(draw, file)
        return vo.read_annotations, arguments, None
    return vo.read_annotations, arguments, lambda found: assert_allclose(found[0].boxes_xyxy, [[2, 3, 8, 7]])


@case(0.2)
def plots(draw):
    model, image = random_model(draw.rng, draw.pair(2)), draw.pixels(draw.pair(40, 24))
    result = vo.evaluate([vo.Detections(draw.boxes(2), [1, 2])], [("", draw.boxes(2))])
    function, arguments = draw.one(
        (vo.plot.detections, {"image": draw.placed(image), "found": vo.Detections(draw.boxes(2), [1, 2])}),
        (vo.plot.hog, {"blocks": draw.placed(model.weights), "spec": model.spec}),
        (vo.plot.weights, {"model": model}),
        (vo.plot.scores, {"margins": draw.placed(model.weights[0]), "model": model, "stride": 8}),
        (draw.one(vo.plot.miss_rate, vo.plot.precision_recall), {"results": result}),
    )
    return (
        lambda **given: function(**given, ax=Figure().subplots()),
        arguments,
        lambda ax: assert_array_equal(ax.has_data(), True),
    )


@case(0.03)
def training(draw):
    image, true = shapes.scene(draw.rng)
    arguments = {"dataset": [(image, true)], "rounds": 1, "min_height": 30, "held_out": 0, "mirror": True, "seed": 1}

    def check(model):
        assert vo.evaluate(model, [(image, true)], progress=False).ap50 == 1

    return lambda **given: vo.train(**given, progress=False), arguments, check


def run(count, seed=0, device="cpu"):
    """Return how many calls were checked, refused, and answered though spoilt."""
    cv2.setNumThreads(1)
    tally, weights = collections.Counter(), np.array(list(CASES.values()))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for number in range(seed * 10**9, seed * 10**9 + count):
            draw = Draw(number, Device(device), Path(folder))
            make = list(CASES)[draw.rng.choice(len(CASES), p=weights / weights.sum())]
            name = odd = None
            try:
                function, arguments, check = make(draw)
                if draw.rng.random() < 0.25:
                    name = draw.one(*arguments)
                    # The large ones are valid sizes of a result, but gigabytes.
                    odd = draw.one(*ODD[len(LARGE) * (name in ("shape", "pad_width", "padding")) :])
                    arguments[name], check = odd, None
                if check:
                    check(function(**arguments))
                    tally["checked"] += 1
                    continue
                try:
                    function(**arguments)
                    tally["answered"] += 1
                except (FileNotFoundError, NotADirectoryError, TypeError, ValueError):
                    tally["refused"] += 1
            except Exception as error:
                error.add_note(f"in call {number}, of {make.__name__}, with {name} = {odd!r}")
                raise
    return tally


if __name__ == "__main__":
    faulthandler.enable()
    print(dict(run(*(int(word) if word.isdigit() else word for word in sys.argv[1:]))))
