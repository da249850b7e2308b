"""The loops of linear algebra, on float32 stacks of matrices [batch, rows, columns].

Each step updates the whole stack through masks, so shapes never change and a step costs O(rows × columns).
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
import torch

from ..custom_operators import custom_operator, translations
from ..onnx_script import Size, Value, arange, op, repeat, size


def _rows(a: Value) -> Value:
    return op.Unsqueeze(arange(size(a, 1)), [1])


def _row(a: Value, k: Value) -> Value:
    return op.Gather(a, k, axis=1)


def _column(a: Value, k: Value) -> Value:
    return op.Gather(a, k, axis=2)


def _only(mask: Value, a: Value) -> Value:
    return op.Where(mask, a, 0.0)


def _divisor(a: Value) -> Value:
    return op.Where(op.Equal(a, 0.0), 1.0, a)


def _per_step(a: Value, steps: Size, dtype: ir.DataType) -> Value:
    """Zeros of shape [batch, 1, steps]."""
    return op.Cast(op.Expand(op.Constant(value_int=0), [size(a, 0), 1, steps]), to=dtype)


def _swap_rows(a: Value, is_k: Value, k: Value, is_other: Value) -> tuple[Value, Value]:
    """The matrices with two rows exchanged, and their new row k."""
    other = op.ReduceSum(op.Where(is_other, a, op.CastLike(0, a)), [1])
    return op.Where(is_k, other, op.Where(is_other, _row(a, k), a)), other


@custom_operator(
    "(Tensor a, SymInt steps) -> (Tensor, Tensor)",
    lambda a, steps: (a.new_empty(a.shape), a.new_empty(a.shape[0], steps, dtype=torch.int64)),
)
def eliminate(a: Value, steps: int) -> Sequence[Value]:
    """Gaussian elimination with partial pivoting: L and U packed as LAPACK packs them, and each step's pivot row."""
    rows, columns, numbers = _rows(a), arange(size(a, 2)), arange(steps)

    def step(k: Value, a: Value, pivots: Value) -> Sequence[Value]:
        best = op.ArgMax(op.Where(rows >= k, op.Abs(_column(a, k)), -1.0), axis=1)
        a, row = _swap_rows(a, op.Equal(rows, k), k, op.Equal(rows, best))
        below = rows > k
        factors = _only(below, _column(a, k) / _divisor(_column(row, k)))
        a = op.Where(op.And(below, op.Equal(columns, k)), factors, a - factors * _only(columns > k, row))
        return a, op.Where(op.Equal(numbers, k), best, pivots)

    packed, pivots = repeat(steps, step, a, _per_step(a, steps, ir.DataType.INT64))
    return packed, op.Squeeze(pivots, [1])


@custom_operator("(Tensor a, Tensor pivots) -> Tensor", lambda a, pivots: a.new_empty(a.shape))
def exchange_rows(a: Value, pivots: Value) -> Value:
    """Exchange row k with row pivots[k], for each k in turn."""
    rows, others = _rows(a), op.Unsqueeze(pivots, [2])

    def step(k: Value, a: Value) -> Sequence[Value]:
        return _swap_rows(a, op.Equal(rows, k), k, op.Equal(rows, _row(others, k)))[:1]

    return repeat(size(pivots, 1), step, a)[0]


@custom_operator(
    "(Tensor a, Tensor b, bool upper, bool unit) -> Tensor", lambda a, b, upper, unit: b.new_empty(b.shape)
)
def substitute(a: Value, b: Value, upper: bool, unit: bool) -> Value:
    """Solve a x = b, reading one triangle of a."""
    rows, last = _rows(a), size(a, 1) - 1

    def step(k: Value, x: Value) -> Sequence[Value]:
        k = last - k if upper else k
        column = _column(a, k)
        solved = _row(x, k) if unit else _row(x, k) / _row(column, k)
        pending = rows < k if upper else rows > k
        return [op.Where(op.Equal(rows, k), solved, op.Where(pending, x - column * solved, x))]

    return repeat(size(a, 1), step, b)[0]


@custom_operator("(Tensor a) -> Tensor", lambda a: a.new_empty(a.shape))
def cholesky(a: Value) -> Value:
    """The lower factor, from the lower triangle."""
    rows, columns = _rows(a), arange(size(a, 2))

    def step(k: Value, a: Value) -> Sequence[Value]:
        column = _column(a, k)
        column = _only(rows >= k, column / op.Sqrt(_row(column, k)))
        rest = op.Where(columns > k, a - column * op.Transpose(column, perm=[0, 2, 1]), a)
        return [op.Where(op.Equal(columns, k), column, rest)]

    return repeat(size(a, 1), step, a)[0]


@custom_operator(
    "(Tensor a, SymInt steps) -> (Tensor, Tensor)",
    lambda a, steps: (a.new_empty(a.shape), a.new_empty(a.shape[0], steps)),
)
def householder(a: Value, steps: int) -> Sequence[Value]:
    """QR with LAPACK's signs and packing (geqrf): R above the reflectors, and their scales."""
    rows, columns, numbers = _rows(a), arange(size(a, 2)), arange(steps)

    def step(k: Value, a: Value, scales: Value) -> Sequence[Value]:
        column, is_k = _column(a, k), op.Equal(rows, k)
        head, tail = _row(column, k), _only(rows > k, column)
        rest = op.ReduceSum(tail * tail, [1])
        length = op.Sqrt(head * head + rest)
        diagonal = op.Where(op.Equal(rest, 0.0), head, op.Where(head < 0.0, length, -length))
        scale = (diagonal - head) / _divisor(diagonal)
        normal = op.Where(is_k, 1.0, tail / _divisor(head - diagonal))
        a = a - normal * _only(columns > k, scale * op.ReduceSum(normal * a, [1]))
        a = op.Where(op.And(op.Equal(columns, k), rows >= k), op.Where(is_k, diagonal, normal), a)
        return a, op.Where(op.Equal(numbers, k), scale, scales)

    packed, scales = repeat(steps, step, a, _per_step(a, steps, ir.DataType.FLOAT))
    return packed, op.Squeeze(scales, [1])


@custom_operator(
    "(Tensor packed, Tensor scales, Tensor x, bool transpose) -> Tensor",
    lambda packed, scales, x, transpose: x.new_empty(x.shape),
)
def reflect(packed: Value, scales: Value, x: Value, transpose: bool) -> Value:
    """Q x or Qᵀ x, for the Q that `householder` packed."""
    rows, steps, stacked = _rows(packed), size(scales, 1), op.Unsqueeze(scales, [1])
    last = steps - 1

    def step(k: Value, x: Value) -> Sequence[Value]:
        k = k if transpose else last - k
        normal = op.Where(op.Equal(rows, k), 1.0, _only(rows > k, _column(packed, k)))
        return [x - normal * (_column(stacked, k) * op.ReduceSum(normal * x, [1]))]

    return repeat(steps, step, x)[0]


@custom_operator("(Tensor a, int rows) -> Tensor", lambda a, rows: a.new_empty(a.shape))
def jacobi(a: Value, rows: int) -> Value:
    """Rotate pairs of columns until they are orthogonal over the first `rows` rows. A round turns every column."""
    columns = a.shape[2]
    schedule = _round_robin(columns)
    partners = op.Constant(value=ir.tensor(schedule))
    sides = op.Constant(value=ir.tensor(np.sign(schedule - np.arange(columns)).astype(np.float32)))

    def step(k: Value, a: Value) -> Sequence[Value]:
        turn = op.Mod(k, len(schedule))
        partner = op.Squeeze(op.Gather(partners, turn), [0])
        other = _column(a, partner)
        top, other_top = op.Slice(a, [0], [rows], [1]), op.Slice(other, [0], [rows], [1])
        norms = op.ReduceSum(top * top, [1])
        gap, overlap = _column(norms, partner) - norms, op.ReduceSum(top * other_top, [1]) * 2.0
        # The two columns of a pair must turn in opposite directions, also when they are equally long.
        side = op.Where(op.Equal(gap, 0.0), op.Gather(sides, turn), op.Sign(gap))
        tangent = side * overlap / (op.Abs(gap) + op.Sqrt(gap * gap + overlap * overlap) + 1e-20)
        return [(a - other * tangent) / op.Sqrt(tangent * tangent + 1.0)]

    sweeps = 2 if columns <= 2 else 2 + 2 * (columns - 1).bit_length()
    return repeat(sweeps * len(schedule), step, a)[0]


def _round_robin(players: int) -> np.ndarray[tuple[int, ...], np.dtype[np.int64]]:
    """Each player's partner in each round, so that all pairs meet. One who sits out is their own partner."""
    circle = players - 1 + players % 2
    own = np.arange(circle, dtype=np.int64)
    partners = (2 * own[:, None] - own) % circle
    if circle == players:
        return partners
    return np.concatenate([np.where(partners == own, circle, partners), own[:, None]], axis=1)


TRANSLATIONS = translations(eliminate, exchange_rows, substitute, cholesky, householder, reflect, jacobi)
