"""The sizes that constraints leave of the declared ranges. Searched in plain Python, as the config is read."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .expressions import holds, names_of, parse_constraint

Sizes = dict[str, int]

_TRIED_IN_TURN = 4096
"""Along one dimension. The rest is bisected, which finds the border of an inequality, but may skip a remainder's."""


@dataclass(frozen=True)
class Region:
    constraints: Sequence[str]
    ranges: Mapping[str, range]
    """Of the dimensions that the constraints name. Other dimensions pass through unchanged."""

    def allows(self, sizes: Mapping[str, Any]) -> Any:
        """For arrays of sizes, an array."""
        allowed = True
        for constraint in self.constraints:
            allowed = allowed & holds(constraint, sizes)
        return allowed

    def around(self, names: Iterable[str]) -> Region:
        """The constraints that bear on these dimensions, directly or through others. The rest can always be met."""
        reached, named = set(names), {each: names_of(parse_constraint(each)) for each in self.constraints}
        for _ in named:
            reached = reached.union(*(own for own in named.values() if own & reached))
        kept = tuple(each for each, own in named.items() if own & reached)
        return Region(kept, {name: sizes for name, sizes in self.ranges.items() if name in reached})

    def nearest(self, target: Sizes, usual: Sizes) -> Sizes | None:
        """Allowed sizes near the target, or None if none are found. `usual` is the first place to look from."""
        if self.allows(target):
            return target
        found = [moved for name in self.ranges if (moved := self._along(name, target))]
        ends = itertools.product(*((usual[name], sizes[0], sizes[-1]) for name, sizes in self.ranges.items()))
        starts = ({**target, **dict(zip(self.ranges, end, strict=True))} for end in ends)
        if start := next(filter(self.allows, starts), None):
            found.append(self.advance(self._bisect(start, target), target, self.ranges))
        return min(found, key=lambda sizes: self._distance(sizes, target), default=None)

    def advance(self, start: Sizes, target: Sizes, order: Iterable[str]) -> Sizes:
        """From allowed sizes, takes each dimension in turn as near to the target as the constraints let it."""
        for name in order:
            sizes = self.ranges[name]
            first, last = sizes.index(target[name]), sizes.index(start[name])
            way = range(first, last, 1 if first < last else -1)[:_TRIED_IN_TURN]
            found = next(filter(self.allows, ({**start, name: sizes[index]} for index in way)), None)
            start = found or self._bisect(start, {**start, name: target[name]})
        return start

    def _along(self, name: str, target: Sizes) -> Sizes | None:
        sizes, at = self.ranges[name], self.ranges[name].index(target[name])
        near = sorted(range(len(sizes))[max(0, at - _TRIED_IN_TURN) : at + _TRIED_IN_TURN], key=lambda i: abs(i - at))
        return next(filter(self.allows, ({**target, name: sizes[index]} for index in near)), None)

    def _bisect(self, inside: Sizes, outside: Sizes) -> Sizes:
        while True:
            middle = dict(inside)
            for name, sizes in self.ranges.items():
                middle[name] += int((outside[name] - inside[name]) / sizes.step / 2) * sizes.step
            if middle == inside:
                return inside
            inside, outside = (middle, outside) if self.allows(middle) else (inside, middle)

    def _distance(self, one: Sizes, other: Sizes) -> float:
        return math.hypot(*((one[name] - other[name]) / (r.stop - r.start) for name, r in self.ranges.items()))
