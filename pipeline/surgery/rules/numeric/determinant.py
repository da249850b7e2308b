from __future__ import annotations

import numpy as np

from ...rule import Builder, Node, Replacement, Value, rule

UNROLLED = 4


@rule("Det")
def determinant(node: Node, op: Builder) -> Replacement:
    """Computes a determinant by elimination with pivoting.

    TensorRT has no Det. Each step takes the largest entry of a column as its pivot, multiplies it into the result, and
    clears the rest of the column. Up to 4×4 the steps are written out; beyond that they are a Loop.

        y = Det(a)  →  y = ± the product of the pivots
    """
    x = node.inputs[0]
    *batch, _, n = x.shape
    rows = op.Unsqueeze(op.Range(0, n, 1), [1])

    def step(op: Builder, index: Value, a: Value, product: Value) -> tuple[None, list[Value], list[Value]]:
        k = op.Unsqueeze(index, [0])
        candidates = op.Where(op.Less(rows, k), -1.0, op.Abs(op.Gather(a, k, axis=-1)))
        best = op.ArgMax(candidates, axis=x.rank - 2)
        is_best = op.Equal(rows, best)
        row = op.ReduceSum(op.Where(is_best, a, 0.0), [-2])
        a = op.Where(is_best, op.Gather(a, k, axis=-2), a)  # Row k is not read again, so half a swap will do.
        pivot = op.Gather(row, k, axis=-1)
        factors = op.Div(op.Gather(a, k, axis=-1), op.Where(op.Equal(pivot, 0.0), 1.0, pivot))
        signed = op.Where(op.Equal(best, k), pivot, op.Neg(pivot))
        return None, [op.Where(op.Greater(rows, k), op.Sub(a, op.Mul(factors, row)), a), op.Mul(product, signed)], []

    state = [op.cast(x, np.float32), op.Expand(op.constant(1.0), [*batch, 1, 1])]
    if isinstance(n, int) and n <= UNROLLED:
        for index in range(n):
            state = step(op, op.constant(index), *state)[1]
    else:
        state = op.loop(n, None, state, step)
    return op.cast(op.Squeeze(state[1], [-2, -1]), x.dtype)
