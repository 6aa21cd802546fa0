import base64
import dataclasses
import io
import sys

import numpy as np
import pytest
from PIL import Image

import visionops as vo
from tests.helpers.support import PHOTO

pytest.importorskip("ipywidgets")
pytest.importorskip("matplotlib")

WIDGET = "application/vnd.jupyter.widget-view+json"


def shown(sliders):
    """Return the caption and the pixels that the browser has."""
    *_, caption, image = sliders.widget.children
    return caption.value, np.asarray(Image.open(io.BytesIO(image.value))).astype(int)


def has_box(pixels, box):
    left, top, _, bottom = box.astype(int)
    red, green, _ = pixels[top:bottom, left : left + 2].mean(axis=(0, 1))
    return green > red + 60


def test_a_detectors_sliders_change_its_boxes(fast_device, photo):
    sliders, everyone = vo.explore.detector(fast_device.put(photo)), vo.detect_people(photo)
    assert [slider.value for slider in sliders.controls.values()] == [vo.load_model("people").threshold, (14, 576)]
    assert all(has_box(shown(sliders)[1], box) for box in everyone.boxes_xyxy)

    sliders.controls["heights"].value = (100, 130)
    (caption, pixels), tall = shown(sliders), vo.detect_people(photo, min_height=100, max_height=130)
    assert (caption.startswith("2 found"), len(tall)) == (True, 2)
    assert all(has_box(pixels, box) for box in tall.boxes_xyxy)
    assert not any(has_box(pixels, box) for box in everyone.boxes_xyxy if not 100 <= box[3] - box[1] <= 130)

    sliders.controls["threshold"].value = 1
    sliders.controls["heights"].value = (20, 576)
    assert (sliders.value.thresholds, sliders.value.heights) == ((1,), ((20, np.inf),))
    assert shown(sliders)[0].startswith("0 found")


def test_settings_stay_until_their_own_slider_moves():
    models = [dataclasses.replace(vo.load_model("people"), threshold=0.7), "opencv-people"]
    sliders = vo.explore.detector(PHOTO, vo.Detector(models, clip=False))
    sliders.controls["heights"].value = (90, 200)
    assert (sliders.value.thresholds, "clip=False" in repr(sliders.value)) == ((0.7, 0.5), True)


def test_a_large_picture_is_sent_small_with_its_boxes_in_place(photo):
    large = vo.resize(photo, (1440, 1920), channel_axis=-1)
    sliders = vo.explore.detector(large, min_height=150)
    pixels, found = shown(sliders)[1], sliders.value.detect(large)
    assert (pixels.shape, len(found)) == ((720, 960, 3), 6)
    assert all(has_box(pixels, box / 2) for box in found.boxes_xyxy)


def test_a_name_stays_text_and_an_error_is_shown(photo):
    models = [dataclasses.replace(vo.load_model("people"), name="<img src=x>", min_height=2), "opencv-people"]
    sliders = vo.explore.detector(photo[:40, :40], models)
    assert "&lt;img src=x&gt;" in shown(sliders)[0]
    before = sliders.value
    sliders.controls["heights"].value = (3, 40)
    assert ("min_height must be at least 12" in shown(sliders)[0], sliders.value) == (True, before)


def test_hogs_sliders_change_its_spec(photo):
    sliders = vo.explore.hog(photo[186:314, 550:614], vo.HogSpec(block_shape=24, signed=True))
    assert sliders.value == vo.HogSpec(block_shape=24, signed=True)
    before = shown(sliders)[1]
    sliders.controls["cell_size"].value = 999
    sliders.controls["bins"].value = 4
    assert sliders.value == vo.HogSpec(21, 63, 21, bins=4, signed=True)  # the largest block that fits
    caption, pixels = shown(sliders)
    assert caption.startswith("Blocks shaped (4, 1, 36)")
    assert np.abs(pixels - before).mean() > 1


def test_the_cells_of_a_large_picture_start_large_enough_to_see():
    assert vo.explore.hog(np.zeros((1200, 1600), np.uint8)).value == vo.HogSpec(16)


def test_without_widgets_the_picture_is_shown(photo, monkeypatch):
    live = vo.explore.detector(photo)._repr_mimebundle_()
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    with pytest.warns(UserWarning, match=r'pip install "\.\[jupyter\]"'):
        still = vo.explore.detector(photo)._repr_mimebundle_()
    assert live == still | {WIDGET: live[WIDGET]}
    assert Image.open(io.BytesIO(base64.b64decode(still["image/jpeg"]))).size == (768, 576)
