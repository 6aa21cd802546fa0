import pytest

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
