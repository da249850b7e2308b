"""Restates Python's float64 size arithmetic in integers, which TensorRT computes exactly.

TensorRT has no float64, and `int(n * 0.7)` differs between float32, float64 and exact fractions. So the formula is
taken as a fraction, compared with Python at every declared size, and corrected from a table where the two differ.
"""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from ...graph.arrays import Array
from .formula import Formula, any_of, apply, constant, size
from .space import SizeSpace

_ENUMERATED = 1 << 24
_TABLE_LENGTH = 64
"""TensorRT's limit on the elements of a tensor that takes part in a shape."""
_WORD_BITS = 30
_MAX_TABLES = 128
_FEW = 8
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_INTEGER_OPS = ("+", "-", "*", "//", "%", "min", "max", "abs", "where", "and", "or", "not", "lookup", *_COMPARISONS)

Ratio = tuple[Formula, Formula]


class NoIntegerForm(Exception):
    """The formula depends on too many sizes to be checked or tabulated."""


class _Irrational(Exception):
    pass


def is_integer_form(formula: Formula) -> bool:
    if formula.op in ("size", "constant"):
        return not isinstance(formula.args[0], float)
    return formula.op in _INTEGER_OPS and all(map(is_integer_form, formula.args))


def integer_form(formula: Formula, space: SizeSpace) -> Formula:
    """A formula with no floats that equals this integer or boolean one at every declared size."""
    if is_integer_form(formula):
        return formula
    if formula.op in ("and", "or", "not", "where"):
        return Formula(formula.op, tuple(integer_form(arg, space) for arg in formula.args))
    if space.mesh_size(formula.names) > _ENUMERATED:
        raise NoIntegerForm
    mesh = space.mesh(formula.names)
    shape = np.broadcast_shapes(*(values.shape for values in mesh.values()))
    wanted = np.broadcast_to(formula.at(mesh), shape).astype(np.int64)
    guesses = [constant(int(wanted.flat[0])), *map(size, mesh), *_as_fraction(formula)]
    errors = [wanted - guess.at(mesh) for guess in guesses]
    best = min(range(len(guesses)), key=lambda index: int(np.ptp(errors[index])))
    exact = guesses[best]
    if errors[best].any():
        corrected = apply("+", exact, _table(errors[best], list(mesh), space))
        # TensorRT sizes its buffers from bounds, and cannot see those of a table.
        exact = apply("max", apply("min", corrected, int(wanted.max())), int(wanted.min()))
    return apply("!=", exact, 0) if formula.op in _COMPARISONS else exact


def _as_fraction(formula: Formula) -> list[Formula]:
    try:
        return [_ratio(formula)[0]]
    except _Irrational:
        return []


def _times(left: Formula, right: Formula) -> Formula:
    if left.op == right.op == "constant":
        return constant(left.args[0] * right.args[0])
    return right if left == constant(1) else left if right == constant(1) else apply("*", left, right)


def _ratio(formula: Formula) -> Ratio:
    """Numerator and denominator. It need not be right everywhere: the table mends what it gets wrong."""
    op, one = formula.op, constant(1)
    if op == "constant" and isinstance(formula.args[0], float):
        if not np.isfinite(formula.args[0]):
            raise _Irrational
        fraction = Fraction(formula.args[0]).limit_denominator(10_000)
        return constant(fraction.numerator), constant(fraction.denominator)
    if is_integer_form(formula):
        return formula, one
    if op in ("+", "*", "min", "max") and len(formula.args) > 2:
        return _ratio(apply(op, Formula(op, formula.args[:-1]), formula.args[-1]))
    (a, b), *others = map(_ratio, formula.args)
    if op == "float":
        return a, b
    if op in ("int", "floor"):
        return apply("//", a, b), one
    if op == "ceil":
        return apply("//", apply("+", a, b, -1), b), one
    if op == "round":
        return apply("//", apply("+", _times(constant(2), a), b), _times(constant(2), b)), one
    if len(others) != 1:
        raise _Irrational
    return _binary_ratio(op, (a, b), others[0])


def _binary_ratio(op: str, left: Ratio, right: Ratio) -> Ratio:
    (a, b), (c, d) = left, right
    if op == "*":
        return _times(a, c), _times(b, d)
    if op == "/":
        return _times(a, d), _times(b, c)
    if op in ("+", "-", "min", "max", "%"):
        return apply(op, _times(a, d), _times(c, b)), _times(b, d)
    if op == "//":
        return apply("//", _times(a, d), _times(c, b)), constant(1)
    if op in _COMPARISONS:
        return apply("where", apply(op, _times(a, d), _times(c, b)), 1, 0), constant(1)
    raise _Irrational


def _table(values: Array, names: list[str], space: SizeSpace) -> Formula:
    """A formula that takes these values, which lie on the mesh of these dimensions."""
    position = constant(0)
    for name in names:
        dim = space.profile.dims[name]
        index = apply("//", apply("-", size(name), dim.min), dim.step)
        position = apply("+", _times(position, constant(len(dim.sizes))), index)
    flat = values.reshape(-1)
    if np.count_nonzero(flat) <= _FEW:
        places = {int(value): np.flatnonzero(flat == value).tolist() for value in np.unique(flat) if value}
        hits = {value: any_of(apply("==", position, place) for place in at) for value, at in places.items()}
        return apply("+", *(apply("where", hit, value, 0) for value, hit in hits.items()))
    return apply("+", _packed(flat - flat.min(), position), int(flat.min()))


def _packed(digits: Array, position: Formula) -> Formula:
    base = max(2, int(digits.max()) + 1)
    per_word = max(1, _WORD_BITS // (base - 1).bit_length())
    weights = tuple(base**place for place in range(per_word))
    words = (np.pad(digits, (0, -digits.size % per_word)).reshape(-1, per_word) @ np.array(weights)).tolist()
    tables = [tuple(words[start : start + _TABLE_LENGTH]) for start in range(0, len(words), _TABLE_LENGTH)]
    used = [(number, table) for number, table in enumerate(tables) if any(table)]
    if len(used) > _MAX_TABLES:
        raise NoIntegerForm
    index = apply("//", position, per_word)
    which, entry = apply("//", index, _TABLE_LENGTH), apply("%", index, _TABLE_LENGTH)
    word = constant(0)
    for number, table in used:
        padded = table + (0,) * (_TABLE_LENGTH - len(table))
        word = apply("where", apply("==", which, number), apply("lookup", padded, entry), word)
    return apply("%", apply("//", word, apply("lookup", weights, apply("%", position, per_word))), base)
