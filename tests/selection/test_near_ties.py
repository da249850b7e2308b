import numpy as np
import pytest

from pth2trt.pipeline.compare import compare_arrays
from pth2trt.pipeline.near_ties import reorderings

BOXES = np.arange(16, dtype=np.float32).reshape(4, 4)


def excused(want_scores, got_scores, got_boxes):
    want = {"boxes": BOXES, "scores": np.float32(want_scores)}
    got = {"boxes": got_boxes, "scores": np.float32(got_scores)}
    return any(not compare_arrays(rows, BOXES).problem for rows in reorderings("boxes", got, want))


def test_scores_within_rounding_may_swap():
    assert excused([0.9, 0.500002, 0.5, 0.1], [0.9, 0.500003, 0.500001, 0.1], BOXES[[0, 2, 1, 3]])


@pytest.mark.parametrize(
    ("want", "got", "boxes"),
    [
        ([0.9, 0.5, 0.5, 0.1], [0.900001, 0.5, 0.5, 0.1], BOXES[[0, 2, 1, 3]]),
        ([0.9, 0.5001, 0.5, 0.1], [0.9, 0.500101, 0.5, 0.1], BOXES[[0, 2, 1, 3]]),
        ([0.9, 0.500002, 0.5, 0.1], [0.9, 0.500003, 0.500001, 0.1], BOXES[[0, 2, 2, 3]]),
        ([0.9, 0.500002, 0.5, 0.1], [0.9, 0.500003, 0.500001, 0.1], BOXES[[1, 0, 2, 3]]),
        ([0.1, 0.500002, 0.5, 0.9], [0.1, 0.500003, 0.500001, 0.9], BOXES[[0, 2, 1, 3]]),
    ],
    ids=["an exact tie", "a clear gap", "a lost row", "other rows", "not scores"],
)
def test_nothing_else_may(want, got, boxes):
    assert not excused(want, got, boxes)
