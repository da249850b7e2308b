import numpy as np
import pytest
import torch

from pth2trt.pipeline.checks.near_ties import differ_only_at_near_ties
from pth2trt.pipeline.errors import ConversionError
from support.convert import exported, module_of

BOXES = np.arange(16, dtype=np.float32).reshape(4, 4)


def is_near_tie(want_scores, got_scores, got_boxes):
    want = {"boxes": BOXES, "scores": np.float32(want_scores)}
    got = {"boxes": got_boxes, "scores": np.float32(got_scores)}
    return differ_only_at_near_ties(got, want)


def test_scores_within_rounding_are_a_near_tie():
    assert is_near_tie([0.9, 0.500002, 0.5, 0.1], [0.9, 0.500003, 0.500001, 0.1], BOXES[[0, 2, 1, 3]])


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
def test_nothing_else_is(want, got, boxes):
    assert not is_near_tie(want, got, boxes)


def test_a_wrong_graph_is_not_excused_by_a_model_that_is_unstable():
    def unstable(x):
        order = (x * 1e6).sin().argsort()
        return order + 1 if torch.compiler.is_compiling() else order

    with pytest.raises(ConversionError, match="cannot be shown to match"):
        exported(module_of(unstable), {"x": [50]}, export={"exporter": "dynamo"})
