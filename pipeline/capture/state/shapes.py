"""States the shapes of the state in the config's dimensions, from calls at a few sizes.

These are only guesses. Every later call tests them, and in a trace that test is a guard over the whole profile.
"""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass

from ...config.profile import Profile, Sizes

Lengths = Mapping[Hashable, int]
"""Of axes, by any key."""


@dataclass(frozen=True)
class _Term:
    """`factor * ((size + shift) / period) + rest`, which is what strided and padded layers make of a size."""

    name: str
    factor: int
    shift: int
    period: int
    rest: int

    def steps(self, sizes: Sizes) -> int:
        return (sizes[self.name] + self.shift) // self.period

    def text(self, in_product: bool) -> str:
        shifted = f"{self.name}{self.shift:+}" if self.shift else self.name
        if self.period == 1:
            return f"({shifted})" if self.shift and in_product else shifted
        divided = f"({shifted})/{self.period}" if self.shift else f"{shifted}/{self.period}"
        return f"({divided})" if in_product else divided


class ShapeFitter:
    def __init__(self, profile: Profile, base: Sizes, measure: Callable[[Sizes], Lengths | None]) -> None:
        """`measure` gives None where the model raises."""
        self._profile, self._base = profile, base
        self._measured = functools.cache(lambda *sizes: measure(dict(zip(base, sizes, strict=True))))

    def size_of(self, axis: Hashable, usual: int) -> int | str | None:
        """`usual` is its length at the base sizes. None where no product of terms fits."""
        terms = [term for name in self._profile.dims if (term := self._term(axis, name, usual))]
        if not terms:
            return usual
        factor, rest = terms[0].factor, terms[0].rest
        if len(terms) > 1:
            steps = math.prod(term.steps(self._base) for term in terms)
            if any(term.rest for term in terms) or not steps or usual % steps:
                return None
            factor = usual // steps
        parts = [term.text(in_product=len(terms) > 1 or factor != 1) for term in terms]
        return "*".join([str(factor), *parts] if factor != 1 else parts) + (f"+{rest}" if rest else "")

    def _term(self, axis: Hashable, name: str, usual: int) -> _Term | None:
        dim = self._profile.dims[name]

        def length(index: int) -> int:
            """At the nearest size that the model takes, looking upwards first."""
            for size in (*dim.sizes[index : index + 64], *dim.sizes[max(index - 64, 0) : index][::-1]):
                if (lengths := self._measured(*{**self._base, name: size}.values())) is not None and axis in lengths:
                    return lengths[axis]
            return usual

        def next_change(start: int) -> int | None:
            reach, last = 1, len(dim.sizes) - 1
            while length(min(start + reach, last)) == length(start):
                if start + reach >= last:
                    return None
                reach *= 4
            span = range(start, min(start + reach, last) + 1)
            return span[bisect.bisect_left(span, True, key=lambda index: length(index) != length(start))]

        if len(dim.sizes) == 1 or length(0) == length(len(dim.sizes) - 1) or (first := next_change(0)) is None:
            return None
        second = next_change(first)
        factor = length(first) - length(0)
        period = (second - first if second else max(first, len(dim.sizes) - first)) * dim.step
        if period == dim.step:
            common = math.gcd(factor, period)
            factor, period = factor // common, period // common
        if factor < 0:
            return None
        steps, rest = divmod(length(first), factor)
        return _Term(name, factor, steps * period - dim.sizes[first], period, rest)
