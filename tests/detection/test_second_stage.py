import dataclasses
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import visionops as vo
from tests.helpers import reference
from tests.helpers.support import PEDESTRIANS, random_model, random_network
from visionops.cpu import suppression
from visionops.cpu.network.crops import crops
from visionops.geometry import boxes
from visionops.geometry.scan_plan import sources
from visionops.ops.dispatch.arrays import operand
from visionops.ops.pixels import Images
from visionops.postprocess.candidates import Candidates
from visionops.structures.network import Layer, Network
from visionops.structures.second_stage import SecondStage


def random_regions(rng, count, images):
    """Shrunk and enlarged, mirrored or not, and inside, across and wholly outside the edge."""
    levels = rng.integers(1, 150, (count, 2))
    corners = rng.integers(-40, levels + 8)
    return np.column_stack([np.sort(rng.integers(images, size=count)), levels, corners, rng.integers(2, size=count)])


def outputs_on(device, images, table, shape, network):
    source = operand(device.put(images), "images")
    with Images(source, source.view) as converted:
        return source.backend.crop_outputs(converted.pixels, sources(converted.shapes), table, shape, network)


@pytest.mark.boundscheck
@pytest.mark.parametrize("channels", [1, 3])
def test_a_crop_is_a_window_on_a_resized_image(rng, channels):
    images, table = rng.integers(0, 256, (2, 61, 47, channels), np.uint8), random_regions(rng, 60, 2)
    for crop, (image, rows, columns, top, left, mirrored) in zip(crops(images, table, (24, 16)), table, strict=True):
        level = np.pad(reference.resize(images[image].astype(float), (rows, columns)).mean(axis=2), 40, "edge")
        expected = level[top + 40 : top + 64, left + 40 : left + 56]
        assert_allclose(crop, expected[:, ::-1] if mirrored else expected, atol=0.5001)


NETWORKS = [
    ((16, 16), []),
    ((24, 32), [(1, 1, 0, 3), (2, 1, 1, 17)]),
    ((40, 24), [(3, 2, 1, 5)]),
    ((32, 48), []),  # a sum longer than the GPU stages at once
    ((128, 64), [(1, 1, 0, 32), (3, 1, 1, 48), (3, 2, 1, 64), (3, 1, 1, 64)]),
    ((64, 200), [(5, 3, 4, 33), (2, 2, 0, 16)]),
]


@pytest.mark.boundscheck
@pytest.mark.parametrize(("shape", "convolutions"), NETWORKS)
@pytest.mark.parametrize(("channels", "count"), [(1, 1), (3, 5), (3, 131)])
def test_the_network_is_the_primitives_composed(device, rng, shape, convolutions, channels, count):
    if device.slow and (shape[0] > 40 or count > 5 or (count > 1) != (shape == (24, 32))):
        pytest.skip("too large for the simulator; needs a GPU")
    network = random_network(rng, shape, convolutions)
    images, table = rng.integers(0, 256, (2, 61, 47, channels), np.uint8), random_regions(rng, count, 2)
    blocks = vo.hog_blocks(crops(images, table, shape), channel_axis=None)
    expected = [reference.network_outputs(own, network) for own in blocks]
    assert_allclose(outputs_on(device, images, table, shape, network), expected, atol=2e-5)


def test_later_calls_see_their_own_pixels_and_regions(device, rng):
    """The GPU rounds these counts up to one, and repeats the launches that it has recorded."""
    shape, network = NETWORKS[0][0], random_network(rng, *NETWORKS[0])
    for count in (2, 2, 2) if device.slow else (129, 136, 131, 133):
        images, table = rng.integers(0, 256, (2, 61, 47, 3), np.uint8), random_regions(rng, count, 2)
        blocks = vo.hog_blocks(crops(images, table, shape), channel_axis=None)
        expected = [reference.network_outputs(own, network) for own in blocks]
        assert_allclose(outputs_on(device, images, table, shape, network), expected, atol=2e-5)


def test_chunks_change_nothing(fast_device, rng, monkeypatch):
    shape, network, table = NETWORKS[1][0], random_network(rng, *NETWORKS[1]), random_regions(rng, 50, 7)
    images = rng.random((7, 61, 47, 3), np.float32)
    whole = outputs_on(fast_device, images, table, shape, network)
    monkeypatch.setattr(f"visionops.{fast_device.name}.network.second_stage.CHUNK_ITEMS", 10_000)
    assert_array_equal(outputs_on(fast_device, images, table, shape, network), whole)


def constant_stage(outputs, **options):
    network = Network([Layer(np.zeros((3, 1, 36, 5)), outputs, relu=False)])
    return SecondStage(network, crop_shape=(32, 16), object_height=24, min_margin=-np.inf, **options)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"second_look": np.inf}, [4, -8, 20, 24]),
        ({"mirror": False}, [8, -16, 24, 16]),
        ({"mirror": True}, [4, -16, 20, 16]),  # the mirror image's shift across cancels the other
    ],
)
def test_outputs_move_the_box(fast_device, rng, options, expected):
    stage = constant_stage([1, 0.125, -0.25, 0, 0], calibration=(2, -1), **options)
    model = random_model(rng, (3, 1), second_stage=dataclasses.replace(stage, object_height=32))
    found = vo.Detector(model, threshold=0, border=0, clip=False).detect(fast_device.put(np.zeros((32, 16), np.uint8)))
    assert_allclose(found.boxes_xyxy, [expected])
    assert_allclose(found.scores, [1 / (1 + np.exp(-(2 * (1 - np.log1p(np.exp(-1))) - 1)))], rtol=1e-6)


@pytest.mark.boundscheck
@pytest.mark.parametrize("overlap", [0.3, 0.5])
def test_groups_are_those_of_each_image_alone(rng, overlap):
    corners = rng.uniform(-20, 60, (400, 2))
    found = Candidates(
        rng.integers(9, size=400), np.hstack([corners, corners + rng.uniform(20, 45, (400, 2))]), rng.normal(size=400)
    )
    order, leader, leading = suppression.leaders(*found, overlap)
    ranked = found.take(order)
    assert_array_equal(order, np.lexsort((-found.margins, found.image)))
    pairs, kept = boxes.iou(ranked.boxes, ranked.boxes), []
    for index in range(400):
        rivals = [
            other for other in kept if ranked.image[other] == ranked.image[index] and pairs[index, other] > overlap
        ]
        assert leader[index] == [*rivals, index][0]
        kept += [] if rivals else [index]
    assert_array_equal(leading, order[kept])
    assert_array_equal(suppression.survivors(*found, overlap), leading)


@pytest.mark.parametrize(("height", "min_height", "lost"), [(64, 8, 0), (32, 8, 0), (16, 8, 3), (8, 8, 6), (8, 16, 3)])
def test_an_enlarged_box_scores_lower(rng, height, min_height, lost):
    stage = dataclasses.replace(
        constant_stage([30, 0, 0, 0, 0]), object_height=32, size_penalty=3, calibration=(1, -30)
    )
    model = random_model(rng, (3, 1), second_stage=stage, min_height=min_height)
    detector = vo.Detector(model, threshold=0, border=0, min_height=height)
    assert_allclose(
        detector.detect(np.zeros((height, height // 2), np.uint8)).scores, [1 / (1 + np.exp(lost))], rtol=1e-5
    )


def test_boxes_that_agree_are_merged_and_score_higher():
    given = np.array([[0, 0, 10, 10], [1, 0, 11, 10], [50, 0, 60, 10.0]])
    merged = Candidates(np.zeros(3, int), given, np.log([4, 2 / 3, 4])).voted(0.5)  # scores of 0.8, 0.4 and 0.8
    assert_allclose(merged.boxes, [[0.2, 0, 10.2, 10], given[2]])
    assert_allclose(np.exp(merged.margins), [4 * np.hypot(0.8, 0.4), 4 * 0.8])


def test_overflow_is_an_error(device, rng):
    layers = [Layer(np.full((3, 1, 36, 1), 3e38), [0]), Layer(np.zeros((1, 1, 1, 5)), np.zeros(5))]
    model = random_model(
        rng, (3, 1), second_stage=dataclasses.replace(constant_stage([0] * 5), network=Network(layers))
    )
    with pytest.raises(ValueError, match="overflowed"):
        vo.Detector(model, border=0).detect(device.put(rng.integers(0, 256, (32, 16), np.uint8)))


@pytest.mark.parametrize(
    ("shape", "layers", "message"),
    [
        ((20, 16), [((1, 1, 36, 5), 1, 0)], "whole cells"),
        ((16, 16), [], "number of layers"),
        ((16, 16), [((1, 1, 35, 5), 1, 0)], "do not fit"),
        ((16, 16), [((2, 2, 36, 5), 1, 0)], "do not fit"),
        ((24, 16), [((1, 1, 36, 5), 1, 0)], "last layer"),
        ((16, 16), [((1, 1, 36, 5), 0, 0)], "stride"),
        ((16, 16), [((1, 1, 36, 5), 1, 9)], "padding"),
        ((256, 256), [((1, 1, 36, 3000), 1, 0), ((1, 1, 3000, 5), 31, 0)], "past the limits"),
    ],
)
def test_layers_must_fit(shape, layers, message):
    with pytest.raises(ValueError, match=message):
        SecondStage(
            Network([Layer(np.zeros(size), np.zeros(size[3]), *spacing) for size, *spacing in layers]),
            crop_shape=shape,
            object_height=8,
            min_margin=0,
        )


def detect(image, **options):
    return vo.Detector(vo.load_model("people-inria"), **options).detect(image)


class TestPeopleInria:
    """The built-in two-stage model, on the example photograph."""

    def test_it_finds_them(self, fast_device, photo):
        found = detect(fast_device.put(photo))
        overlaps = boxes.iou(found.boxes_xyxy, PEDESTRIANS)
        assert (overlaps.max(axis=1) > 0.6).all()
        assert (overlaps.max(axis=0) > 0.6).all()

    def test_devices_agree(self, fast_device, photo):
        found, expected = (detect(image, threshold=0.05) for image in (fast_device.put(photo), photo))
        assert_allclose(found.boxes_xyxy, expected.boxes_xyxy, atol=0.01)
        assert_allclose(found.scores, expected.scores, atol=1e-4)

    def test_bgr_and_grey_find_the_same_people(self, photo):
        for image in (photo[..., ::-1], (photo @ (0.299, 0.587, 0.114)).round().astype(np.uint8)):
            assert (boxes.iou(detect(image).boxes_xyxy, PEDESTRIANS).max(axis=0) > 0.6).all()

    @pytest.mark.parametrize("unit", [np.uint8(1), np.float32(1 / 255)])
    def test_a_batch_is_its_images(self, fast_device, photo, unit):
        images = np.stack([photo, np.zeros_like(photo), photo[:, ::-1], photo[::-1]] * 3) * unit
        detector = vo.Detector(vo.load_model("people-inria"), threshold=0.01)
        assert detector.detect_batch(fast_device.put(images)) == [
            detector.detect(fast_device.put(one)) for one in images
        ]

    def test_a_crowd_is_not_capped(self, fast_device, photo):
        left, top, right, bottom = detect(photo).boxes_xyxy[0].round().astype(int)
        crowd = np.tile(photo[top - 8 : bottom + 8, left - 8 : right + 8], (20, 60, 1))
        found = detect(fast_device.put(crowd))
        places = boxes.centres(found.boxes_xyxy) // (right - left + 16, bottom - top + 16)
        assert len(np.unique(places, axis=0)) == 1200
        assert len(found) < 1260

    @pytest.mark.parametrize("shape", [(0, 0), (1, 1), (1, 500), (500, 1), (64, 20), (300, 300)])
    def test_small_and_blank_images_hold_nobody(self, fast_device, shape):
        assert len(detect(fast_device.put(np.zeros(shape, np.uint8)))) == 0

    def test_it_survives_pickling(self, photo):
        model = pickle.loads(pickle.dumps(vo.load_model("people-inria")))
        assert not model.second_stage.network.layers[0].weights.flags.writeable
        assert vo.Detector(model).detect(photo) == detect(photo)
