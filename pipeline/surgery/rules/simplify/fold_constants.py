from __future__ import annotations

import numpy as np

from ....graph.files import byte_count
from ....graph.ir import constant
from ....graph.kernels import run_node
from ....graph.sizes import product
from ...rule import Builder, Node, Replacement, Value, rule
from .share_weights import feeds_only_products, is_large_matrix

RANDOM = (
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
    "Multinomial",
    "Bernoulli",
    "Dropout",
)
QUANTIZING = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
MAX_GROWTH = 16 << 20
"""Bytes that one node may add to the engine's weights."""
MAX_REPETITION = 4 << 10
"""The same for a node that only repeats its input, which TensorRT does for free inside the next kernel."""
_TAKE_WEIGHTS = ("Conv", "ConvTranspose", "DeformConv", "LSTM", "GRU", "RNN", "Resize", "PRelu")
_REPEATING = ("Expand", "ConstantOfShape", "Tile")


@rule("*", phase="simplify")
def fold_constants(node: Node, op: Builder) -> Replacement:
    """Computes a node whose inputs are all constant.

    Random operators are left alone, and so is quantisation, which TensorRT must see. The result may be at most 16 MB
    larger than the inputs, or 4 kB where it only repeats them and is not a layer's weight. A tied weight keeps its
    Transpose, so that it is stored once.

        Transpose(weight)  ->  a constant
    """
    if not all(value.is_constant or not value.name for value in node.inputs):
        return None
    if node.domain or node.bodies or node.op in RANDOM or node.op in QUANTIZING or not node.inputs:
        return None
    if any(value.facts.dtype is None for value in node.outputs if value.name) or _transposes_tied_weight(node):
        return None
    allowed = sum(byte_count(value) for value in node.inputs if value.name)
    allowed += MAX_REPETITION if node.op in _REPEATING and not _is_weight(node.outputs[0]) else MAX_GROWTH
    sizes = [product(v.shape) * v.dtype.itemsize for v in node.outputs if v.facts.shape is not None]
    if any(op.bounds(size)[0] > allowed for size in sizes):
        return None
    arrays = run_node(node, [value.const for value in node.inputs])
    if arrays is None or sum(array.nbytes for array in arrays) > allowed:
        return None
    return [
        constant(np.asarray(a, v.facts.dtype), v.name or "unused") for a, v in zip(arrays, node.outputs, strict=True)
    ]


def _transposes_tied_weight(node: Node) -> bool:
    weight = node.inputs[0]
    is_tied = node.op == "Transpose" and is_large_matrix(weight) and len(weight.users) > 1
    return is_tied and feeds_only_products(node.outputs[0])


def _is_weight(value: Value) -> bool:
    """Exporters write a missing bias as an Expand of zero, and these operators want a constant."""
    takers = (user for user in value.users if user.op in _TAKE_WEIGHTS or user.op.endswith("Normalization"))
    return any(value in user.inputs[1:5] for user in takers)
