"""A list that the passes add to, which is a stacked output of the Loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .. import torch_compat
from .carried import Carried, changes_in_python
from .markers import Markers
from .obstacle import LoopObstacle
from .paths import Path, chosen, number
from .sequences import DynamicList, Earlier, Rows, parts_of, reads_earlier_items, stacked
from .turns import Integer, Turns, expression, is_steady


def has_grown(old: Any, new: Any) -> bool:
    sequences = (list, tuple)
    return isinstance(old, sequences) and isinstance(new, sequences) and len(parts_of(new)) > len(parts_of(old))


class Growing:
    def __init__(self, name: str, first: Any, grown: Any, turns: Turns) -> None:
        self._name, self._first, self._turns = name, parts_of(first), turns
        self._at_front = bool(self._first) and parts_of(grown)[0] is not self._first[0]
        self._added_each_pass: Any = None
        self._latest: Carried | None = None
        self._reads_length = self._changed = False

    def enter(self, path: Path) -> DynamicList:
        """Several variables may hold the one list."""
        if self not in path.given:
            earlier = Earlier(lambda: self._count(path), lambda end: self._read_latest(path, end))
            path.given[self] = DynamicList(self._around(earlier)), earlier
            if self._latest:
                path.given[self._latest] = self._latest.enter(path)
        return path.given[self][0]  # type: ignore[no-any-return]

    def widen(self, paths: Sequence[Path], values: Sequence[Any]) -> bool:
        added = [self._added(path, value) for path, value in zip(paths, values, strict=True)]
        blocks = [torch_compat.tree_leaves(stacked(parts).stacked) for parts in added if parts]
        if not all(is_steady(size, paths[0].turn) for block in blocks for each in block for size in each.shape):
            raise LoopObstacle(
                f"what is added to `{self._name}` has a shape that depends on the pass or on values",
                "give every item one shape: keep the whole tensor and a mask, or pad it",
            )
        if not all(len(block) == len(blocks[0]) and all(map(self._turns.alike, block, blocks[0])) for block in blocks):
            raise LoopObstacle(f"the branches add different items to `{self._name}`", "add the same on each")
        counts = {
            expression(DynamicList(parts).length) for path, parts in zip(paths, added, strict=True) if path.goes_on
        }
        if self._reads_length and (len(counts) != 1 or not self._turns.follows_sizes(next(iter(counts)))):
            raise reads_earlier_items()
        changed, self._changed = self._changed, False
        if self._reads_length and counts != {self._added_each_pass}:
            self._added_each_pass, changed = counts.pop(), True
        return bool(self._latest and self._latest.widen(paths, self._latest_of(paths, added))) or changed

    def feed(self, paths: Sequence[Path], values: Sequence[Any]) -> None:
        added = [self._added(path, value) for path, value in zip(paths, values, strict=True)]
        if self._latest:
            self._latest.feed(paths, self._latest_of(paths, added))
        blocks = [torch_compat.tree_flatten(stacked(parts).stacked) if parts else None for parts in added]
        self._block: Any = None
        if some := next(filter(None, blocks), None):
            columns = zip(*((block or some)[0] for block in blocks), strict=True)
            self._block = torch_compat.tree_unflatten([chosen(paths, column) for column in columns], some[1])
        flags = {True: number(1), False: number(0)}
        self._adds = chosen(paths, [flags[bool(parts)] for parts in added])
        self._skips = any(path.goes_on and not parts for path, parts in zip(paths, added, strict=True))
        self._stops = not all(path.goes_on for path in paths)
        if self._stops:
            counted = flags[True] if self._skips else self._adds
            paths[0].markers.feed(self, paths[0].markers.carried(self, lambda: flags[False]) + counted)

    def last(self, markers: Markers, count: Integer) -> DynamicList:
        if self._block is None:
            return DynamicList(self._first)
        made = None
        if self._stops:
            made = markers.last(self).item()
            torch_compat.assume(made >= 0)
            torch_compat.assume(made <= count)
        kept = (markers.rows(self._adds)[:made] > 0).nonzero()[:, 0] if self._skips else None

        def all_rows(block: Tensor) -> Tensor:
            rows = markers.rows(block)[:made]
            rows = rows if kept is None else rows.index_select(0, kept)
            return (rows.flip(0) if self._at_front else rows).flatten(0, 1)

        return DynamicList(self._around(Rows(Rows(self._block).mapped(all_rows))))

    def kept(self, path: Path, value: Any) -> list[Tensor]:
        parts = [part.stacked if isinstance(part, Rows) else part for part in self._added(path, value)]
        return [leaf for leaf in torch_compat.tree_leaves(parts) if isinstance(leaf, Tensor)]

    def _around(self, many: Any) -> list[Any]:
        return [many, *self._first] if self._at_front else [*self._first, many]

    def _added(self, path: Path, value: Any) -> list[Any]:
        given, parts = self._around(path.given[self][1]), parts_of(value) if isinstance(value, DynamicList) else []
        if not self._first and parts and parts[0] is not given[0]:
            self._at_front = True
        split = len(parts) - len(given) if self._at_front else len(given)
        added, old = (parts[:split], parts[split:]) if self._at_front else (parts[split:], parts[:split])
        if len(old) != len(given) or not all(a is b for a, b in zip(old, given, strict=True)):
            raise changes_in_python(self._name)
        return added

    def _count(self, path: Path) -> Integer:
        self._reads_length = True
        return path.turn * (1 if self._added_each_pass is None else self._turns.traced(self._added_each_pass))

    def _read_latest(self, path: Path, end: int) -> Any:
        if end != (0 if self._at_front else -1) or not self._first:
            raise reads_earlier_items()
        if self._latest is None:
            self._latest, self._changed = (
                Carried(f"{self._name}[{end}]", DynamicList(self._first)[end], self._turns),
                True,
            )
        if self._latest not in path.given:
            path.given[self._latest] = self._latest.enter(path)
        return path.given[self._latest]

    def _latest_of(self, paths: Sequence[Path], added: Sequence[list[Any]]) -> list[Any]:
        end = 0 if self._at_front else -1
        return [
            DynamicList(parts)[end] if parts else self._read_latest(path, end)
            for path, parts in zip(paths, added, strict=True)
        ]
