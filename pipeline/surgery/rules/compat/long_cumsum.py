"""Cumulative sums that the oldest TensorRT would take one element at a time."""

from __future__ import annotations

from ....graph.sizes import product
from ...capabilities import MAX_RANK, OLDEST, TARGETS
from ...rule import Builder, Node, Replacement, rule

_BLOCK = 64
_LONGEST = 2048


@rule("CumSum", phase="finish")
def long_cumsum(node: Node, op: Builder) -> Replacement:
    """Takes a CumSum of more than 2,048 elements in blocks of 64, and adds the running total of the blocks.

    Before 10.8, TensorRT's parser makes a CumSum a loop with one turn for each element. A million elements then take
    a million turns; in blocks they take about 400.

        CumSum(x: [n])   →   CumSum(b: [n / 64, 64]) + CumSum<exclusive=1>(the total of each block)
    """
    x, axes = node.inputs[0], node.inputs[1].ints
    if not TARGETS[op.target] & OLDEST or axes is None:
        return None
    axis = axes[0] % x.rank
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if op.upper(length) <= _LONGEST:
        return None
    if x.rank >= MAX_RANK:
        merged = op.reshape(x, [product(before), length, product(after)])
        return op.reshape(op.CumSum(merged, 1, **node.attrs), x.shape)
    count = (length + _BLOCK - 1) // _BLOCK
    blocks = op.reshape(op.Pad(x, [0, count * _BLOCK - length], None, [axis]), [*before, count, _BLOCK, *after])
    within = op.CumSum(blocks, axis + 1, **node.attrs)
    # The totals are read off the blocks' ends: ONNX Runtime's ReduceSum is not exact for large integers.
    end = 0 if node.attrs.get("reverse") else _BLOCK - 1
    totals = op.slice(op.Add(within, blocks) if node.attrs.get("exclusive") else within, axis + 1, end, end + 1)
    sums = op.Add(within, op.CumSum(totals, axis, **node.attrs | {"exclusive": 1}))
    return op.slice(op.reshape(sums, [*before, count * _BLOCK, *after]), axis, 0, length)
