"""What can be proved of sizes over the profile, or over the part of it where a condition holds."""

from __future__ import annotations

import itertools
import math

import numpy as np

from .sizes import (
    Atom,
    Bounds,
    Call,
    Expr,
    Size,
    Symbol,
    call,
    cost_of,
    evaluate,
    fits_table,
    grid_of,
    product,
    rough_bounds,
    symbols_in,
)

_MOST_CEILINGS = 24
_unknown_numbers = itertools.count(1)


class Prover:
    """The sizes at which `condition` is not zero. A bound may be too wide, and is never too narrow."""

    def __init__(self, condition: Size = 1) -> None:
        self.condition = condition
        self._bounds: dict[Expr, Bounds] = {}

    def bounds(self, size: Size) -> Bounds:
        if not isinstance(size, Expr):
            return size, size
        if size not in self._bounds:
            self._bounds[size] = _meet(self._over_symbols(size), self._under_ceilings(size))
        return self._bounds[size]

    def equal(self, a: Size, b: Size) -> bool:
        return a == b or self.bounds(a - b) == (0, 0)

    def same_shape(self, a: tuple[Size, ...], b: tuple[Size, ...]) -> bool:
        return len(a) == len(b) and all(map(self.equal, a, b))

    def at_most(self, a: Size, b: Size) -> bool:
        return self.bounds(a - b)[1] <= 0

    def settle(self, size: Size) -> Size:
        """The size as a plain number, if it has one value here."""
        low, high = self.bounds(size)
        return int(low) if low == high else size

    def minimum(self, a: Size, b: Size) -> Size:
        if self.at_most(a, b) or self.at_most(b, a):
            return a if self.at_most(a, b) else b
        (a_low, a_high), (b_low, b_high) = rough_bounds(a), rough_bounds(b)
        return call("min", np.minimum, (a, b), (min(a_low, b_low), min(a_high, b_high)))

    def maximum(self, a: Size, b: Size) -> Size:
        if self.at_most(a, b) or self.at_most(b, a):
            return b if self.at_most(a, b) else a
        (a_low, a_high), (b_low, b_high) = rough_bounds(a), rough_bounds(b)
        return call("max", np.maximum, (a, b), (max(a_low, b_low), max(a_high, b_high)))

    def is_less(self, a: Size, b: Size) -> Size:
        """1 where `a < b`, else 0."""
        low, high = self.bounds(a - b)
        return int(high < 0) if high < 0 or low >= 0 else call("less", np.less, (a, b), (0, 1))

    def is_equal(self, a: Size, b: Size) -> Size:
        """1 where `a == b`, else 0."""
        low, high = self.bounds(a - b)
        return int(low == high == 0) if low > 0 or high < 0 or low == high else call("equal", np.equal, (a, b), (0, 1))

    def select(self, condition: Size, a: Size, b: Size) -> Size:
        condition = self.settle(condition)
        if not isinstance(condition, Expr) or a == b:
            return b if condition == 0 else a
        ends = (*rough_bounds(a), *rough_bounds(b))
        return call("where", np.where, (condition, a, b), (min(ends), max(ends)))

    def unknown(self, low: Size | float = 0, high: Size | float = math.inf) -> Size:
        """A new number of which only its bounds are known."""
        ends = (low if isinstance(low, float) else self.bounds(low)[0],)
        bounds = (*ends, high if isinstance(high, float) else self.bounds(high)[1])
        if bounds[0] >= bounds[1]:
            return int(bounds[1])
        ceiling = high if isinstance(high, Expr) else None
        return Symbol(f"data{next(_unknown_numbers)}", bounds, ceiling=ceiling).size

    def _over_symbols(self, size: Expr) -> Bounds:
        atoms = [atom for monomial in size.terms for atom in monomial]
        restricted = bool(size.symbols & symbols_in([self.condition])) and fits_table(self.condition)
        if not restricted and sum(len(atom.symbols) for atom in atoms) == len(size.symbols):
            return rough_bounds(size)
        grid = grid_of(symbols_in([size, self.condition]) if restricted else size.symbols)
        if grid is None or not fits_table(size):
            return _meet(rough_bounds(size), _bounds_from_corner(size))
        table = evaluate(size, grid)
        if restricted:
            table, mask = np.broadcast_arrays(table, evaluate(self.condition, grid) != 0)
            table = table[mask] if mask.any() else table
        return int(table.min()), int(table.max())

    def _under_ceilings(self, size: Expr) -> Bounds:
        """Uses that a count never passes the symbolic size of what it counts."""
        # Each ceiling that is tried leads to the next, so the work doubles with every term.
        if cost_of(size) > _MOST_CEILINGS:
            return -math.inf, math.inf
        for monomial, coefficient in size.terms.items():
            atom = monomial[0] if len(monomial) == 1 else None
            ceilings = atom.arguments if isinstance(atom, Call) and atom.kind == "min" else ()
            if isinstance(atom, Symbol) and atom.ceiling is not None:
                ceilings = (atom.ceiling,)
            if atom and ceilings:
                ends = [self.bounds(size + (ceiling - atom.size) * coefficient) for ceiling in ceilings]
                if coefficient > 0:
                    return -math.inf, min(high for _, high in ends)
                return max(low for low, _ in ends), math.inf
        return -math.inf, math.inf


def _meet(a: Bounds, b: Bounds) -> Bounds:
    return max(a[0], b[0]), min(a[1], b[1])


def _bounds_from_corner(size: Expr) -> Bounds:
    """Measures each atom from its least value, which shows that `b*h*w - h*w` is never negative."""
    atoms = {atom for monomial in size.terms for atom in monomial}
    if any(math.isinf(atom.bounds[0]) for atom in atoms):
        return -math.inf, math.inf
    moved = {a: Atom(a.symbols, (0, a.bounds[1] - a.bounds[0])).size + int(a.bounds[0]) for a in atoms}
    return rough_bounds(sum(product(moved[atom] for atom in m) * c for m, c in size.terms.items()))
