"""Training on several classes, from another network's weights, and for a range of sizes."""

import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from typer.testing import CliRunner

import visionops as vo
from tests.helpers import shapes
from tests.helpers.support import random_network_model, run_python
from visionops.cli import app
from visionops.ops.network import network_inputs
from visionops.training import checks

torch = pytest.importorskip("torch")
pytest.importorskip("sklearn")

from visionops.training.network import architecture, loss, pool, sizes, transfer  # noqa: E402
from visionops.training.torch_network import TorchNetwork  # noqa: E402

COLOURS = {"red": (220, 40, 40), "blue": (40, 40, 220)}


def balls(seed, count):
    """Two classes that differ only in colour, and that BGR would swap."""
    rng, (y, x), examples = np.random.default_rng(seed), np.mgrid[:160, :224], []
    for _ in range(count):
        image, boxes, names = shapes.scene(rng, objects=0)[0], [], rng.choice(list(COLOURS), 2)
        for half, name in enumerate(names):
            radius = rng.uniform(15, 28)
            left, top = rng.uniform((112 * half, 0), (112 * half + 112 - 2 * radius, 160 - 2 * radius))
            distance = np.hypot(x - left - radius, y - top - radius) / radius
            image[distance < 1], image[distance < 0.4] = COLOURS[name], 255
            boxes.append((left, top, left + 2 * radius, top + 2 * radius))
        examples.append(vo.Example(image, boxes, class_names=names, classes=list(COLOURS)))
    return examples


BALLS = balls(0, 40)
QUICK = {"steps": 2, "batch_size": 2, "progress": False}


@pytest.mark.slow
def test_one_command_learns_classes_that_differ_in_colour(fast_device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for split, examples in (("train", BALLS), ("test", balls(1, 12))):
        (folder := tmp_path / "balls" / split).mkdir(parents=True)
        for index, example in enumerate(examples):
            Image.fromarray(example.image).save(folder / f"{index}.png")
            pairs = zip(example.class_names, example.boxes_xyxy.reshape(-1, 2, 2).tolist(), strict=True)
            marks = [{"label": name, "points": points, "shape_type": "rectangle"} for name, points in pairs]
            (folder / f"{index}.json").write_text(json.dumps({"shapes": marks, "imagePath": f"{index}.png"}))

    def run(command):
        result = CliRunner().invoke(app, [*command.split(), "--device", fast_device.name], catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
        return result.stdout

    run("train balls --split train --steps 300 --batch-size 4")
    rows = run("evaluate balls --split test --model model.npz --json scores.json --plot worst.png").splitlines()[2:]
    assert [row.split()[0] for row in rows] == ["blue", "red", "Mean"]
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert min(own["ap50"] for own in scores["classes"].values()) > 0.9
    assert Image.open("worst.png").width > 500
    new = balls(2, 1)[0]
    found = vo.Detector("model.npz").detect(new.image)
    assert tuple(found.class_names[found.boxes_xyxy[:, 0].argsort()]) == new.class_names


def test_classes_are_numbered_as_the_data_set_has_them():
    model = vo.train(BALLS[:6], class_id=5, **QUICK)
    assert vo.Detector(model).names == {5: "red", 6: "blue"}
    tallest = max(np.ptp(example.boxes_xyxy[:, 1::2], axis=1).max() for example in BALLS[:6])
    assert model.max_height == np.ceil(1.5 * tallest)
    assert 14 < model.min_height < 30


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"network": False}, "finds one class, but the data set has red, blue"),
        ({"second_stage": True}, "leave out second_stage"),
        ({"start_from": "people-inria"}, "is a linear window"),
        ({"start_from": random_network_model(np.random.default_rng(0))}, "has other layers"),
        ({"min_height": 50, "max_height": 40}, "max_height must be at least"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        vo.train(BALLS[:6], **QUICK | options)


def test_one_class_gives_a_named_window():
    reds = [example.of_class("red") for example in BALLS[:8]]
    model = vo.train(reds, rounds=0, progress=False)
    assert (type(model), model.class_names, model.max_height < 90) == (vo.Model, ("red",), True)
    model = vo.train(BALLS[:8], rounds=0, progress=False, class_name="ball", max_height=np.inf)
    assert (model.class_names, model.max_height) == (("ball",), None)
    assert vo.evaluate(model, BALLS[8:12], class_name="ball", progress=False).objects == 8
    with pytest.raises(ValueError, match="start_from needs network"):
        vo.train(reds, start_from=None)


def test_a_network_starts_as_the_one_that_it_is_given(fast_device, rng, photo):
    people, network = vo.load_model("people"), TorchNetwork(architecture.architecture(2), rng, fast_device.name)
    blocks, colours = (torch.tensor(own, device=fast_device.name) for own in network_inputs(photo[None].copy()))
    network.start_from(transfer.with_classes(people, ["cart", "Person"], network.network()), blocks, colours.float())
    found = vo.Detector(replace(people, network=network.network(), class_names=["cart", "person"])).detect(photo)
    expected = vo.Detector(people).detect(photo)
    assert found.class_names.tolist() == expected.class_names.tolist()
    assert_allclose(found.boxes_xyxy, expected.boxes_xyxy, atol=0.01)
    assert_allclose(found.scores, expected.scores, atol=1e-4)
    # Learning normalises by the batch, which must change nothing either.
    fixed, learning = (network.forward(blocks, colours.float(), learning=own)[0] for own in (False, True))
    assert (fixed - learning).abs().mean() < 0.02


def test_an_object_raises_its_own_class_and_lowers_the_others():
    output = torch.zeros((1, 8, 8, 7), requires_grad=True)
    regions = torch.tensor([[0, 8, 8, 24, 24, 1, 1], [0, 40, 40, 56, 56, 1, 2]], dtype=torch.float32)
    loss.detection_loss(*loss.decode([output - torch.tensor([4, 4, 4, 0, 0, 0, 0])], [8]), regions).backward()
    expected = np.full((8, 8, 3), -1)
    expected[1:3, 1:3, 1] = expected[5:7, 5:7, 2] = 1
    assert_array_equal(-output.grad[0, ..., :3].sign(), expected)


def scene(shape, **heights):
    boxes = [(0, 0, height, height) for height in heights.values()]
    return vo.Example("", boxes, class_names=list(heights), shape=shape)


@pytest.mark.parametrize(
    ("shape", "small", "large"), [((480, 640), 40, 200), ((1080, 1920), 8, 100), ((3000, 4000), 600, 900)]
)
def test_the_scan_shows_small_objects_at_a_size_that_was_learnt(shape, small, large):
    example = scene(shape, small=small, large=large)
    enlargement, downscale, min_height = sizes.learn_sizes([example] * 3, ["small", "large"])
    held = next(pool.pictures_of(example, enlargement)).regions(["small", "large"])[0, 3]
    assert held > 27.9
    assert 0.7 * held < small / downscale < 1.1 * held
    assert round(sizes.OBJECT_SIZES[0] * downscale, 1) <= min_height < small


def test_objects_that_fill_their_image_set_no_limit():
    assert checks.CheckedDataset([scene((300, 400), a=100), scene((90, 90), a=50)], {}).max_height == 150
    assert checks.CheckedDataset([scene((300, 400), a=100), scene((90, 90), a=70)], {}).max_height is None


def test_a_rare_class_is_never_held_out_whole():
    examples = [replace(scene((90, 90), common=20), image=f"{index:02}") for index in range(30)]
    for seed in range(30):
        examples_with_one = [*examples[:seed], replace(examples[seed], class_names="rare"), *examples[seed + 1 :]]
        fitted, held = checks.hold_out(examples_with_one, 0.5, np.random.default_rng(seed))
        assert held
        assert ("rare",) in [example.class_names for example in fitted]


def test_pictures_of_a_rare_class_are_drawn_more_often():
    examples = [replace(BALLS[0], class_names="red" if index else "blue", shape=(160, 224)) for index in range(20)]
    pictures = [picture for example in examples for picture in pool.pictures_of(example)]
    (source := pool.Pool(pictures, "cpu", classes=list(COLOURS))).advance(0)
    assert source.repeats.tolist() == [2] + [1] * 19


def test_the_command_stops_openmp_spinning_before_it_loads():
    code = """
        import os, sys
        os.environ.pop("OMP_WAIT_POLICY", None)
        from visionops.cli import app
        loaded = {"torch", "sklearn", "numba.np.ufunc.omppool"} & set(sys.modules)
        app(["train", "no such folder"], standalone_mode=False)
        print(os.environ["OMP_WAIT_POLICY"], *loaded)
    """
    assert run_python(code) == "PASSIVE"
