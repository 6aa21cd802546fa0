import contextlib
import dataclasses
import io
import json
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import visionops as vo
from tests.helpers.support import PHOTO
from visionops.geometry import boxes


def person(x, height=100):
    return [x, 0, x + 0.41 * height, height]


def score(found, true, ignore=(), empty_images=0, **options):
    """One image with (box, score) pairs, and then images with nothing in them."""
    results = [vo.Detections([box for box, _ in found], [value for _, value in found])]
    dataset = [vo.Example("a.jpg", true, ignore)] + [vo.Example("b.jpg")] * empty_images
    return vo.evaluate(results + [vo.Detections()] * empty_images, dataset, **options)


def test_miss_rate_worked_by_hand():
    # Over 20 images, each false positive adds 0.05. The nine rates are 0.01, 0.018, 0.032 | 0.056 | 0.1, 0.18, ... 1.
    order = [0, 900, 100, 1000, 200]
    found = [(person(x), 1 - rank / 10) for rank, x in enumerate(order)]
    result = score(found, [person(x) for x in (0, 100, 200, 300)], empty_images=19)
    assert result.miss_rate == pytest.approx((0.75**3 * 0.5 * 0.25**5) ** (1 / 9))
    assert_allclose(result.false_per_image, [0, 0.05, 0.05, 0.1, 0.1])
    assert_allclose(result.recall, [0.25, 0.25, 0.5, 0.5, 0.75])
    assert result.at(0.8) == pytest.approx((0.8, 0.5, 2 / 3, 0.05))
    assert result.at(2) == (2, 0, 1, 0)
    assert (result.images, result.objects) == (20, 4)


def test_the_extremes():
    nothing, perfect = score([], [person(0)]), score([(person(0), 1)], [person(0)])
    assert (nothing.miss_rate, nothing.ap50, nothing.ap) == (1, 0, 0)
    assert (perfect.miss_rate, perfect.ap50, perfect.ap) == (0, 1, 1)


def test_a_second_box_on_one_person_is_false():
    result = score([(person(0), 0.9), (person(2), 0.8)], [person(0), person(500)])
    assert result.false_per_image.tolist() == [0, 1]


def test_tied_scores_cannot_be_split():
    for found in ([(person(0), 1), (person(900), 1)], [(person(900), 1), (person(0), 1)]):
        assert score(found, [person(0), person(500)]).miss_rate == pytest.approx(0.5 ** (1 / 9))


def test_widths_are_standard_for_people_only():
    window = [([-29.5, 0, 70.5, 100], 1)]
    standard, given = score(window, [person(0)]), score(window, [person(0)], aspect=None)
    assert (standard.miss_rate, standard.ap50, standard.aspect) == (0, 0, 0.41)
    assert given.miss_rate == 1
    car = score([([20, 0, 220, 50], 1)], [[0, 0, 200, 50]])
    assert (car.miss_rate, car.aspect) == (0, None)


def test_a_region_absorbs_any_number_but_a_true_box_comes_first():
    found = [(person(x), 1 - x / 1000) for x in (0, 100, 200)]
    result = score(found, [person(200), person(700)], [[0, 0, 400, 100]])
    assert (result.recall.tolist(), result.false_per_image.tolist()) == ([0.5], [0])


def test_small_and_unclear_boxes_are_ignored():
    found = [(person(0, 45), 0.9), (person(900, 39), 0.8), (person(800, 41), 0.7), (person(100), 0.6)]
    result = score(found, [person(0, 45), person(100)], ignore_below=50)
    assert (result.objects, result.false_per_image.tolist(), result.recall.tolist()) == (1, [1, 1], [0, 1])
    unclear = vo.Example("a.jpg", [person(0), person(100)], clarity=[1, 0.5])
    assert vo.evaluate([vo.Detections([person(0)], [1])], [unclear]).miss_rate == 0


def test_a_crowd_is_not_capped_at_cocos_hundred():
    true = [person(50 * i) for i in range(300)]
    assert score([(box, 0.5) for box in true], true).ap == 1


def test_a_crowd_takes_little_memory():
    true = np.array([person(50 * i) for i in range(3000)])
    tracemalloc.start()
    result = vo.evaluate([vo.Detections(true, np.ones(3000))], [vo.Example("a.jpg", true, true + 1e6)])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (result.ap, result.miss_rate) == (1, 0)
    assert peak < 20e6  # one table of all pairs is 72 MB


def pycocotools(annotations, records, categories):
    """Return its evaluation of eight images."""
    coco, cocoeval = (pytest.importorskip(f"pycocotools.{name}") for name in ("coco", "cocoeval"))
    with contextlib.redirect_stdout(io.StringIO()):
        truth, (images, kinds) = coco.COCO(), ([{"id": own} for own in ids] for ids in (range(8), categories))
        truth.dataset = {"info": {}, "images": images, "annotations": annotations, "categories": kinds}
        truth.createIndex()
        oracle = cocoeval.COCOeval(truth, truth.loadRes(records), "bbox")
        oracle.evaluate()
        oracle.accumulate()
        oracle.summarize()
    return oracle


@pytest.mark.parametrize("seed", range(12))
def test_ap_is_that_of_pycocotools(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(boxes, "_MOST_PAIRS", 20)
    rng = np.random.default_rng(seed)
    dataset, results, annotations, records = [], [], [], []
    for image in range(8):
        true = np.hstack([rng.integers(0, 60, (count := rng.integers(0, 9), 2)), rng.integers(8, 40, (count, 2))])
        crowd = rng.random(count) < 0.2
        near = np.repeat(true, 3, axis=0) + rng.integers(-3, 4, (3 * count, 4))
        found = np.vstack([near, rng.integers(1, 60, (rng.choice([0, 5, 130]), 4))])
        scores = rng.integers(1, 32, len(found)) / 32  # with ties
        corners = [np.hstack([part[:, :2], part[:, :2] + part[:, 2:]]) for part in (true, found)]
        dataset.append(vo.Example("", corners[0][~crowd], corners[0][crowd]))
        results.append(vo.Detections(corners[1], scores))
        own = {"image_id": image, "category_id": 1}
        for box, flag in zip(true.tolist(), crowd.tolist(), strict=True):
            annotations.append({**own, "id": len(annotations) + 1, "bbox": box, "area": 1, "iscrowd": flag})
        records += [{**own, "bbox": box, "score": value} for box, value in zip(found.tolist(), scores, strict=True)]
    oracle = pycocotools(annotations, records, [1])
    result = vo.evaluate(results, dataset)
    assert (result.ap, result.ap50) == pytest.approx(tuple(oracle.stats[:2]), abs=1e-12)


def test_each_class_and_their_mean_are_pycocotools(rng):
    names, dataset, results, annotations, records = np.array(["ant", "bee", "cow"]), [], [], [], []
    for image in range(8):
        true, kinds = np.hstack([rng.integers(0, 60, (9, 2)), rng.integers(8, 40, (9, 2))]), rng.integers(0, 3, 9)
        found = np.repeat(true, 15, axis=0) + rng.integers(-3, 4, (135, 4))  # past the cap, which is for each class
        guesses = np.where(rng.random(135) < 0.7, kinds.repeat(15), rng.integers(0, 3, 135))
        scores, crowd = rng.integers(1, 32, 135) / 32, rng.random(9) < 0.2
        edges, guessed = (np.hstack([part[:, :2], part[:, :2] + part[:, 2:]]) for part in (true, found))
        labels = {"class_names": names[kinds[~crowd]], "ignore_class_names": names[kinds[crowd]]}
        dataset.append(vo.Example("", edges[~crowd], edges[crowd], **labels))
        results.append(vo.Detections(guessed, scores, 2 - guesses, names=["Cow", "bee", "ant"]))
        for box, kind, flag in zip(true.tolist(), kinds.tolist(), crowd.tolist(), strict=True):
            own = {"image_id": image, "category_id": kind, "bbox": box}
            annotations.append(own | {"id": len(annotations) + 1, "area": 1, "iscrowd": flag})
        for box, kind, value in zip(found.tolist(), guesses.tolist(), scores, strict=True):
            records.append({"image_id": image, "category_id": kind, "bbox": box, "score": value})
    oracle = pycocotools(annotations, records, range(3))
    result = vo.evaluate(results, dataset)
    assert (result.ap, result.ap50) == pytest.approx(tuple(oracle.stats[:2]), abs=1e-12)
    assert list(result.classes) == names.tolist()
    assert_allclose([own.ap50 for own in result.classes.values()], oracle.eval["precision"][0, :, :, 0, 2].mean(0))


PETS = [vo.Example("a.jpg", [person(0), person(100), person(200, 50)], class_names=["cat", "<b>\x1b[1m", "cat"])]


def test_a_row_for_each_class_and_the_mean():
    found = vo.Detections([person(0), person(100), person(200, 50)], [0.9, 0.8, 0.7], names=["cat", "<b>\x1b[1m"])
    result = vo.evaluate([found], PETS)
    assert [line.split()[:3] for line in str(result).splitlines()[1:]] == [
        ["Class", "Objects", "AP50"],
        ["<b>\\x1b[1m", "1", "0.000"],
        ["cat", "2", "0.835"],
        ["Mean", "0.417", "0.417"],
    ]
    assert "<b>" not in result._repr_html_()
    assert result.at(0.75)[1:] == (1 / 3, 0.5, 1)
    assert [(own.class_name, own.box_xyxy[0], own.score) for own in result.misses] == [("<b>\x1b[1m", 100, 0)]
    assert [(own.class_name, own.box_xyxy[0]) for own in result.false_alarms] == [("cat", 100)]
    assert json.loads(json.dumps(result.to_dict()))["classes"]["cat"]["false_alarms"][0]["image"] == "a.jpg"


def test_classes_are_paired_by_name_and_never_guessed():
    cat = [vo.Detections([person(0), person(200, 50)], [1, 1], names=["Cat"])]
    with pytest.warns(UserWarning, match="does not know: <b>"):
        assert vo.evaluate(cat, PETS).ap50 == 1
    assert vo.evaluate(cat, [vo.Example("", cat[0].boxes_xyxy, class_names="kitten")]).ap50 == 1
    with pytest.raises(ValueError, match=r"finds dog, but the data set has boxes of .*cat"):
        vo.evaluate([vo.Detections(names=["dog"])], PETS)
    with pytest.raises(ValueError, match="no class names"):
        vo.evaluate([vo.Detections([person(0)], [1])], PETS)
    with pytest.raises(ValueError, match=r"boxes of b\.jpg have no class_names"):
        vo.evaluate(cat * 2, [*PETS, vo.Example("b.jpg", [person(0)])])


def test_mistakes_are_those_at_each_models_threshold(people, photo):
    found = vo.Detector(people, threshold=0).detect(photo)
    threshold = float(found.scores[1])
    models = [
        dataclasses.replace(people, class_names=[name], threshold=own) for name, own in (("a", threshold), ("b", 1))
    ]
    true = [found.boxes_xyxy[1], found.boxes_xyxy[2], [0, 0, 4, 9], found.boxes_xyxy[0]]
    result = vo.evaluate(vo.Detector(models), [vo.Example(photo, true, class_names=[*"aaab"])], progress=False)
    assert [(own.class_name, own.score) for own in result.misses] == [
        ("a", 0),
        ("a", found.scores[2]),
        ("b", found.scores[0]),
    ]
    assert [(own.class_name, own.score, len(own.found)) for own in result.false_alarms] == [("a", found.scores[0], 2)]
    assert [own.threshold for own in (result, *result.classes.values())] == [None, threshold, 1]


def test_a_model_runs_below_its_threshold(fast_device, people, photo, capsys):
    weak = vo.Detector(people, threshold=0.05).detect(photo)[-1]
    assert weak.scores[0] < people.threshold
    options = {"device": fast_device.name, "progress": False}
    for detector in ("opencv-people", people, vo.Detector(people, threshold=0.99)):
        result = vo.evaluate(detector, [(PHOTO, weak.boxes_xyxy)], **options)
        assert result.recall[-1] == 1
        assert result.at(result.threshold).recall == 0
    assert result.threshold == 0.99
    assert capsys.readouterr() == ("", "")


ONE = [vo.Example(PHOTO, [person(0)])]


@pytest.mark.parametrize(
    ("detector", "dataset", "options", "message"),
    [
        ([], [], {}, "at least one image"),
        ([vo.Detections()], [vo.Example("a.jpg")], {}, "nothing to find"),
        ([], ONE, {}, "each of the 1 images, got 0"),
        (vo.Detections(), ONE, {}, "list of Detections"),
        ([vo.Detections([[5, 5, 2, 9]], [1])], ONE, {}, "right >= left"),
        ([vo.Detections([person(0)], [np.nan])], ONE, {}, "NaN"),
        ([vo.Detections([person(0)] * 2, [1, 1], [0, 1])], ONE, {}, "several classes"),
        ([vo.Detections()], [("a.jpg", [[0, 0, np.nan, 1]])], {}, "a true box of a.jpg"),
        ([vo.Detections()], ONE, {"min_height": 50}, "min_height can only"),
        ([vo.Detections()], [PHOTO], {}, r"dataset\[0\] must be"),
        ("opencv-people", ONE, {"device": "tpu"}, "'cpu' or 'cuda'"),
        ("opencv-people", [vo.Example(PHOTO, [person(0)], shape=(768, 576))], {}, "EXIF"),
        ("opencv-people", [vo.Example(PHOTO, [person(0)], shape=(288, 384))], {}, "another size"),
    ],
)
def test_bad_input_is_named(detector, dataset, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        vo.evaluate(detector, dataset, **options)


def test_files_give_what_their_pixels_do_in_order(fast_device, tmp_path, photo):
    images = [photo[150 : 400 + 10 * index, 420 - 60 * index : 740] for index in range(5)]
    files, true = (
        [tmp_path / f"{index}.png" for index in range(5)],
        [vo.detect_people(own).boxes_xyxy for own in images],
    )
    for image, file in zip(images, files, strict=True):
        Image.fromarray(image).save(file)
    found, expected = (
        vo.evaluate("people", list(zip(given, true, strict=True)), device=fast_device.name, progress=False)
        for given in (files, images)
    )
    assert found.to_dict() == expected.to_dict()
    assert found.ap50 == 1
    files[3].write_text("no picture")
    with pytest.raises(ValueError, match=r"3\.png"):
        vo.evaluate("people", list(zip(files, true, strict=True)), device=fast_device.name, progress=False)
