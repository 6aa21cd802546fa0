"""Class names and a model's own range of heights, from the model to each kind of output."""

import csv
import io
import json
import math
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import visionops as vo
from tests.helpers.support import PHOTO, detect


def named(model, name, **fields):
    return replace(model, class_names=[name] if name else [], **fields)


def twice(network, names):
    """Return the people model with each of its scores given for two classes."""
    layers = list(network.network.layers)
    for index in range(-3, 0):
        order = [0, 0, 1, 2, 3, 4]
        layers[index] = layers[index]._replace(
            weights=layers[index].weights[..., order], bias=layers[index].bias[order]
        )
    return replace(network, network=vo.Network(layers), class_names=names)


@pytest.mark.parametrize("kind", ["people", "opencv-people"])
def test_models_with_different_names_never_suppress_each_other(fast_device, photo, kind):
    model, image = vo.load_model(kind), fast_device.put(photo)
    alone = vo.Detector(model).detect(image)
    assert set(alone.class_names) == {"person"}
    detector = vo.Detector([named(model, name) for name in ("cat", "dog", "Cat", None)])
    found = detector.detect(image)
    assert detector.names == found.names == {0: "cat", 1: "dog"}
    assert len(found) == 3 * len(alone)
    for name in ("cat", "dog", "2"):
        assert_array_equal(found[found.class_names == name].boxes_xyxy, alone.boxes_xyxy)
    assert detector.detect_batch(fast_device.put(np.stack([photo] * 2))) == [found] * 2


def test_ids_are_kept_unless_they_clash(people):
    network = twice(vo.load_model("people"), ["ant", "bee"])
    models = [named(people, "bee"), network, named(people, "cow", class_id=2), named(people, "bee", class_id=9)]
    assert vo.Detector(network).names == {0: "ant", 1: "bee"}
    assert vo.Detector(models).names == {0: "bee", 1: "ant", 2: "cow", 9: "bee"}


@pytest.mark.parametrize("names", ["cat", ["cat"], ["cat", "Cat"], ["cat", ""]])
def test_a_network_has_one_name_for_each_class(names):
    with pytest.raises((TypeError, ValueError), match="class_names"):
        twice(vo.load_model("people"), names)


@pytest.mark.parametrize("kind", ["people", "opencv-people"])
def test_a_models_tallest_object_is_only_a_default(photo, kind):
    model = vo.load_model(kind)
    limited = replace(model, max_height=100)
    assert vo.Detector(limited).detect(photo) == vo.Detector(model, max_height=100).detect(photo)
    assert vo.Detector(limited, max_height=math.inf).detect(photo) == vo.Detector(model).detect(photo)
    assert vo.Detector(limited).detect(photo) != vo.Detector(model).detect(photo)
    assert vo.Detector(limited, min_height=110).heights == ((110, math.inf),)


def test_downscale_shrinks_the_first_level_as_far_as_min_height_allows(fast_device, photo):
    model, doubled = vo.load_model("people"), fast_device.put(photo.repeat(2, 0).repeat(2, 1))
    found = vo.Detector(replace(model, downscale=2), min_height=28).detect(doubled)
    assert_allclose(found.boxes_xyxy, 2 * vo.Detector(model).detect(photo).boxes_xyxy, atol=0.5)
    assert vo.Detector(replace(model, downscale=2)).detect(photo) == vo.Detector(model).detect(photo)


NAMES = ["=1+1", 'a,"b"\n\x1b[31m']


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    vo.save_model(twice(vo.load_model("people"), NAMES), "two.npz")
    return lambda *options: detect(str(PHOTO), "--model", "two.npz", "--quiet", *options)


def test_names_are_written_as_text(run):
    (record,) = json.loads(run("--format", "json").stdout)
    assert {(own["class_id"], own["class_name"]) for own in record["detections"]} == set(enumerate(NAMES))
    rows = csv.DictReader(io.StringIO(run("--format", "csv").stdout_bytes.decode(), newline=""))
    assert {row["class_name"] for row in rows} == {"'=1+1", NAMES[1]}
    _, header, *lines = run().stdout.splitlines()
    assert header.split()[-2:] == ["class", "name"]
    assert {tuple(line.split()[5:]) for line in lines} == {("0", "=1+1"), ("1", r'a,"b"\n\x1b[31m')}


def test_coco_categories_are_found_by_name(run, tmp_path):
    def with_categories(*names):
        categories = [{"id": index, "name": name} for index, name in enumerate(names)]
        data = {"images": [{"id": 1, "file_name": PHOTO.name}], "categories": categories}
        (tmp_path / "truth.json").write_text(json.dumps(data))
        return run("--format", "coco", "--coco-ids", "truth.json")

    assert [own["category_id"] for own in json.loads(with_categories("x", NAMES[1], NAMES[0]).stdout)[:2]] == [2, 1]
    assert "is not one" in with_categories(NAMES[0], "other").stderr
