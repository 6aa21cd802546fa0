import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import visionops as vo

FOUND = vo.Detections([[0, 0, 4, 9], [5, 0, 9, 9], [1, 1, 2, 2]], [0.9, 0.2, 0.7], [0, 3, 0])


def test_indexing_gives_detections():
    assert FOUND[FOUND.scores > 0.5] == FOUND[::2] == FOUND[[0, 2]] == vo.Detections.concatenate([FOUND[0], FOUND[-1]])
    assert FOUND[:0] == vo.Detections()
    assert [class_id for _, _, class_id in FOUND] == [0, 3, 0]
    assert "[5.0, 0.0, 9.0, 9.0]  score 0.200  class 3" in repr(FOUND)


@pytest.mark.parametrize(
    ("args", "message"),
    [(([0, 0, 1, 1], [1]), r"\(N, 4\)"), (([[0, 0, 1, 1]], [1, 2]), "scores"), (([[0, 0, 1, 1]], [1], [0.5]), "whole")],
)
def test_bad_fields(args, message):
    with pytest.raises(ValueError, match=message):
        vo.Detections(*args)


NAMED = vo.Detections([[10, 30, 50, 70], [60, 30, 99, 80]], [0.5, 0.75], [0, 3], names={0: "<b>cart"})


def test_names_go_wherever_the_boxes_go():
    assert NAMED.class_names.tolist() == ["<b>cart", "3"]
    assert NAMED[NAMED.class_names == "<b>cart"] == NAMED[0] == pickle.loads(pickle.dumps(NAMED))[0]
    assert NAMED[0] != vo.Detections(NAMED.boxes_xyxy[:1], [0.5], names=["bin"])
    assert "class 0 <b>cart" in repr(NAMED)
    assert "0 &lt;b&gt;cart" in NAMED._repr_html_()


def test_joining_keeps_classes_apart():
    def one(name):
        return vo.Detections([[0, 0, 9, 9]], [1], names=[name])

    joined = vo.Detections.concatenate([vo.Detections(), one("cat"), one("dog"), one("Cat"), FOUND[1], FOUND[0]])
    assert joined.class_ids.tolist() == [0, 1, 0, 3, 2]
    assert joined.names == {0: "cat", 1: "dog"}


@pytest.mark.parametrize("names", ["cat", [7], [" "], {"cat": 0}, {"cat", "dog"}])
def test_bad_names(names):
    with pytest.raises((TypeError, ValueError), match="names must"):
        vo.Detections(names=names)


def test_xywh():
    assert NAMED.boxes_xywh.tolist() == [[10, 30, 40, 40], [60, 30, 39, 50]]
    assert vo.Detections().boxes_xywh.shape == (0, 4)


def test_to_pandas():
    pytest.importorskip("pandas")
    table = NAMED.to_pandas()
    assert (
        list(table)
        == list(NAMED[:0].to_pandas())
        == ["left", "top", "right", "bottom", "score", "class_id", "class_name"]
    )
    assert table.values.tolist() == [[10, 30, 50, 70, 0.5, 0, "<b>cart"], [60, 30, 99, 80, 0.75, 3, "3"]]
    table.loc[0, ["left", "score"]] = 0
    assert (NAMED.boxes_xyxy[0, 0], NAMED.scores[0]) == (10, 0.5)


def test_to_supervision():
    sv = pytest.importorskip("supervision")
    theirs = NAMED.to_supervision()
    assert_array_equal(theirs.xyxy, NAMED.boxes_xyxy)
    assert (theirs.confidence.tolist(), theirs.class_id.tolist()) == ([0.5, 0.75], [0, 3])
    assert theirs["class_name"].tolist() == ["<b>cart", "3"]
    assert not np.shares_memory(theirs.xyxy, NAMED.boxes_xyxy)
    assert len(sv.Detections.merge([theirs, vo.Detections().to_supervision(), FOUND.to_supervision()])) == 5


def test_drawing_outlines_each_box_in_its_classs_colour():
    image = np.zeros((90, 120, 3), np.uint8)
    drawn, outlines = NAMED.draw(image, labels=False), np.zeros((90, 120), bool)
    for left, top, right, bottom in NAMED.boxes_xyxy.astype(int):
        outlines[top : bottom + 1, [left, right]] = outlines[[top, bottom], left : right + 1] = True
    assert_array_equal(drawn.any(axis=2), outlines)
    assert drawn[30, 10].tolist() != drawn[30, 60].tolist()
    assert not image.any()
    assert NAMED.draw(image, in_place=True) is image
    bare = vo.Detections(NAMED.boxes_xyxy, NAMED.scores, NAMED.class_ids).draw(np.zeros_like(image))
    assert image[:30].any(axis=2).sum() > bare[:30].any(axis=2).sum() > 0


@pytest.mark.parametrize(("name", "shown"), [("bébé", "bebe"), ("猫", "class 0"), ("a\nb", "a b")])
def test_names_are_drawn_in_letters_that_the_font_has(name, shown):
    image = np.zeros((40, 120), np.uint8)
    assert_array_equal(*(vo.Detections([[0, 20, 9, 30]], [1], names=[own]).draw(image) for own in (name, shown)))


def test_any_image_is_drawn_alike(rng):
    grey = rng.integers(0, 256, (90, 120), np.uint8)
    rgb, expected = np.dstack([grey] * 3), NAMED.draw(grey)
    assert_array_equal(NAMED.draw(rgb), expected)
    assert_array_equal(NAMED.draw(rgb.transpose(2, 0, 1)), expected.transpose(2, 0, 1))
    assert_array_equal(NAMED.draw(np.dstack([rgb, grey])), np.dstack([expected, grey]))
    assert_array_equal(NAMED.draw(rgb * np.uint16(257)), expected * np.uint16(257))
    assert_array_equal(np.rint(NAMED.draw(rgb / np.float32(255)) * 255), expected)


def test_boxes_outside_the_image_are_not_drawn():
    found = vo.Detections([[-9, 2, -1, 8], [2, 30, 8, 40], [np.nan] * 4], [1, 1, 1])
    assert not found.draw(np.zeros((20, 20), np.uint8)).any()
    assert vo.Detections([[-np.inf, 0, 1e30, 9]], [1], names=["x" * 10**6]).draw(np.zeros((3, 5), np.uint8)).any()


@pytest.mark.parametrize(
    ("image", "in_place", "message"),
    [
        ("a.jpg", False, "array on the host"),
        (np.zeros((5, 5, 5), np.uint8), False, "grey, RGB or RGBA"),
        (np.zeros((5, 5), int), False, "uint8, uint16 or floats"),
        (np.zeros((5, 5), np.uint8), True, "grey one"),
        (np.broadcast_to(np.uint8(0), (5, 5, 3)), True, "read-only one"),
    ],
)
def test_what_cannot_be_drawn_on(image, in_place, message):
    with pytest.raises((TypeError, ValueError), match=message):
        NAMED.draw(image, in_place=in_place)
