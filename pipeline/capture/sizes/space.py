"""Finds the declared sizes at which a condition holds, by enumeration."""

from __future__ import annotations

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...config.profile import CORNERS, Profile, Sizes
from ...graph.arrays import Array
from .formula import Formula, negation

ENUMERATION_LIMIT = 1 << 28
"""The most combinations of one condition's own dimensions that are tried one by one."""
_BLOCK = 1 << 21
_RANDOM_LINES = 32


@dataclass(frozen=True)
class Solutions:
    """Some of the sizes at which a condition holds. They name its dimensions, and those constrained with them."""

    count: int
    examples: tuple[Sizes, ...]
    """The first, the last, and some in between."""


@dataclass
class SizeSpace:
    profile: Profile
    anchors: list[Sizes] = field(default_factory=list)
    """Sizes of interest. Where a condition has too many combinations, every line through these is still searched."""
    exhaustive: bool = True
    """Whether every answer so far was found by trying all the combinations."""
    _answers: dict[Formula, Solutions] = field(default_factory=dict)

    def always(self, condition: Formula) -> bool:
        return not self.solve(negation(condition)).count

    def solve(self, condition: Formula) -> Solutions:
        if condition in self._answers:
            return self._answers[condition]
        own, names = self._ordered(condition.names), self._tied(condition.names)
        # What holds nowhere in its own ranges needs no search among the dimensions that are constrained with them.
        if own != names and self._is_enumerable(own) and not any(np.any(condition.at(b)) for b in self._blocks(own)):
            return self._answers.setdefault(condition, Solutions(0, ()))
        count, examples, generator = 0, [], random.Random(0)
        region = self.profile.region.around(names)
        for block in self._blocks(names):
            shape = np.broadcast_shapes(*(values.shape for values in block.values()))
            hits = np.flatnonzero(np.broadcast_to(np.logical_and(condition.at(block), region.allows(block)), shape))
            count += hits.size
            if hits.size:
                picks = sorted({0, hits.size - 1, *(generator.randrange(hits.size) for _ in range(14))})
                examples += [
                    {name: int(np.broadcast_to(block[name], shape).flat[hits[pick]]) for name in names}
                    for pick in picks
                ]
        answer = Solutions(count, tuple(examples))
        if self._is_enumerable(names):
            self._answers[condition] = answer
        return answer

    def has_more_values(self, formulas: Sequence[Formula], where: Formula, limit: int) -> bool:
        """Whether the formulas take more than `limit` combinations of values, at the sizes that meet a condition."""
        seen: set[tuple[float, ...]] = set()
        names = self._tied(where.names.union(*(formula.names for formula in formulas)))
        for block in self._blocks(names):
            wanted = np.logical_and(where.at(block), self.profile.region.around(names).allows(block))
            unseen, *columns = np.broadcast_arrays(wanted, *(formula.at(block) for formula in formulas))
            while unseen.any():
                first = unseen.argmax()
                seen.add(tuple(column.flat[first] for column in columns))
                if len(seen) > limit:
                    return True
                unseen = unseen & np.any([column != column.flat[first] for column in columns], axis=0)
        return False

    def combinations(self, names: Iterable[str]) -> int:
        """How many declared sizes `solve` counts among, for a condition on these dimensions."""
        tied = self._tied(names)
        region = self.profile.region.around(tied)
        if not self._is_enumerable(region.ranges):
            return self.mesh_size(tied)  # too many to count, so an upper bound
        allowed = sum(int(np.count_nonzero(region.allows(block))) for block in _split(self.mesh(region.ranges)))
        return allowed * self.mesh_size(name for name in tied if name not in region.ranges)

    def mesh_size(self, names: Iterable[str]) -> int:
        return math.prod(len(self.profile.dims[name].sizes) for name in names)

    def mesh(self, names: Iterable[str]) -> dict[str, Array]:
        """Every combination of these dimensions, whether constraints allow it or not, each along its own axis."""
        ordered = self._ordered(names)
        return dict(zip(ordered, np.ix_(*map(self._sizes_of, ordered)), strict=True))

    def _is_enumerable(self, names: Iterable[str]) -> bool:
        return self.mesh_size(names) <= ENUMERATION_LIMIT

    def _tied(self, names: Iterable[str]) -> list[str]:
        own = set(names)
        return self._ordered(own.union(self.profile.region.around(own).ranges))

    def _ordered(self, names: Iterable[str]) -> list[str]:
        wanted = set(names)
        return [name for name in self.profile.dims if name in wanted]

    def _sizes_of(self, name: str) -> Array:
        dim = self.profile.dims[name]
        return np.arange(dim.min, dim.max + 1, dim.step, dtype=np.int64)

    def _blocks(self, names: list[str]) -> Iterator[dict[str, Array]]:
        if self._is_enumerable(names):
            yield from _split(self.mesh(names))
        else:
            self.exhaustive = False
            yield from self._lines(names)

    def _lines(self, names: list[str]) -> Iterator[dict[str, Array]]:
        generator = random.Random(0)
        drawn = [{n: generator.choice(self.profile.dims[n].sizes) for n in names} for _ in range(_RANDOM_LINES)]
        for anchor in [*map(self.profile.corner, CORNERS), *self.profile.extremes(), *self.anchors, *drawn]:
            for moving in names:
                dim = self.profile.dims[moving]
                stride = dim.step * -(-len(dim.sizes) // _BLOCK)
                line = np.arange(dim.min, dim.max + 1, stride, dtype=np.int64)
                yield {**{name: np.array([anchor[name]]) for name in names}, moving: line}


def count_declared(profile: Profile) -> int:
    """How many sizes the ranges hold that meet the constraints."""
    return SizeSpace(profile).combinations(profile.dims)


def _split(mesh: dict[str, Array]) -> Iterator[dict[str, Array]]:
    """Cut a mesh into blocks that are small enough to evaluate, keeping its order."""
    if math.prod(values.size for values in mesh.values()) <= _BLOCK:
        yield mesh
        return
    axis, name = next((axis, name) for axis, name in enumerate(mesh) if mesh[name].size > 1)
    for half in np.array_split(mesh[name], 2, axis):
        yield from _split({**mesh, name: half})
