import numpy as np
import pytest

from pth2trt.pipeline.checks.arbitration import arbitrate
from pth2trt.pipeline.checks.references import Rounding

GENERATOR = np.random.default_rng(0)
TRUTH, FIRST, SECOND = GENERATOR.uniform(-1, 1, (3, 256)).astype(np.float32)


def outcome(got, want, exact=None, jittered=lambda amplitude, seed: None):
    def rerun(feed, amplitude, seed):
        return None if (result := jittered(amplitude, seed)) is None else {"y": result}

    in_float64 = None if exact is None else lambda feed: {"y": exact.astype(np.float64)}
    return arbitrate({"y": got}, {}, {"y": want}, Rounding(), rerun, in_float64).outcome


@pytest.mark.parametrize(
    ("graph_error", "reference_error", "expected"),
    [(0, 0.01, "right"), (0, 0.5, "right"), (0.01, 0.01, "right"), (0.01, 0, "wrong"), (0.04, 0.002, "wrong")],
)
def test_float64_decides_who_is_further_off(graph_error, reference_error, expected):
    got, want = TRUTH + np.float32(graph_error) * FIRST, TRUTH + np.float32(reference_error) * SECOND
    assert outcome(got, want, TRUTH) == expected


def test_garbage_does_not_pass_because_the_reference_is_garbage_too():
    assert outcome(FIRST, SECOND, TRUTH) == "wrong"
    assert outcome(FIRST, SECOND, TRUTH, lambda amplitude, seed: TRUTH if amplitude else SECOND) == "unstable"


def test_what_is_left_of_a_cancellation_may_differ_wholly():
    tiny = np.float32(1e-8)
    assert outcome(FIRST * tiny, SECOND * tiny, TRUTH * 0) == "right"
    assert outcome(-SECOND * tiny, SECOND * tiny, SECOND * tiny) == "wrong"


def test_noise_in_the_boxes_does_not_excuse_the_scores():
    truth = np.stack([TRUTH * 1000, FIRST], 1)
    want = truth + np.stack([SECOND * 5, SECOND * 0], 1)
    assert outcome(truth, want, truth) == "right"
    assert outcome(truth + np.float32([0, 0.01]), want, truth) == "wrong"


def test_a_tie_is_no_evidence_only_if_rounding_can_turn_it():
    want, got = np.int64([0, 1]), np.int64([1, 0])
    assert outcome(got, want, jittered=lambda amplitude, seed: got if amplitude > 1 else want) == "unstable"
    assert outcome(got, want, jittered=lambda amplitude, seed: want) == "wrong"


def test_slight_instability_does_not_excuse_a_gross_fault():
    def slightly(amplitude, seed):
        return TRUTH + np.float32(1e-4 * amplitude) * FIRST

    assert outcome(-TRUTH, TRUTH, jittered=slightly) == "wrong"
    assert outcome(np.full_like(TRUTH, np.nan), TRUTH, jittered=slightly) == "wrong"


@pytest.mark.parametrize("got", [TRUTH * np.float32(1.02), -TRUTH, TRUTH[:100], FIRST > 0])
def test_a_graph_that_stands_in_for_the_reference_cannot_excuse_its_own_fault(got):
    want = TRUTH > 0 if got.dtype == bool else TRUTH
    assert outcome(got, want, jittered=lambda amplitude, seed: got) == "wrong"


def test_a_models_own_noise_is_not_rounding():
    def draw(*_):
        return TRUTH + GENERATOR.normal(0, 0.003, TRUTH.shape).astype(np.float32)

    assert outcome(draw(), draw(), draw(), draw) == "wrong"


def test_any_number_may_stand_where_the_reference_has_none():
    want = np.where(FIRST > 0, TRUTH, np.float32("nan"))
    assert outcome(TRUTH, want) == "right"
    assert outcome(-TRUTH, want) == "wrong"


def test_the_reference_is_not_run_again_when_they_agree():
    def never(*_):
        pytest.fail("it was run")

    assert arbitrate({"y": TRUTH}, {}, {"y": TRUTH}, Rounding(), never, never).outcome == "right"
