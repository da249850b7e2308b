"""Other ways to write an operator, for which TensorRT chooses other kernels."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...graph.floats import FP32
from ...graph.protos import schema_of
from ...graph.spatial import patches
from ...surgery.rule import Builder, Node, Replacement, Rewrite, Value
from ...surgery.rules import RULES
from ...surgery.rules.compat.definitions import as_defined, expand_definition, statistics_of
from ...surgery.rules.vision.operands import as_value, emitter, windows_of

_MOST_GROUPS = 32


def spellings_of(node: Node) -> Iterator[tuple[str, Rewrite]]:
    """Each with the words that follow the operator's name in a message."""
    yield from _OWN.get(node.full_name, {}).items()
    schema: Any = schema_of(node.full_name, node.body.opset)
    if node.op not in _OWN and schema and (schema.has_function or schema.has_context_dependent_function):
        yield "as ONNX defines it", as_defined
    for rule in RULES:
        if rule.only_if_rejected and node.full_name in rule.operators and rule is not expand_definition:
            yield f"by the rule `{rule.name}`", rule.rewrite


def _group_by_group(node: Node, op: Builder) -> Replacement:
    x, weight, bias, groups = node.inputs[0], node.inputs[1], node.input(2), node.attrs.get("group", 1)
    if not 1 < groups <= _MOST_GROUPS:
        return None
    filters, channels, results = weight.shape[0] // groups, weight.shape[1], []
    for group in range(groups):
        operands = [op.slice(x, 1, group * channels, (group + 1) * channels)]
        for shared in filter(None, (weight, bias)):
            operands.append(
                op.constant(shared.array[group * filters : (group + 1) * filters])
                if shared.is_constant
                else op.slice(shared, 0, group * filters, (group + 1) * filters)
            )
        results += op.copy(node, operands, group=1)
    return op.Concat(*results, axis=1)


def _as_product(node: Node, op: Builder) -> Replacement:
    g, (x, weight), bias = emitter(op), node.inputs[:2], node.input(2)
    windows = windows_of(node, op, g, weight.shape[2:])
    operands = g.term(x), g.term(weight), None if bias is None else g.term(bias), node.attrs.get("group", 1)
    return as_value(patches.convolve(g, *operands, windows))


def _transposed(node: Node, op: Builder) -> Replacement:
    if any(value.rank < 2 for value in node.inputs):
        return None

    def swapped(value: Value) -> Value:
        return op.Transpose(value, perm=[*range(value.rank - 2), value.rank - 1, value.rank - 2])

    return swapped(op.MatMul(swapped(node.inputs[1]), swapped(node.inputs[0])))


def _without_gemm(node: Node, op: Builder) -> Replacement:
    a, b = (
        op.Transpose(value, perm=[1, 0]) if node.attrs.get(flag) else value
        for value, flag in zip(node.inputs, ("transA", "transB"), strict=False)
    )
    product, addend = op.Mul(op.MatMul(a, b), node.attrs.get("alpha", 1.0)), node.input(2)
    return product if addend is None else op.Add(product, op.Mul(addend, node.attrs.get("beta", 1.0)))


def _from_mean_and_variance(node: Node, op: Builder) -> Replacement:
    """In fp32, as TensorRT's own layer accumulates."""
    x, scale, bias = node.inputs[0], node.inputs[1], node.input(2)
    mean, inverse_deviation = statistics_of(node, op)
    result = op.Mul(op.cast(op.Mul(op.Sub(op.cast(x, FP32), mean), inverse_deviation), x.dtype), scale)
    return result if bias is None else op.Add(result, bias)


_OWN: dict[str, dict[str, Rewrite]] = {
    "Conv": {"group by group": _group_by_group, "as a matrix product": _as_product},
    "MatMul": {"transposed": _transposed},
    "Gemm": {"as MatMul and Add": _without_gemm},
    "LayerNormalization": {"from its mean and variance": _from_mean_and_variance},
}
