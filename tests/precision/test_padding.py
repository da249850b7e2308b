"""Padded positions hold values 500 times the real ones. Calibrated on, they leave the real ones no levels."""

import numpy as np
import pytest

from support.precisions import normal, relative_error, typed

LENGTHS = np.resize([16, 8, 12, 4], 32)
REAL = np.arange(16) < LENGTHS[:, None]
DIMS = {"n": (1, 4, 32), "t": (8, 16, 16)}
SETTINGS = {"search": False, "method": "max"}
WEIGHTS = {"u": normal(32, 32), "k": normal(32, 32, 2), "w": normal(32, 32, 3), "last": np.array([1])}
PRODUCT = "g (float[n,t,32] x, {} marks) => (float[n,t,32] y) {{ y = MatMul(x, u) }}"


def padded(real):
    return np.where(real[..., None], 1, 500).astype(np.float32) * normal(*real.shape, 32, scale=1)


def real_error(graph, data, real):
    return relative_error(graph.run(**data)["y"][real], graph.exact(**data)["y"][real])


@pytest.mark.parametrize(
    ("declared", "spec", "marks"),
    [
        ("int64[n,t]", {"kind": "mask"}, REAL.astype(np.int64)),
        ("bool[n,t]", {"kind": "padding"}, ~REAL),
        ("float[n,1,1,t]", {"kind": "mask"}, REAL[:, None, None].astype(np.float32)),
        ("int64[n]", {"length_of": "t"}, LENGTHS),
    ],
)
def test_what_an_input_means_decides_the_padding(tmp_path, declared, spec, marks):
    data = {"x": padded(REAL), "marks": marks}
    arguments = tmp_path, "int8", PRODUCT.format(declared), WEIGHTS, DIMS, data
    graph = typed(*arguments, specs={"marks": spec}, calibration=SETTINGS)
    assert real_error(graph, data, REAL) < 0.03
    assert (graph.check.status, graph.check.warnings) == ("passed", ())
    ignoring = typed(*arguments, specs={"marks": spec}, calibration={**SETTINGS, "mask": "none"})
    assert real_error(ignoring, data, REAL) > 0.5


def test_lengths_follow_a_sequence_through_strides(tmp_path):
    text = """g (float[n,t,32] x, int64[n] marks) => (float[n,m,32] y) { a = Transpose<perm=[0,2,1]>(x)
        b = Conv<strides=[2]>(a, k) c = Conv<pads=[2,0]>(b, w) d = Transpose<perm=[0,2,1]>(c) y = MatMul(d, u) }"""
    data = {"x": padded(REAL), "marks": LENGTHS}
    graph = typed(
        tmp_path, "int8", text, WEIGHTS, DIMS, data, specs={"marks": {"length_of": "t"}}, calibration=SETTINGS
    )
    assert real_error(graph, data, REAL[:, ::2]) < 0.05
    assert (graph.check.status, graph.check.warnings, graph.check.figures["share"]) == ("passed", (), 1)
    assert graph.recheck() == graph.check


def test_new_tokens_take_the_end_of_a_mask_that_covers_the_past(tmp_path):
    text = 'g (float[n,t,32] x, float[n,p] cache, int64[n,"p+t"] mask) => (float[n,t,32] y) { y = MatMul(x, u) }'
    data = {"x": padded(REAL), "cache": normal(32, 5), "mask": np.pad(REAL, [(0, 0), (5, 0)]).astype(np.int64)}
    graph = typed(tmp_path, "int8", text, WEIGHTS, {**DIMS, "p": (1, 5, 8)}, data, calibration=SETTINGS)
    assert real_error(graph, data, REAL) < 0.03
    assert graph.check.status == "passed"
