from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from ....graph.files import byte_count
from ....graph.walking import all_tensors
from ...rule import Body, Builder, Node, Replacement, Value, rule

WORTH_SHARING = 64 << 10
"""Bytes of a matrix. One generated kernel adds twice that to an engine."""


@rule("MatMul", "Gemm", "Gather", phase="finish")
def share_weights(node: Node, op: Builder) -> Replacement:
    """Stores a matrix once where the graph holds it twice, as it is or transposed.

    The TorchScript exporter, and so many an ONNX file, holds a language model's embedding again as its last layer.
    TensorRT keeps one copy of a constant that is read through a Transpose. Matrices under 64 kB are left alone.

        Gather(table, ids), MatMul(x, copy)  ->  Gather(table, ids), MatMul(x, Transpose(table))
    """
    if not any(map(is_large_matrix, node.inputs)):
        return None
    memo = op.context.memo
    if "share-weights" not in memo:
        memo["share-weights"] = _copies(op.context.graph)
    copies = memo["share-weights"]
    if not any(value in copies for value in node.inputs):
        return None
    sources = (copies.get(value, (value, False)) for value in node.inputs)
    return op.copy(node, [op.Transpose(x, perm=[1, 0]) if is_transposed else x for x, is_transposed in sources])


def is_large_matrix(value: Value) -> bool:
    return value.is_constant and value.rank == 2 and value.dtype.kind == "f" and byte_count(value) >= WORTH_SHARING


def feeds_only_products(value: Value) -> bool:
    """Whether it is just the weight of MatMuls, which read a Transpose for free."""
    return all(user.op == "MatMul" and user.inputs[0] is not value for user in value.users)


def _copies(graph: Body) -> dict[Value, tuple[Value, bool]]:
    """For each matrix that repeats another: that one, and whether it has to be transposed."""
    originals: dict[Any, list[Value]] = defaultdict(list)
    copies = {}
    for value in sorted(filter(is_large_matrix, all_tensors(graph)), key=feeds_only_products):
        array = np.asarray(value.peek())
        # A transposed copy has the same diagonal, so few matrices are read in full.
        alike = originals[array.dtype, frozenset(array.shape), array.diagonal()[:8].tobytes()]
        ways = (False, True) if feeds_only_products(value) else (False,)
        found = ((x, way) for way in ways for x in alike if _same_bits(x.peek(), array.T if way else array))
        if original := next(found, None):
            copies[value] = original
        else:
            alike.append(value)
    return copies


def _same_bits(first: Any, second: Any) -> bool:
    bits = f"u{first.itemsize}"
    return np.array_equal(first.view(bits), second.view(bits))
