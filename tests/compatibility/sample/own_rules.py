"""Rules that use all that the released docs/extending.md lists, and note what they see in seen.txt."""

import numpy as np
import onnx_graphsurgeon as gs

from pth2trt import Decline, rule


def note(subject, fact):
    with open("seen.txt", "a") as file:
        print(subject, fact, sep="\t", file=file)


def declines(read):
    try:
        read()
    except Decline:
        return True
    return False


@rule("com.microsoft::QuickGelu", only_if_rejected=True)
def to_acme_swish(node, op):
    """The export check cannot run the manual's operator, so it is made here."""
    return op.multi("acme::Swish", 1, node.inputs[0], beta=node.attrs["alpha"])


@rule("ReduceL1", phase="simplify")
def manual_building(node, op):
    indices = node.inputs[0].made_by("Cast").inputs[0]
    x = indices.made_by("TopK").inputs[0].made_by("Reshape").inputs[0]
    # As the manual wrote it.
    n, c, h, w = x.shape
    rows = op.Reshape(x, [n, c, h * w])
    values, indices = op.multi("TopK", 2, rows, [op.minimum(h * w, 10)], axis=2)
    total = op.ReduceSum(op.cast(indices, "float32"), axes=[2], keepdims=0)
    note("results have types and shapes at once", [(y.dtype.name, y.shape[1:]) for y in (values, indices, total)])
    return total


@rule("Softsign", name="softsign-in-a-branch")
def with_branch(node, op):
    x = node.inputs[0]
    return op.branch(
        op.Greater(op.ReduceSum(x, keepdims=0), 0),
        lambda op: [op.Div(x, op.Add(op.Abs(x), 1))],
        lambda op: [op.Mul(x, op.Reciprocal(op.Add(1, op.Abs(x))))],
    )


@rule("Mean", phase="simplify")
def with_loop(node, op):
    x = node.inputs[0]

    def step(op, iteration, total):
        note("a loop's iteration", (iteration.dtype.name, iteration.rank))
        return None, [op.Add(total, x)], [total]

    total, stacked = op.loop(3, None, [x], step)
    note("a loop's stacked values", (stacked.shape[0], stacked.rank))
    return op.Div(op.Add(total, op.ReduceSum(stacked, axes=[0], keepdims=0)), 10)


@rule("Clip", phase="simplify")
def read_tensors(node, op):
    x, high = node.input(0), node.input(2)
    note("graph-surgeon's types", [isinstance(node, gs.Node), isinstance(x, gs.Tensor), isinstance(high, gs.Tensor)])
    note("graph-surgeon's own methods", (node.i().op, node.o().op, x.inputs[0].op, node.outputs[0].outputs[0].op))
    note("node.op, .inputs, .outputs", (node.op, len(node.inputs), len(node.outputs)))
    note("node.input(i) that is left out", (node.input(1), node.input(3)))
    note("x.dtype, .shape, .rank", (x.dtype.name, x.shape[1::2], x.rank))
    note("a constant's dtype, shape, rank", (high.dtype.name, high.shape, high.rank))
    note("x.const", (x.const, type(high.const).__name__, high.const.tolist()))
    note("x.sizes, .ints of floats", (x.sizes, x.ints, high.sizes, high.ints))
    note("x.made_by", (x.made_by("Tanh").op, x.made_by("Cast"), high.made_by("Tanh")))
    note("x.users", [user.op for user in x.users])
    note("op.target, .opset", (op.target, op.opset))
    (unknown,) = op.multi("acme::Unknown", 1, x)
    readings = (lambda: unknown.dtype, lambda: unknown.shape, lambda: unknown.rank)
    note("reading what is unknown declines", [declines(reading) for reading in readings])
    half = op.cast(x, "float16")
    note("numbers and arrays take the others' type", [op.Add(half, y).dtype.name for y in (1, 0.5, np.ones(3))])


@rule("ConstantOfShape", phase="simplify")
def read_sizes(node, op):
    shape, value = node.inputs[0], node.attrs["value"]
    note("a tensor among the attributes", (type(value).__name__, value.tolist()))
    n, c, h, w = shape.sizes
    note("x.sizes, .ints of a shape", (c, w, isinstance(h, int), shape.ints))
    sizes = (n, h, h + 1, h - n, 2 * h, h * n, h // 2, h % 2, op.minimum(h, 6), op.maximum(h, 6), 7)
    note("op.bounds", [tuple(map(float, op.bounds(size))) for size in sizes])
    note("op.equal", (op.equal(h + h, 2 * h), op.equal(h // 2 * 2, h), op.equal(h, n)))
    note("op.at_most", (op.at_most(n, h), op.at_most(h, 8), op.at_most(h, 7)))
    note("op.minimum, .maximum", (op.equal(op.minimum(n, h), n), op.equal(op.maximum(n, h), h)))


@rule("TopK", phase="simplify")
def read_outputs(node, op):
    note("node.output(i)", (node.output(0), node.output(1) is node.outputs[1]))
    note("x.sizes, .ints of a constant", (node.input(1).sizes, node.input(1).ints))
    note("node.attrs", node.attrs["axis"])


@rule("*", phase="simplify")
def see_everything(node, op):
    if node.op == "Cos":
        note("a rule for all operators is called inside an If", True)
    if node.op == "Identity":
        note("it is tried before the built-in rule that removes an Identity", True)


@rule("Atan", only_if_rejected=True)
def never_called(node, op):
    return op.Neg(node.inputs[0])


def in_phase(phase):
    @rule("Atan", name=f"in-{phase}", phase=phase)
    def see_phase(node, op):
        note("phase", phase)
        if phase == "lower":
            note("a `lower` rule meets a folded graph", node.inputs[0].made_by("Identity") is None)

    return see_phase


@rule("com.microsoft::QuickGelu")
def declining(node, op):
    raise Decline("it takes only alpha=1", help="scale the input")


RULES = [
    *(to_acme_swish, manual_building, with_branch, with_loop, read_tensors, read_sizes, read_outputs),
    *(see_everything, never_called, *map(in_phase, ("finish", "lower", "simplify"))),
]
