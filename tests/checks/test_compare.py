import ml_dtypes
import numpy as np
import pytest

from pth2trt.pipeline.checks.compare import compare_arrays, compare_outputs


def noise(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def agree(got, want, least_scale=0.0):
    return compare_arrays(np.asarray(got, want.dtype), want, least_scale).problem is None


@pytest.mark.parametrize("scale", [1e-30, 1e-12, 1e-7, 1, 1e6, 1e30])
def test_the_verdict_is_the_same_at_every_magnitude(scale):
    want = noise(4, 32) * np.float32(scale)
    assert agree(want + noise(4, 32, seed=1) * np.float32(1e-6 * scale), want)
    assert not any(agree(wrong, want) for wrong in (-want, want * 0, want * 1.01, want[::-1]))


@pytest.mark.parametrize(
    ("shape", "axis"), [((2, 6, 100), 1), ((100, 6), 1), ((6, 8, 8), 0), ((1, 6), 1), ((3, 6), 1), ((6,), 0)]
)
def test_boxes_do_not_hide_the_scores_beside_them(shape, axis):
    want = np.abs(noise(*shape))
    np.moveaxis(want, axis, 0)[:4] *= 1280
    got = want.copy()
    np.moveaxis(got, axis, 0)[4:] += 0.01
    assert not agree(got, want)
    assert agree(want * (1 + 1e-5 * noise(*shape, seed=1)), want)


@pytest.mark.parametrize("masked", [-1e4, -1e9, np.finfo(np.float32).min, -np.inf])
def test_masked_logits_do_not_hide_the_others(masked):
    want = np.where(noise(8, 20, seed=1) > 0, noise(8, 20), np.float32(masked))
    assert agree(want, want)
    assert not agree(np.where(want > -2, want + 0.01, want), want)


def test_a_value_near_zero_is_measured_against_its_neighbours():
    want = noise(32, 32)
    want[0, 0] = 1e-9
    assert agree(want + 1e-6, want)


def test_a_channel_of_zeros_may_hold_rounding_and_no_more():
    want = noise(32, 4) * np.float32([1, 1, 1, 0])
    assert agree(want + 1e-7, want)
    assert not agree(want + np.float32([0, 0, 0, 5e-5]), want)


def test_the_least_scale_excuses_only_what_is_far_below_it():
    want = noise(32) * np.float32(1e-9)
    assert agree(-want, want, least_scale=1e-2)
    assert not agree(want + 1e-5, want, least_scale=1e-2)


@pytest.mark.parametrize("want", [1.0, np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("got", [1.0, np.nan, np.inf, -np.inf])
def test_what_is_not_finite_must_be_the_same(got, want):
    assert agree([got, 2], np.float32([want, 2])) == (str(got) == str(want))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_sixteen_bits_are_held_to_their_own_rounding(dtype):
    want = noise(64)
    assert agree(want * (1 + ml_dtypes.finfo(dtype).eps.astype(np.float32)), want.astype(dtype))
    assert not agree(want * 1.2, want.astype(dtype))


def test_large_integers_must_be_equal():
    want = np.int64([2**60, 5])
    assert agree(want, want) and not agree(want + np.int64([1, 0]), want)


def test_shapes_types_and_names_must_match():
    want = noise(2, 3)
    assert "shape" in compare_arrays(want.reshape(3, 2), want).problem
    assert "type" in compare_arrays(want.astype(np.int32), want).problem
    assert compare_outputs({"a": want}, {"a": want, "b": want}).problem == "output 'b' is missing"


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2)])
def test_scalars_and_empty_arrays_agree_with_themselves(shape):
    assert agree(np.ones(shape), np.ones(shape, np.float32))


def test_a_scalar_can_differ():
    assert not agree(np.float32(1.01), np.array(1, np.float32))
