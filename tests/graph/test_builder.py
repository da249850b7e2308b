import numpy as np
import pytest

from pth2trt.pipeline.errors import ConversionError
from pth2trt.pipeline.surgery import registry
from pth2trt.pipeline.surgery.rule import Decline, rule
from support.graphs import fixed

RELU = "g (float[n,h,4] x) => (float[n,h,4] y) { y = Relu(x) }"
DIMS = {"n": (1, 2, 3), "h": (8, 16, 64, 8)}


@pytest.fixture
def with_rule(monkeypatch):
    def install(function, operator="Relu"):
        monkeypatch.setattr(registry, "RULES", (rule(operator, name="mine")(function), *registry.RULES))

    return install


def test_constants_take_the_type_of_their_siblings_and_sizes_become_nodes(with_rule):
    def rewrite(node, op):
        x = node.inputs[0]
        n, h, _ = x.shape
        flat = op.Reshape(op.Max(x, 0), [n, h // 2, -1])
        assert (flat.dtype, flat.shape) == (np.float32, (n, h // 2, 8))
        assert op.Range(0, h * n - 1, 1).shape == (h * n - 1,)
        assert op.Where(op.Less(x, 0), 1, 0.5).dtype == np.float32
        assert op.ReduceSum(x, axes=[1], keepdims=0).shape == (n, 4)
        assert op.bounds(h // 2 + n) == (5, 35)
        first, second = op.multi("Split", 2, flat, axis=2, num_outputs=2)
        return op.reshape(op.Concat(first, second, axis=2), x.shape)

    with_rule(rewrite)
    assert fixed(RELU, DIMS, build=True).fired["mine"] == 1


def test_branches_and_loops_know_their_sizes(with_rule):
    def rewrite(node, op):
        x = node.inputs[0]
        h = x.shape[1]

        def small(op):
            assert op.bounds(h) == (8, 64)
            return [op.Max(x, 0)]

        def large(op):
            return [op.Clip(x, 0)]

        (y,) = op.branch(op.Less(op.size(h), 20), small, large)
        total, steps = op.loop(h, None, [op.Sub(y, y)], lambda op, i, held: (None, [op.Add(held, y)], [i]))
        assert (total.shape, steps.shape) == (x.shape, (h,))
        return op.Div(total, h)

    with_rule(rewrite)
    result = fixed(RELU, DIMS, build=True, disable=["if-to-where", "batch-loop"])
    assert result.ops["If"] == result.ops["Loop"] == 1


def test_a_rule_that_declines_leaves_nothing_behind_and_its_reason_is_shown(with_rule):
    def rewrite(node, op):
        op.Neg(node.inputs[0])
        raise Decline("the moon is full", help="wait a week")

    with_rule(rewrite, "custom::Howl")
    text = "g (float[2] x) => (float[2] y) { a = custom.Howl(x)  b = Relu(a)  y = custom.Bark(b) }"
    with pytest.raises(ConversionError) as raised:
        fixed(text, expected=lambda feed: [feed["x"]])
    howl, bark = raised.value.diagnostics
    assert (howl.where.line, bark.where.line, howl.help) == (1, 3, "wait a week")
    assert "the moon is full" in howl.notes[0]


def test_a_wrong_rule_is_found_among_right_ones_with_its_line(with_rule):
    with_rule(lambda node, op: op.Abs(node.inputs[0]))
    text = "g (float[n] x) => (float[n] y) { a = Identity(x) b = Identity(a) c = Relu(b) d = Identity(c) y = Neg(d) }"
    with pytest.raises(AssertionError, match=r"net.py:3: the rule `mine` changes the result: at n=5"):
        fixed(text, {"n": (2, 5, 9)})


@pytest.mark.parametrize(
    ("rewrite", "told"),
    [
        (lambda node, op: op.Relu(node.inputs[0]), "keeps rewriting Relu"),
        (lambda node, op: op.cast(node.inputs[0], np.int64), "int64 in place of float32"),
        (lambda node, op: op.slice(node.inputs[0], 2, 1), "returned the shape"),
        (lambda node, op: op.Rellu(node.inputs[0]), "no operator Rellu"),
        (lambda node, op: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_faulty_rule_is_named(with_rule, rewrite, told):
    with_rule(rewrite)
    with pytest.raises(ConversionError, match=f"net.py:1: the rule `mine` .*{told}"):
        fixed(RELU, DIMS)
