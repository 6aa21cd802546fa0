"""A network as a detector's head, against the primitives composed and a plain convolution."""

import dataclasses
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import visionops as vo
from tests.helpers import reference
from tests.helpers.support import random_model, random_network_model
from visionops.geometry import boxes, network_plan
from visionops.ops.dispatch.arrays import operand
from visionops.structures.network_model import strides_and_halo

ONE_LEVEL = (1, 4096)


def every_box(model, **options):
    return vo.Detector(model, threshold=0, overlap=1, clip=False, **options)


def expected_boxes(image, model):
    """Return the box, score and class of each position on one level, at the image's own size."""
    shape, image = np.array(image.shape[:2]), np.atleast_3d(image)
    spare = -shape % 8
    padded = np.pad(image, ((12, 12 + spare[0]), (12, 12 + spare[1]), (0, 0)), "edge")
    blocks = vo.hog_blocks(padded, channel_axis=-1)[1:-1, 1:-1]
    small = reference.resize(image.astype(float), tuple(np.maximum((shape + 2) // 4, 1)))
    colours = np.pad(small, ((0, 2), (0, 2), (0, 0)), "edge")[: 2 * blocks.shape[0], : 2 * blocks.shape[1]]
    tensors, rows = reference.network_tensors(model.network, blocks, colours * np.ones(3)), []
    for number, stride in zip(model.network.outputs, (16, 8), strict=True):
        for y, x in np.ndindex(tensors[number].shape[:2]):
            *margins, left, top, right, bottom = tensors[number][y, x]
            box = (
                np.tile(np.multiply((x, y), stride) + 4, 2)
                + np.exp([left, top, right, bottom]) * (-1, -1, 1, 1) * stride
            )
            if min(box[3], shape[0]) - max(box[1], 0) >= 1 and min(box[2], shape[1]) > max(box[0], 0):
                rows += [(*box, 1 / (1 + np.exp(-margin)), model.class_id + k) for k, margin in enumerate(margins)]
    return np.reshape(rows, (-1, 6))


def assert_every_box(found, expected):
    assert len(found) == len(expected)
    rows = np.column_stack([found.boxes_xyxy, 100 * found.scores, found.class_ids])
    distances = np.abs(rows[:, None] - expected * (1, 1, 1, 1, 100, 1)).max(axis=2, initial=0)
    assert distances.min(axis=0, initial=1).max(initial=0) < 2e-3
    assert (np.diff(found.scores) <= 0).all()


@pytest.mark.boundscheck
@pytest.mark.generic_cpu
def test_every_kind_of_layer_on_a_batch(device, rng):
    model = random_network_model(rng, (5, 3), classes=2, class_id=4, object_sizes=ONE_LEVEL)
    images = rng.integers(0, 256, (2, 37, 21, 3), np.uint8)
    for image, found in zip(images, every_box(model).detect_batch(device.put(images)), strict=True):
        assert_every_box(found, expected_boxes(image, model))


@pytest.mark.boundscheck
@given(seed=st.integers(0, 2**32))
def test_any_size_and_width(fast_device, seed):
    rng = np.random.default_rng(seed)
    model = random_network_model(rng, rng.integers(1, 130, 2), rng.integers(1, 4), object_sizes=ONE_LEVEL)
    image = rng.integers(0, 256, (*rng.integers(1, 100, 2), rng.choice([1, 3])), np.uint8)
    given = image / np.float32(255) if seed % 2 else image
    assert_every_box(every_box(model).detect(fast_device.put(given)), expected_boxes(image, model))


def test_later_scans_of_one_size_see_their_own_pixels(device, rng):
    """From the third on they are a CUDA graph."""
    model = random_network_model(rng, (5, 3), object_sizes=ONE_LEVEL)
    for image in rng.integers(0, 256, (4, 9, 12, 3) if device.slow else (6, 50, 70, 3), np.uint8):
        assert_every_box(every_box(model).detect(device.put(image)), expected_boxes(image, model))


@pytest.mark.boundscheck
def test_a_list_of_different_sizes_gives_what_each_does_alone(device, rng):
    model = random_network_model(rng, (5, 3), object_sizes=(1, 24))
    shapes = [(9, 30, 3), (17, 8, 3)] if device.slow else [(*rng.integers(1, 200, 2), 3) for _ in range(40)]
    images = [rng.integers(0, 256, shape, np.uint8) for shape in shapes]
    if not device.slow:
        others = images[:3], images[3:6]
        images += [
            np.zeros((0, 9, 3), np.uint8),
            *(own[::-1, :, 0] for own in others[0]),
            *(own / 255 for own in others[1]),
        ]
    for clip in (False, True)[: 2 - device.slow]:
        detector, placed = vo.Detector(model, threshold=0.3, min_height=2, clip=clip), list(map(device.put, images))
        assert detector.detect_batch(placed) == (alone := list(map(detector.detect, placed)))
        assert sum(map(len, alone)) >= len(images)


def test_an_iterator_may_reuse_its_memory(fast_device, photo):
    frames, detector = [photo, photo[:, ::-1].copy()], vo.Detector(vo.load_model("people"))
    memory = fast_device.put(np.empty_like(photo))
    found = detector.detect_batch(vo.const(frame, out=memory) for frame in frames)
    assert found == [detector.detect(fast_device.put(frame)) for frame in frames]


def test_suppression_is_that_of_nms_when_the_first_list_overflows(fast_device, rng, monkeypatch):
    model, images = (
        random_network_model(rng, classes=2, object_sizes=ONE_LEVEL),
        rng.integers(0, 256, (5, 150, 170, 3), np.uint8),
    )
    expected = [
        vo.nms(vo.Detector(model, threshold=0, overlap=1).detect(fast_device.put(own)), 0.2, relative_to="union")
        for own in images
    ]
    monkeypatch.setattr("visionops.cuda.hits.FIRST_CAPACITY", 1500)
    backend = operand(images := fast_device.put(images), "images").backend
    monkeypatch.setattr(backend, "BUDGET", backend.BUDGET._replace(chunk_bytes=1 << 20))
    assert vo.Detector(model, threshold=0, overlap=0.2).detect_batch(images) == expected


def with_budget(monkeypatch, image, size):
    backend = operand(image, "image").backend
    monkeypatch.setattr(backend, "BUDGET", backend.BUDGET._replace(network_bytes=size))
    return backend.BUDGET


@pytest.mark.boundscheck
def test_tiles_change_no_bit(fast_device, rng, monkeypatch):
    model, image = random_network_model(rng, object_sizes=(1, 100)), rng.integers(0, 256, (2, 333, 411, 3), np.uint8)
    whole = every_box(model).detect_batch(image := fast_device.put(image))
    budget = with_budget(monkeypatch, image, 300_000)
    assert len(network_plan.plan_network(((333, 411),), (1, 4096, 1), model.network, budget).chunks) > 8
    assert every_box(model).detect_batch(image) == whole


def test_tiles_change_no_bit_of_the_people_model(fast_device, photo, monkeypatch):
    model, image = vo.load_model("people"), fast_device.put(np.tile(photo, (4, 3, 1)))
    whole = vo.detect_people(image, threshold=0.01)
    budget = with_budget(monkeypatch, image, 30 << 20)
    assert len(network_plan.plan_network(((2304, 2304),), (1, 4096, 1), model.network, budget).chunks) >= 4
    assert vo.detect_people(image, threshold=0.01) == whole
    assert strides_and_halo(model.network)[1] < 600


def test_threads_change_no_bit(photo, monkeypatch):
    expected = vo.detect_people(photo, threshold=0.01)
    monkeypatch.setattr("visionops.cpu.runtime.threads.are_cores_contended", lambda: True)
    assert vo.detect_people(photo, threshold=0.01) == expected


def constant_model(distances, stride=1, **options):
    """Every position gives a box that reaches so many pixels to the left, top, right and bottom."""
    bias = [0, *np.log(np.divide(distances, 8 * stride))]
    return vo.NetworkModel(vo.Network([vo.Layer(np.zeros((1, 1, 36, 5)), bias, stride, relu=False)]), **options)


def test_each_level_reports_its_own_sizes():
    found = every_box(constant_model([20] * 4, object_sizes=(8, 60))).detect(np.zeros((375, 375), np.uint8))
    assert np.unique(boxes.sizes(found.boxes_xyxy).round()).tolist() == [40, 100, 250]
    found = every_box(constant_model([5] * 4, object_sizes=(2, 60))).detect(np.zeros((375, 375), np.uint8))
    assert np.unique(boxes.sizes(found.boxes_xyxy).round()).tolist() == [10]


def test_heights_bound_what_is_reported(photo):
    everyone = vo.detect_people(photo, threshold=0.05)
    heights = boxes.sizes(everyone.boxes_xyxy)[:, 1]
    assert (
        vo.detect_people(photo, threshold=0.05, min_height=40, max_height=100)
        == everyone[(heights >= 40) & (heights <= 100)]
    )
    taller = vo.detect_people(photo, min_height=100)
    assert boxes.sizes(taller.boxes_xyxy)[:, 1].min() >= 100


def test_a_higher_minimum_saves_work(photo, monkeypatch):
    plan, areas = network_plan.plan_network, []
    monkeypatch.setattr(network_plan, "plan_network", lambda *args: areas.append(args[1][0] ** -2) or plan(*args))
    for height in (None, 140, 7):
        vo.detect_people(photo, min_height=height)
    assert_allclose(np.divide(areas, areas[0]), [1, 1 / 4, 4])


def test_suppression_keeps_a_box_within_a_much_larger_one():
    models = [constant_model([reach] * 4, object_sizes=ONE_LEVEL) for reach in (10, 20, 21)]
    found = vo.Detector(models, clip=False).detect(np.zeros((8, 8), np.uint8))
    assert_allclose(boxes.sizes(found.boxes_xyxy)[:, 0], [20, 40], rtol=1e-6)


def test_windows_and_networks_in_one_detector(fast_device, photo):
    models = [vo.load_model("people"), dataclasses.replace(vo.load_model("opencv-people"), class_id=1)]
    found = vo.Detector(models, stride=16).detect(image := fast_device.put(photo))
    assert found[found.class_ids == 0] == vo.detect_people(image)
    assert found[found.class_ids == 1] == vo.Detector(models[1], stride=16).detect(image)
    assert (np.diff(found.scores) <= 0).all()


@pytest.mark.parametrize("option", ["stride", "levels_per_octave", "border"])
def test_a_windows_option_names_the_model_that_has_it(photo, option):
    with pytest.raises(ValueError, match=f"only a linear window has {option}.*people-inria"):
        vo.detect_people(photo, **{option: 8})


def test_what_needs_a_window_says_so(rng):
    blocks, people = np.zeros((20, 20, 36), np.float32), vo.load_model("people")
    for call in (vo.score_windows, vo.detect_windows):
        with pytest.raises(TypeError, match=r"people is a network.*people-inria"):
            call(blocks, people)
    assert vo.score_windows(blocks, random_model(rng, (1, 1))).shape == (20, 20)


def test_overflow_is_an_error(fast_device, rng):
    layers = [vo.Layer(np.full((1, 1, 36, 1), 3e38), [0]), vo.Layer(np.zeros((1, 1, 1, 5)), np.zeros(5), relu=False)]
    with pytest.raises(ValueError, match="overflowed"):
        vo.Detector(vo.NetworkModel(vo.Network(layers))).detect(
            fast_device.put(rng.integers(0, 256, (32, 16), np.uint8))
        )


def zeros(*shape, **options):
    return vo.Layer(np.zeros(shape), np.zeros(shape[3]), **options)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([zeros(3, 3, 36, 5)], "padded by half"),
        ([zeros(1, 1, 36, 5, stride=3)], "stride 1 or 2"),
        ([zeros(1, 1, 3, 5, source=1)], "finer than the blocks"),
        ([zeros(1, 1, 36, 4)], "a channel for each class"),
        ([zeros(1, 1, 36, 5), zeros(1, 1, 36, 6, source=0)], "a channel for each class"),
        ([zeros(1, 1, 36, 5, source=2)], "source of layer 0"),
        ([zeros(1, 1, 36, 5), zeros(1, 1, 5, 5, stride=2, skip=2)], "but its skip"),
        ([zeros(1, 1, 36, 6), zeros(1, 1, 6, 5, skip=2)], "do not fit"),
        ([zeros(1, 1, 36, 5), *[zeros(1, 1, 5, 5, stride=2)] * 9], "may reach"),
    ],
)
def test_layers_must_suit_a_scan(layers, message):
    with pytest.raises(ValueError, match=message):
        vo.NetworkModel(vo.Network(layers))


def test_it_survives_pickling(photo):
    model = pickle.loads(pickle.dumps(vo.load_model("people")))
    assert not model.network.layers[0].weights.flags.writeable
    assert vo.Detector(model).detect(photo) == vo.detect_people(photo)
