"""Cumulative sums that the oldest TensorRT would take one element at a time."""

from __future__ import annotations

from ...capabilities import MAX_RANK, OLDEST, TARGETS
from ...rule import Builder, Node, Replacement, rule

_BLOCK = 64
_LONGEST = 2048


@rule("CumSum", phase="finish")
def long_cumsum(node: Node, op: Builder) -> Replacement:
    """Takes a CumSum of more than 2,048 elements in blocks of 64, and adds the running total of the blocks.

    Before 10.8, TensorRT's parser makes a CumSum a loop with one turn for each element. A million elements then take
    a million turns; in blocks they take about 400.

        CumSum(x: [n])   →   CumSum(b: [n / 64, 64]) + CumSum<exclusive=1>(ReduceSum(b))
    """
    x, axes = node.inputs[0], node.inputs[1].ints
    if not TARGETS[op.target] & OLDEST or axes is None or x.rank >= MAX_RANK or any(map(op.data_dependent, x.shape)):
        return None
    axis = axes[0] % x.rank
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    # ONNX Runtime reduces int64 through floats, which large numbers do not survive.
    is_large = x.dtype == "int64" and max(map(abs, op.value_bounds(x))) > 1 << 40
    if op.upper(length) <= _LONGEST or is_large:
        return None
    count = (length + _BLOCK - 1) // _BLOCK
    blocks = op.reshape(op.Pad(x, [0, count * _BLOCK - length], None, [axis]), [*before, count, _BLOCK, *after])
    totals = op.ReduceSum(blocks, [axis + 1], keepdims=1)
    sums = op.Add(op.CumSum(blocks, axis + 1, **node.attrs), op.CumSum(totals, axis, **node.attrs | {"exclusive": 1}))
    return op.slice(op.reshape(sums, [*before, count * _BLOCK, *after]), axis, 0, length)
