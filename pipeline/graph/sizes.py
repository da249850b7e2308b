"""Symbolic sizes: integer polynomials over the profile's dimensions, with floor division, min, max and tests.

A profile is finite, so a term that is no polynomial is tabulated over its dimensions. Two spellings of one size then
come out as one expression, with no algebraic rules to get wrong.
"""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from .arrays import Array

Bounds = tuple[float, float]
"""Both ends are included, and are whole numbers or infinite."""
Grid = Mapping["Symbol", Array]

UNBOUNDED: Bounds = (-math.inf, math.inf)
LARGEST_TABLE = 1 << 18
_LARGEST_DATA_TABLE = 1 << 14
_SAFE_IN_INT64 = 1 << 62
_serial_numbers = itertools.count()


class Atom:
    """A factor of a polynomial's term."""

    def __init__(self, symbols: frozenset[Symbol], bounds: Bounds) -> None:
        self.serial, self.symbols, self.bounds = next(_serial_numbers), symbols, bounds
        self.cost: int = 1
        """How much work it is to evaluate."""

    def evaluate(self, grid: Grid) -> Array:
        raise NotImplementedError

    @property
    def size(self) -> Expr:
        return Expr({(self,): 1})


class Symbol(Atom):
    """A dimension of the profile (`in_profile`), or a number that only the data decides."""

    def __init__(self, name: str, bounds: Bounds, in_profile: bool = False, ceiling: Size | None = None) -> None:
        super().__init__(frozenset({self}), bounds)
        self.name, self.in_profile, self.ceiling = name, in_profile, ceiling
        self.known_calls: dict[Any, Size] = {}
        """The calls in which this is the newest symbol, by spelling and by table."""

    def evaluate(self, grid: Grid) -> Array:
        return grid[self]

    def __repr__(self) -> str:
        return self.name


class Call(Atom):
    """A function of sizes that no polynomial gives."""

    def __init__(self, kind: str, function: Callable[..., Any], arguments: tuple[Size, ...], bounds: Bounds) -> None:
        super().__init__(symbols_in(arguments), bounds)
        self.kind, self.function, self.arguments = kind, function, arguments
        self.cost = 1 + sum(map(cost_of, arguments))
        self.from_floats: bool = kind.startswith("int(") or any(map(comes_from_floats, arguments))
        self.table: Array | None = None
        """Its values, where it is a function of one of the profile's dimensions."""

    def evaluate(self, grid: Grid) -> Array:
        if self.table is not None:
            (symbol,) = self.symbols
            return np.asarray(self.table[grid[symbol] - int(symbol.bounds[0])])
        with np.errstate(all="ignore"):
            return np.asarray(self.function(*(evaluate(a, grid) for a in self.arguments))).astype(np.int64)

    def __repr__(self) -> str:
        return f"{self.kind}({', '.join(map(str, self.arguments))})"


Monomial = tuple[Atom, ...]


class Expr:
    """A size that is not the same throughout the profile. `==` compares spellings; `Prover` proves things."""

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(atom.symbols for monomial in self.terms for atom in monomial))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self._hash == other._hash and self.terms == other.terms

    def __add__(self, other: Size) -> Size:
        return _collect([*self.terms.items(), *terms_of(other).items()])

    def __mul__(self, other: Size) -> Size:
        pairs = itertools.product(self.terms.items(), terms_of(other).items())
        return _collect((tuple(sorted(a + b, key=_serial)), x * y) for (a, x), (b, y) in pairs)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return floor_divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    def __repr__(self) -> str:
        ordered = sorted(self.terms.items(), key=lambda term: (-len(term[0]), [*map(_serial, term[0])]))
        parts = []
        for monomial, coefficient in ordered:
            factors = monomial if monomial and coefficient == 1 else (coefficient, *monomial)
            parts.append("*".join(map(str, factors)))
        return " + ".join(parts).replace("+ -", "- ")


Size: TypeAlias = "int | Expr"


def _serial(atom: Atom) -> int:
    return atom.serial


def terms_of(size: Size) -> dict[Monomial, int]:
    return size.terms if isinstance(size, Expr) else {(): int(size)}


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Size:
    total: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        total[monomial] = total.get(monomial, 0) + coefficient
    total = {monomial: coefficient for monomial, coefficient in total.items() if coefficient}
    return Expr(total) if any(total) else total.get((), 0)


def symbols_in(sizes: Iterable[Size]) -> frozenset[Symbol]:
    return frozenset().union(*(size.symbols for size in sizes if isinstance(size, Expr)))


def follows_profile(size: Size) -> bool:
    """Whether the input shapes alone decide the size."""
    return not isinstance(size, Expr) or all(symbol.in_profile for symbol in size.symbols)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def grid_of(symbols: Iterable[Symbol]) -> Grid | None:
    """Every value of each symbol along an axis of its own, or None when the combinations are too many."""
    ordered = sorted(symbols, key=_serial)
    # Sizes from the data are many, and little comes of listing them.
    limit = LARGEST_TABLE if all(symbol.in_profile for symbol in ordered) else _LARGEST_DATA_TABLE
    if len(ordered) > 16 or math.prod(s.bounds[1] - s.bounds[0] + 1 for s in ordered) > limit:
        return None
    axes = [np.arange(int(symbol.bounds[0]), int(symbol.bounds[1]) + 1) for symbol in ordered]
    return dict(zip(ordered, np.meshgrid(*axes, indexing="ij", sparse=True), strict=True))


def evaluate(size: Size, grid: Grid) -> Array:
    terms = terms_of(size).items()
    return np.asarray(sum(math.prod((atom.evaluate(grid) for atom in m), start=c) for m, c in terms))


def multiply_bounds(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def rough_bounds(size: Size) -> Bounds:
    """Interval arithmetic: never too narrow, and too wide where a symbol occurs twice."""
    low: float = 0
    high: float = 0
    for monomial, coefficient in terms_of(size).items():
        term: Bounds = (coefficient, coefficient)
        for atom in monomial:
            term = multiply_bounds(term, atom.bounds)
        low, high = low + term[0], high + term[1]
    return low, high


def fits_table(size: Size) -> bool:
    return all(abs(end) < _SAFE_IN_INT64 for end in rough_bounds(size))


def call(kind: str, function: Callable[..., Any], arguments: tuple[Size, ...], bounds: Bounds) -> Size:
    """The simplest known spelling of `function(*arguments)`, where `kind` names the function."""
    if bounds[0] == bounds[1]:
        return int(bounds[0])
    symbols = symbols_in(arguments)
    if not symbols:
        with np.errstate(all="ignore"):
            return int(function(*arguments))
    known = max(symbols, key=_serial).known_calls
    if (kind, arguments) not in known:
        known[kind, arguments] = _tabulated(Call(kind, function, arguments, bounds), known)
    return known[kind, arguments]


def _tabulated(atom: Call, known: dict[Any, Size]) -> Size:
    grid = grid_of(atom.symbols)
    if grid is None or not all(map(fits_table, atom.arguments)):
        return atom.size
    table = np.broadcast_to(atom.evaluate(grid), np.broadcast_shapes(*(axis.shape for axis in grid.values())))
    first = int(table.flat[0])
    plane: Size = first
    for axis, symbol in enumerate(grid):
        slope = int(table.take(1, axis).flat[0]) - first if table.shape[axis] > 1 else 0
        plane = plane + (symbol.size - int(symbol.bounds[0])) * slope
    for candidate in (plane, *atom.arguments):
        if (evaluate(candidate, grid) == table).all():
            return candidate
    atom.bounds = (int(table.min()), int(table.max()))
    if table.ndim == 1 and follows_profile(atom.size):
        atom.table, atom.cost = table, 1
    # Calls whose tables differ by a constant get one spelling. A digest is kept, since a table may be megabytes.
    key = (atom.symbols, hashlib.sha256((table - first).tobytes()).digest())
    if key not in known or (comes_from_floats(known[key]) and not comes_from_floats(atom.size)):
        known[key] = atom.size - first
    return known[key] + first


def comes_from_floats(size: Size) -> bool:
    """Whether floating-point arithmetic gave it, so that it can be read from a tensor but not computed anew."""
    return any(isinstance(atom, Call) and atom.from_floats for monomial in terms_of(size) for atom in monomial)


def cost_of(size: Size) -> int:
    return sum(atom.cost for monomial in terms_of(size) for atom in monomial)


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """Long division of polynomials, or None where it leaves a remainder."""

    def leading(size: Size) -> tuple[Monomial, int]:
        return max(terms_of(size).items(), key=lambda term: (len(term[0]), [*map(_serial, term[0][::-1])]))

    factors, scale = leading(divisor)
    quotient: Size = 0
    while dividend != 0:
        monomial, coefficient = leading(dividend)
        if not scale or coefficient % scale or any(monomial.count(a) < factors.count(a) for a in factors):
            return None
        rest = list(monomial)
        for atom in factors:
            rest.remove(atom)
        step = _collect([(tuple(rest), coefficient // scale)])
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient


def floor_divide(dividend: Size, divisor: Size) -> Size:
    if isinstance(divisor, Expr):
        exact = exact_quotient(dividend, divisor)
        return _quotient(dividend, divisor) if exact is None else exact
    if not isinstance(dividend, Expr):
        return dividend // divisor
    if divisor < 0:
        return floor_divide(-dividend, -divisor)
    terms = dividend.terms.items()
    whole = _collect((m, c // divisor) for m, c in terms if not m or c % divisor == 0)
    rest = dividend - whole * divisor
    common = math.gcd(int(divisor), *terms_of(rest).values())
    return whole + _quotient(_collect((m, c // common) for m, c in terms_of(rest).items()), int(divisor) // common)


def _quotient(dividend: Size, divisor: Size) -> Size:
    (low, high), (smallest, largest) = rough_bounds(dividend), rough_bounds(divisor)
    bounds = UNBOUNDED
    if smallest >= 0:
        # A divisor of zero stops the graph, so what is said of its result does not matter.
        smallest = max(smallest, 1)
        bounds = (_floor(low, smallest if low < 0 else largest), _floor(high, largest if high < 0 else smallest))
    return call("floordiv", np.floor_divide, (dividend, divisor), bounds)


def _floor(dividend: float, divisor: float) -> float:
    if math.isinf(dividend):
        return dividend
    if math.isinf(divisor):
        return -1 if dividend < 0 else 0
    return dividend // max(divisor, 1)
