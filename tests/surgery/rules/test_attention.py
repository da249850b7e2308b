"""Attention is put into the form that TensorRT fuses into one kernel in fp16."""

import numpy as np
import pytest

from support.graphs import fixed

DIMS = {"n": (1, 2, 2), "t": (8, 16, 32)}
ADDED = "w = Where(m, zero, low) d = Add(s, w) p = Softmax(d) y = MatMul(p, v)"
TWICE = "d = Where(m, low, s) p = Softmax(d) g = Where(m, zero, p) y = MatMul(g, v)"


def attention(nodes, low, dtype=np.float32, **options):
    name = "float" if dtype == np.float32 else "float16"
    inputs = ", ".join(f"{name}[n,t,2,16] {letter}" for letter in "QKV")
    text = f"""g ({inputs}, bool[n,1,1,t] m) => ({name}[] y) {{ q = Transpose<perm=[0,2,1,3]>(Q)
        k = Transpose<perm=[0,2,3,1]>(K) v = Transpose<perm=[0,2,1,3]>(V) s = MatMul(q, k) {nodes} }}"""
    values = np.random.default_rng(0).standard_normal((2, 8, 2, 16)).astype(dtype)
    whole_rows = {**dict.fromkeys("QKV", values), "m": np.repeat([True, False], 8).reshape(2, 1, 1, 8)}
    constants = {"zero": dtype(0), "low": dtype(low), "heads": [1, 2, 1, 1]}
    return fixed(text, DIMS, constants=constants, feeds=[whole_rows], **options)


@pytest.mark.parametrize(
    ("nodes", "low", "rule"),
    [
        (ADDED, -np.inf, "mask-by-selection"),
        ("u = Where(m, low, zero) w = Expand(u, heads) d = Add(w, s) y = Softmax(d)", -3e38, "mask-by-selection"),
        (TWICE, -1e4, "mask-after-softmax"),
        ("d = Where(m, s, low) p = Softmax(d) g = Where(m, p, zero) y = MatMul(g, v)", -np.inf, "mask-after-softmax"),
    ],
)
def test_masks_are_rewritten_also_where_a_whole_row_is_masked(nodes, low, rule):
    assert attention(nodes, low).fired[rule] == 1


@pytest.mark.parametrize(
    ("nodes", "low"), [(ADDED, -100), (TWICE, -3), (TWICE.replace("Softmax", "Softmax<axis=2>"), -1e4)]
)
def test_a_mask_that_leaves_some_weight_is_not(nodes, low):
    assert not {"mask-by-selection", "mask-after-softmax"} & attention(nodes, low).fired.keys()


@pytest.mark.parametrize(
    ("nodes", "low", "rule"), [(ADDED, -np.inf, "mask-by-selection"), (TWICE, -1e4, "mask-after-softmax")]
)
def test_each_saves_kernels_in_fp16(nodes, low, rule):
    ours, plain = (attention(nodes, low, np.float16, build=True, disable=off).kernels for off in ([], [rule]))
    assert ours < plain


GUARDED = "p = Softmax(d) n = IsNaN(p) g = Where(n, zero, p) y = MatMul(g, v)"


@pytest.mark.parametrize(
    ("masking", "low", "needed"),
    [
        ("d = Where(m, low, s)", -3e38, False),
        ("w = Where(m, low, zero) d = Add(s, w)", -1e4, False),
        ("d = Identity(s)", 0, False),
        ("d = Where(m, low, s)", -np.inf, True),
        ("w = Where(m, low, zero) u = Add(w, w) d = Add(s, u)", -3e38, True),
        ("f = Cast<to=1>(m) w = Log(f) d = Add(s, w)", 0, True),
    ],
)
def test_the_test_for_nan_stays_only_where_a_row_can_be_empty(masking, low, needed):
    assert attention(f"{masking} {GUARDED}", low).ops["IsNaN"] == needed
