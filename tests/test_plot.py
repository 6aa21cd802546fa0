import sys
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import visionops as vo

FOUND = vo.Detections([[1, 2, 11, 22], [5, 5, 9, 9]], [0.9, 0.25], [0, 1])
RESULT = vo.evaluate([FOUND[0]], [vo.Example("", [[1, 2, 11, 22], [50, 2, 60, 22]])])


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.draw_without_rendering()


def test_detections(device, photo, ax):
    assert vo.plot.detections(device.put(photo[:30, :40].transpose(2, 0, 1).copy()), FOUND, ax=ax) is ax
    assert_allclose(ax.images[0].get_array(), photo[:30, :40] / 255, atol=1e-6)
    assert ax.axis() == (0, 40, 30, 0)
    assert [path.get_extents().extents.tolist() for path in ax.collections[0].get_paths()] == FOUND.boxes_xyxy.tolist()
    assert [text.get_text() for text in ax.texts] == ["0.25", "0.90"]


@pytest.mark.parametrize("spec", [vo.HogSpec(), vo.HogSpec(signed=True, bins=18), vo.HogSpec.from_skimage()])
@pytest.mark.parametrize("degrees", [30, 90, 130])
def test_strokes_run_along_the_edges(device, ax, spec, degrees):
    y, x = np.mgrid[:32, :48]
    gradient = np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    blocks = vo.hog_blocks(0.5 + (x * gradient[0] + y * gradient[1]) / 150, spec)
    (lines,) = vo.plot.hog(device.put(blocks), spec, ax=ax).collections
    start, end = lines.get_segments()[lines.get_colors()[:, 3].argmax()]
    assert abs((end - start) @ gradient) < 0.01
    assert ((start + end) / 2 % 8).round(6).tolist() == [4, 4]


def test_weights_show_both_signs_and_the_name_stays_text(people, ax):
    vo.plot.weights(replace(people, name=r"$\nonsense$"), ax=ax)
    assert (len(ax.collections), ax.axis(), ax.get_title()) == (2, (0, 64, 128, 0), r"$\nonsense$")


def test_a_score_sits_at_its_windows_centre(device, people, photo, ax):
    vo.plot.scores(device.put(np.ones((2, 3), np.float32)), people, image=photo, ax=ax)
    assert tuple(ax.images[1].get_extent()) == (28, 52, 76, 60)
    assert ax.axis() == (0, 768, 576, 0)


@pytest.mark.parametrize(("draw", "label"), [(vo.plot.miss_rate, "50.0%"), (vo.plot.precision_recall, "0.505")])
def test_curves(ax, draw, label):
    draw({r"$\a$": RESULT, "b": RESULT}, ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [label + r"  $\a$", label + "  b"]
    assert 0.5 in ax.lines[0].get_xydata()[-1]


def test_bad_input_is_named(people, ax, monkeypatch):
    with pytest.raises(ValueError, match=r"\(rows, columns, 36\)"):
        vo.plot.hog(np.zeros((2, 3, 3, 36)), ax=ax)
    with pytest.raises(ValueError, match="one map"):
        vo.plot.scores(np.zeros(3), people, ax=ax)
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        vo.plot.miss_rate(RESULT)


def test_jupyter_tables(people):
    page = replace(people, name="<script>")._repr_html_()
    assert ("<script>" in page, "&lt;script&gt;" in page, "128x64" in page) == (False, True, True)
    assert "<td>0.250</td>" in FOUND._repr_html_()
    assert FOUND[[0] * 999]._repr_html_().count("<tr>") == 21
    assert "50.0%" in RESULT._repr_html_()


def test_mistakes_are_shown_beside_the_truth(photo):
    names = [r"$\nonsense$", "cart"]
    true = vo.Example(photo, [[10, 10, 50, 90], [700, 500, 768, 576]], class_names=names)
    result = vo.evaluate(
        [vo.Detections([[10, 10, 50, 90], [700, 500, 768, 576]], [0.9, 0.8], [1, 1], names=names)], [true]
    )
    figure = vo.plot.mistakes(result, figure=Figure(layout="constrained"))
    figure.draw_without_rendering()
    missed, false = (half.axes[0] for half in figure.subfigs)
    assert [ax.get_title().splitlines()[0] for ax in (missed, false)] == [f"{names[0]} not found", "cart 0.90"]
    assert [text.get_text() for text in false.texts] == [names[0], "cart 0.90"]
    left, right, bottom, top = map(int, missed.axis())
    assert_allclose(missed.images[0].get_array(), photo[top:bottom, left:right])
    assert (left, top, right, bottom) == (0, 0, 176, 176)
    assert len(vo.plot.precision_recall(result, ax=Figure().subplots()).lines) == 2


def test_class_names_stay_text(photo, ax):
    vo.plot.detections(photo, vo.Detections([[1, 2, 11, 22]], [0.5], names=[r"$\nonsense$"]), ax=ax)
    assert [text.get_text() for text in ax.texts] == [r"$\nonsense$ 0.50"]


def test_no_mistakes_is_said():
    result = vo.evaluate([FOUND[0]], [vo.Example("", [[1, 2, 11, 22]])])
    figure = vo.plot.mistakes(result, figure=Figure())
    assert [half.get_suptitle() for half in figure.subfigs] == ["Missed: none", "False alarms: none"]
