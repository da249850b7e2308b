from __future__ import annotations

import numpy as np

from ....graph.ir import constant
from ....graph.shapes.layout import permutation
from ...rule import Builder, Node, Replacement, Value, rule
from ..blocks import from_start
from .share_weights import feeds_only_products, is_large_matrix

ALIGNMENT = 8


@rule("MatMul", "Gemm", phase="finish")
def align_tied_weight(node: Node, op: Builder) -> Replacement:
    """Pads an embedding that is also a layer's weight to a multiple of 8 rows.

    TensorRT pads the weight of a product itself, in a second copy. GPT-2 has 50,257 rows.

        Gather(table, ids), MatMul(x, Transpose(table))  ->  Gather(padded, ids), MatMul(x, Transpose(padded))[..., :n]
    """
    transpose = node.inputs[1].made_by("Transpose")
    table = transpose.inputs[0] if transpose else node.inputs[1]
    if not is_large_matrix(table) or len(table.users) < 2 or not (missing := -len(table.array) % ALIGNMENT):
        return None
    lookups = [user for user in table.users if user.op == "Gather" and user.attrs.get("axis", 0) in (0, -2)]
    others = [_products(user, table) for user in table.users if user not in lookups]
    products = [product for found in others for product in found]
    if not lookups or not all(others) or any(user.body is not node.body for user in (*lookups, *products)):
        return None
    rows, padded = len(table.array), _padded(table, missing)
    new: dict[Value, Value] = {}
    for lookup in lookups:
        new[lookup.outputs[0]] = op.copy(lookup, [padded, from_start(op, lookup.inputs[1], rows)])[0]
    for product in products:
        weight = padded if product.op == "Gemm" else op.Transpose(padded, perm=[1, 0])
        bias = [_padded(value, missing) for value in product.inputs[2:] if value.name]
        result = op.copy(product, [new.get(product.inputs[0], product.inputs[0]), weight, *bias])[0]
        new[product.outputs[0]] = op.slice(result, result.rank - 1, 0, rows)
    return new


def _products(user: Node, table: Value) -> list[Node]:
    """Those that have an output for each of the table's rows. None, if this node reads it in any other way."""
    if user.op == "Transpose" and permutation(user) == [1, 0] and feeds_only_products(user.outputs[0]):
        return user.outputs[0].users
    if user.op == "Gemm" and user.attrs.get("transB") and user.inputs[0] is not table:
        bias = user.input(2)
        return [user] if bias is None or (bias.is_constant and bias.shape == table.shape[:1]) else []
    return []


def _padded(value: Value, rows: int) -> Value:
    return constant(np.pad(value.array, [(0, rows), *[(0, 0)] * (value.rank - 1)]), value.name)
