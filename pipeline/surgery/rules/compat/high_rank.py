"""Tensors of more than eight axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Sequence

from ...capabilities import MAX_RANK, REDUCTIONS
from ...rule import Builder, Decline, Node, Replacement, Size, Value, rule

_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity")
_ELEMENTWISE = """
    Abs Add And Cast Ceil Clip Cos Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish IsInf
    IsNaN LeakyRelu Less LessOrEqual Log Max Min Mod Mul Neg Not Or Pow Reciprocal Relu Round Sigmoid Sign Sin Softplus
    Sqrt Sub Tanh Where Xor
"""
_ALONG_ONE_AXIS = {"Softmax": -1, "LogSoftmax": -1, "Concat": 0, "Split": 0, "ArgMax": 0, "ArgMin": 0, "Gather": 0}
"""With their default axes."""


@rule("*", only_if_rejected=True)
def high_rank(node: Node, op: Builder) -> Replacement:
    """Runs operators on tensors of more than eight axes, TensorRT's limit, with neighbouring axes merged.

    Axes that an operator treats alike become one. A Transpose that still has too many is done in stages. What is left
    of the high rank is Reshapes of Reshapes, which collapse. This covers views, Transpose, elementwise operators,
    reductions, Softmax, Concat, Split, Slice, Gather and Expand.

        Reshape(Transpose(Reshape(x, 9 axes)), 2 axes)   →   Reshape(Transpose(Reshape(x, 7 axes)), 2 axes)
    """
    if node.bodies or all(value.rank <= MAX_RANK for value in (*node.inputs, *node.outputs) if value.name):
        return None
    x, shape = node.inputs[0], node.outputs[0].shape
    if node.op in ("Shape", "Size"):
        sizes = node.outputs[0].sizes
        return None if sizes is None else op.reshape(op.Concat(list(sizes), axis=0), shape)
    if node.op in _RESHAPES:
        source = x.made_by(*_RESHAPES)
        return op.reshape(source.inputs[0], shape) if source and x.rank > MAX_RANK else None
    if node.op == "Transpose":
        results = [_transpose(op, x, node.attrs.get("perm", range(x.rank)[::-1]))]
    elif node.op == "ConstantOfShape":
        results = [op.ConstantOfShape([math.prod(shape)], **node.attrs)]
    elif node.op == "Expand" or node.op in _ELEMENTWISE.split():
        results = [_broadcast(node, op)]
    elif node.op in REDUCTIONS.split():
        results = [_reduce(node, op)]
    elif node.op in _ALONG_ONE_AXIS:
        results = _along_one_axis(node, op)
    elif node.op == "Slice":
        results = [_slice(node, op)]
    else:
        raise Decline(f"{node.op} cannot merge its axes", "reshape to eight axes or fewer before it")
    return [op.reshape(result, output.shape) for result, output in zip(results, node.outputs, strict=True)]


def _groups(kinds: Sequence[Hashable]) -> list[list[int]]:
    """Runs of neighbouring axes of one kind. An axis of kind None is left out."""
    axes = [axis for axis, kind in enumerate(kinds) if kind is not None]
    groups = [list(group) for _, group in itertools.groupby(axes, key=kinds.__getitem__)]
    if len(groups) > MAX_RANK:
        raise Decline("too few of its axes can be merged", "split the operation in two")
    return groups


def _merged(shape: Sequence[Size], groups: Sequence[Sequence[int]]) -> list[Size]:
    return [math.prod(shape[axis] for axis in group) for group in groups]


def _transpose(op: Builder, x: Value, perm: Sequence[int]) -> Value:
    shape = x.shape
    order = [axis for axis in range(x.rank) if shape[axis] != 1]
    wanted = [axis for axis in perm if shape[axis] != 1]
    while order != wanted:
        # Bring forward as many of the wanted axes as one Transpose can.
        stages = (wanted[:n] + [axis for axis in order if axis not in wanted[:n]] for n in range(len(wanted), 0, -1))
        target = next(stage for stage in stages if len(_runs(order, stage)) <= MAX_RANK)
        runs = _runs(order, target)
        stored = sorted(runs, key=lambda run: order.index(run[0]))
        x, order = op.Transpose(op.reshape(x, _merged(shape, stored)), perm=[stored.index(run) for run in runs]), target
    return x


def _runs(order: list[int], target: list[int]) -> list[list[int]]:
    """The stretches of `target` that are stretches of `order` too."""
    moves = itertools.groupby(target, key=lambda axis: order.index(axis) - target.index(axis))
    return [list(run) for _, run in moves]


def _broadcast(node: Node, op: Builder) -> Value:
    shape = node.outputs[0].shape
    operands = node.inputs[:1] if node.op in ("Expand", "Clip") else node.inputs
    shapes = [(1,) * (len(shape) - x.rank) + x.shape for x in operands]
    groups = _groups([None if n == 1 else tuple(own[axis] == 1 for own in shapes) for axis, n in enumerate(shape)])
    merged = [op.reshape(x, _merged(own, groups)) for x, own in zip(operands, shapes, strict=True)]
    rest = [_merged(shape, groups)] if node.op == "Expand" else node.inputs[len(operands) :]
    return op.call(node.op, *merged, *rest, **node.attrs)


def _constant_axes(value: Value | None, rank: int) -> list[int]:
    if value is not None and value.ints is None:
        raise Decline("its axes are not constant")
    return [axis % rank for axis in (value and value.ints) or range(rank)]


def _reduce(node: Node, op: Builder) -> Value:
    x = node.inputs[0]
    axes = _constant_axes(node.input(1), x.rank)
    groups = _groups([None if n == 1 and axis != axes[0] else axis in axes for axis, n in enumerate(x.shape)])
    reduced = [index for index, group in enumerate(groups) if group[0] in axes]
    return op.call(node.op, op.reshape(x, _merged(x.shape, groups)), reduced, keepdims=1)


def _around(op: Builder, x: Value, axis: int) -> Value:
    return op.reshape(x, [math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])])


def _along_one_axis(node: Node, op: Builder) -> list[Value]:
    axis = node.attrs.get("axis", _ALONG_ONE_AXIS[node.op]) % node.inputs[0].rank
    data = node.inputs if node.op == "Concat" else node.inputs[:1]
    rest = [op.reshape(value, [math.prod(value.shape)]) for value in node.inputs[len(data) :]]
    return op.multi(
        node.op, len(node.outputs), *(_around(op, x, axis) for x in data), *rest, **node.attrs | {"axis": 1}
    )


def _slice(node: Node, op: Builder) -> Value:
    x, shape = node.inputs[0], list(node.inputs[0].shape)
    for position, axis in enumerate(_constant_axes(node.input(3), len(shape))):
        start, end, step = (
            value and op.slice(value, 0, position, position + 1) for value in map(node.input, (1, 2, 4))
        )
        around = [math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])]
        x, shape[axis] = op.Slice(op.reshape(x, around), start, end, [1], step), node.outputs[0].shape[axis]
    return x
