"""The grouped matrix product of a mixture of experts."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir
from torch import Tensor

from .. import torch_compat
from ..lowering import Lowering, Unsupported
from .custom_operators import custom_operator, translations
from .onnx_script import Value, arange, op


def _number(value: int) -> Value:
    return op.Constant(value_int=value)


def _group_of(positions: Value, ends: Value, last: Value) -> Value:
    """How many groups end at or before each position. What lies past them all goes to the last."""
    passed = op.Cast(op.LessOrEqual(ends, op.Unsqueeze(positions, [1])), to=ir.DataType.INT64)
    return op.Min(op.ReduceSum(passed, [1], keepdims=0), last)


@custom_operator(
    "(Tensor rows, Tensor weights, Tensor ends) -> Tensor",
    lambda rows, weights, ends: rows.new_empty(rows.shape[0], weights.shape[2]),
)
def tiled_product(rows: Value, weights: Value, ends: Value) -> Value:
    """Each group's rows are cut into tiles as high as the mean group, so there are under two tiles for each group."""
    count, groups = (op.Gather(op.Shape(x), _number(0)) for x in (rows, weights))
    height = op.Max(op.Div(count + groups - 1, groups), _number(1))
    tiles = arange(op.Min(count, groups * 2))
    starts = op.Concat(op.Constant(value_ints=[0]), op.Slice(ends, [0], [-1], [0]), axis=0)
    tiles_each = op.Div(ends - starts + height - 1, height)
    tile_ends = op.CumSum(tiles_each, _number(0))
    # A row's place among the tiles, less its own position, is the same throughout a group.
    shifts = (tile_ends - tiles_each) * height - starts

    owners = _group_of(tiles, tile_ends, groups - 1)
    firsts = tiles * height - op.Gather(shifts, owners)
    taken = op.Min(op.Unsqueeze(firsts, [1]) + arange(height), count - 1)
    products = op.Flatten(op.MatMul(op.Gather(rows, taken), op.Gather(weights, owners)), axis=2)

    positions = arange(count)
    places = positions + op.Gather(shifts, _group_of(positions, ends, groups - 1))
    return op.Gather(products, places)


def grouped_product(
    left: Tensor, right: Tensor, offs: Tensor | None = None, bias: Tensor | None = None, out_dtype: Any = None
) -> Tensor:
    if bias is not None:
        raise Unsupported("a grouped product with a bias", "add the bias to its result")
    if offs is None:
        product = left @ right
    elif (left.dim(), right.dim()) == (2, 3):
        product = tiled_product(left, right, offs.long())
    else:
        raise Unsupported("a grouped product whose groups are not rows", "give a matrix, and one weight for each group")
    return product.to(out_dtype or product.dtype)


GROUPED_PRODUCT = Lowering(
    "grouped-product",
    """`grouped_mm`, which multiplies each expert's tokens with its own weights, and has no ONNX form.

    The sorted tokens are cut into tiles of one height, each for one expert, and one batched product does them all. No
    size depends on the data, and the arithmetic is about twice the least at most, however many experts there are.
    """,
    calls=dict.fromkeys(torch_compat.grouped_products(), grouped_product),
    translations=translations(tiled_product),
)
