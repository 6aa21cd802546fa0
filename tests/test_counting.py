"""The counting recipe, as its page has it."""

import re

import pytest

from tests.helpers.support import PEDESTRIANS, ROOT, write_video

pytest.importorskip("trackers")

BLOCKS = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "video.md").read_text(), re.DOTALL)
(RECIPE,) = (code for code in BLOCKS if "def count_crossings" in code)


@pytest.fixture(scope="module")
def count_crossings():
    exec(RECIPE, names := {})
    return names["count_crossings"]


def test_it_is_short():
    assert len(RECIPE.splitlines()) < 25


@pytest.mark.parametrize("every", [1, 2])
def test_it_counts_those_who_pass_the_middle_of_a_pan(count_crossings, photo, tmp_path, every):
    middles = [*range(240, 630, 5), *range(630, 420, -5)]
    video = write_video(tmp_path / "pan.mp4", [photo[:, x - 128 : x + 128] for x in middles], rate=25)
    feet = PEDESTRIANS[:, ::2].mean(axis=1)
    to_the_right, to_the_left = (((low < feet) & (feet < 630)).sum() for low in (420, 240))
    assert count_crossings(video, (128, 0), (128, 600), every=every) == (to_the_right, to_the_left) == (2, 3)


def test_it_gives_no_count_for_a_file_that_it_cannot_read(count_crossings):
    with pytest.raises(RuntimeError, match=r"missing\.mp4"):
        count_crossings("missing.mp4", (0, 0), (0, 9))
