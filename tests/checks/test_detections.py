import numpy as np
import pytest

from pth2trt.pipeline.checks.compare import compare_outputs
from pth2trt.pipeline.checks.criteria import Criteria
from pth2trt.pipeline.checks.detection_ties import aligned
from pth2trt.pipeline.checks.detections import Thresholds
from pth2trt.pipeline.checks.judge import OutputJudge
from pth2trt.pipeline.config.verify_section import VerifySettings

THRESHOLDS = Thresholds(score=0.25, iou=0.5)
APART = [(100.0 * index, 0.9 - index / 50, index % 3) for index in range(20)]
"""Each is the left edge of a box of 30 by 30, its score and its label."""


def outputs(rows, size=24):
    rows = np.array([*sorted(rows, key=lambda row: -row[1]), *[(0, 0, 0)] * (size - len(rows))], np.float32)
    left, scores, labels = rows.T
    boxes = np.stack([left, left * 0, left + 30, left * 0 + 30], axis=1) * (scores > 0)[:, None]
    count = np.count_nonzero(scores)
    return {
        "boxes": boxes[None],
        "scores": scores[None],
        "labels": labels[None].astype(int),
        "count": np.array([count]),
    }


def agrees(got, want, size=24):
    got, want = outputs([*APART, *got], size), outputs([*APART, *want], size)
    return not compare_outputs(aligned(got, want, THRESHOLDS), want).problem


@pytest.mark.parametrize(
    ("got", "want"),
    [
        pytest.param([(3000, 0.4, 0), (4000, 0.400001, 1)], [(3000, 0.400001, 0), (4000, 0.4, 1)], id="order"),
        pytest.param([(3000, 0.250001, 0)], [], id="score"),
        pytest.param([], [(10.001, 0.4, 0)], id="overlap"),
        pytest.param([(3000, 0.4, 0)], [(3008, 0.4, 0)], id="rivals"),
        pytest.param([(3000, 0.4, 0)], [(3000, 0.4, 1)], id="classes"),
    ],
)
def test_a_near_tie_may_go_either_way(got, want):
    assert agrees(got, want)


def test_a_near_tie_for_the_last_row_may_too():
    assert agrees([(3000, 0.4, 0)], [(4000, 0.4, 0)], size=21)


@pytest.mark.parametrize(
    ("got", "want"),
    [
        pytest.param([], [(3000, 0.27, 0)], id="lost"),
        pytest.param([(4, 0.4, 0)], [], id="not suppressed"),
        pytest.param([], [(14, 0.4, 0)], id="suppressed too soon"),
        pytest.param([], [(4, 0.4, 1)], id="suppressed by another class"),
        pytest.param([(3000, 0.41, 0)], [(3000, 0.4, 0)], id="score"),
        pytest.param([(3000, 0.4, 0)], [(4000, 0.4, 0)], id="elsewhere"),
        pytest.param(*([(3000 + 99 * n, 0.4, label) for n in range(4)] for label in (0, 1)), id="too many"),
    ],
)
def test_nothing_else_is_excused(got, want):
    assert not agrees(got, want)


def verdict(got, want, precision):
    judge = OutputJudge(Criteria(precision, VerifySettings(), {}, "", thresholds=THRESHOLDS))
    judge.add("one size", {"image": np.zeros((1, 3))}, got, want)
    return judge.verdict()


def test_low_precision_counts_a_detection_by_its_lead_over_the_threshold():
    sure, unsure = (0, 0.9, 1), (100, 0.26, 1)
    assert not verdict(outputs([sure]), outputs([sure, unsure]), "fp16").errors
    assert "agreement 0.0152" in verdict(outputs([unsure]), outputs([sure, unsure]), "fp16").errors[0].message


@pytest.mark.parametrize(
    "wrong", [lambda x, s, c: (x + 12, s, c), lambda x, s, c: (x, s, c + 1), lambda x, s, c: (x, s / 9, c)]
)
def test_int8_does_not_pass_with_other_boxes_labels_or_scores(wrong):
    assert not verdict(outputs([(x + 1, s * 0.97, c) for x, s, c in APART]), outputs(APART), "int8").errors
    assert "agreement" in verdict(outputs([wrong(*row) for row in APART]), outputs(APART), "int8").errors[0].message


@pytest.mark.parametrize(
    ("name", "place", "value", "fault"),
    [("labels", (0, 22), 5, "not zeros"), ("scores", (0, 3), 0.95, "not best first"), ("count", 0, 99, "0 to 24")],
)
def test_the_padding_and_the_order_are_held_to_at_every_precision(name, place, value, fault):
    got = outputs(APART)
    got[name][place] = value
    assert fault in verdict(got, outputs(APART), "int8").errors[0].message
