"""What changes from one pass of a loop to the next: slots in Python, and the memory of tensors."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from torch import Tensor

from ..torch_compat import storage_of
from .carried import Carried, Leaf, blank_like, changes_in_python
from .growing import Growing, has_grown
from .markers import Markers
from .obstacle import LoopObstacle
from .paths import Path, chosen
from .sequences import Opaque
from .slots import MISSING, Slot, Snapshot, variables_of
from .turns import Integer, Turns


class State:
    def __init__(self, one_pass: Any, temporaries: Collection[str], turns: Turns, is_first_pass: bool) -> None:
        self._turns, self._is_first_pass = turns, is_first_pass
        variables = variables_of(one_pass).items()
        self._temporaries = {slot: slot.get() for name, slot in variables if name in temporaries}
        """No pass reads what they held before it. Each is kept with that value."""
        for slot in self._temporaries:
            slot.set(MISSING)
        try:
            self._snapshot = Snapshot(one_pass)
        finally:
            self._give_back_temporaries()
        self._kinds: dict[Slot, Carried | Growing] = {}
        self._lists: dict[int, tuple[Any, Growing]] = {}
        """Those that grow in place, by identity."""
        self._results: dict[Slot, Carried] = {}
        self._new: dict[Slot, tuple[Any, Any, bool]] = {}
        self._memory: list[Tensor] = []
        self._put_off: set[int] = set()
        self._written_at_once: set[int] = set()

    def may_put_off(self, path: Path, tensor: Tensor) -> bool:
        """A write to a row of it. That needs a tensor from before the loop, which no pass uses otherwise."""
        storage = storage_of(tensor)
        if path.is_rehearsal and storage not in {*path.writes.made, *map(storage_of, _given_tensors(path))}:
            self._put_off.add(storage)
        return storage in self._put_off - self._written_at_once

    def enter(self, path: Path) -> None:
        for slot in self._temporaries:
            slot.set(MISSING)
        for slot, kind in self._kinds.items():
            slot.set(kind.enter(path))
        for place, tensor in enumerate(self._memory):
            tensor.copy_(path.markers.carried(place, tensor.clone))

    def leave(self, path: Path) -> None:
        """Notes how the pass has ended."""
        path.values = {slot: slot.get() for slot in (*self._kinds, *self._temporaries)}
        path.memory = [tensor.clone() for tensor in self._memory]
        for slot, old, new in self._snapshot.changes():
            if slot in path.values:
                continue
            if old is MISSING and slot.key is None:
                self._temporaries[slot], path.values[slot] = MISSING, new
            else:
                self._new.setdefault(slot, (old, new, slot.get() is not new))

    def restore(self) -> None:
        self._snapshot.restore()
        self._give_back_temporaries()

    def widen(self, paths: Sequence[Path]) -> bool:
        """Takes in what these paths have changed. False if all of it was foreseen."""
        if self._widen_slots() | self._widen_memory(paths):
            return True
        if sum(kind.widen(paths, _values(paths, slot)) for slot, kind in self._kinds.items()):
            return True
        for path in paths:
            self._require_no_sharing(path)
        return False

    def feed(self, paths: Sequence[Path], read_later: Collection[str], may_be_empty: bool) -> None:
        for kind, slot in {kind: slot for slot, kind in self._kinds.items()}.items():
            kind.feed(paths, _values(paths, slot))
        for place in range(len(self._memory)):
            paths[0].markers.feed(place, chosen(paths, [path.memory[place] for path in paths]))
        for slot, before in self._temporaries.items():
            if slot.name in read_later:
                self._feed_temporary(slot, before, paths, may_be_empty)

    def finish(self, markers: Markers, count: Integer) -> None:
        """Leaves each slot and tensor as the last pass does. A variable whose value is not known is unbound."""
        for slot in self._temporaries:
            slot.set(MISSING)
        kinds = self._kinds | self._results
        lasts = {kind: kind.last(markers, count) for kind in dict.fromkeys(kinds.values())}
        for slot, kind in kinds.items():
            slot.set(lasts[kind])
        for place, tensor in enumerate(self._memory):
            tensor.copy_(markers.last(place))
        # Whoever else holds a list that grew in place must not take it for complete.
        for original, _ in self._lists.values():
            original.append(Opaque())

    def _give_back_temporaries(self) -> None:
        for slot, value in self._temporaries.items():
            slot.set(value)

    def _widen_slots(self) -> bool:
        new, self._new = self._new, {}
        for slot, (old, value, in_place) in new.items():
            if old is MISSING or value is MISSING:
                raise changes_in_python(slot.name)
            if has_grown(old, value):
                growing = Growing(slot.name, old, value, self._turns)
                self._kinds[slot] = self._lists.setdefault(id(old), (old, growing))[1] if in_place else growing
            else:
                self._kinds[slot] = Carried(slot.name, old, self._turns)
        return bool(new)

    def _widen_memory(self, paths: Sequence[Path]) -> bool:
        known = len(self._memory) + len(self._written_at_once)
        for path in paths:
            given = {storage_of(tensor) for tensor in _given_tensors(path)}
            for tensor in path.writes.written:
                if storage_of(tensor) not in given and not any(tensor is each for each in self._memory):
                    self._memory.append(tensor)
            put_off = [storage_of(write.tensor) for write in path.row_writes]
            is_plain = len(paths) == 1 and path.goes_on
            self._written_at_once |= {
                s for s in put_off if not is_plain or s in path.writes.used or put_off.count(s) > 1
            }
        return len(self._memory) + len(self._written_at_once) > known

    def _require_no_sharing(self, path: Path) -> None:
        """A graph carries values. Where PyTorch would write through one name to another's tensor, it would not."""
        kinds = {kind: slot for slot, kind in self._kinds.items()}
        kept = [storage_of(tensor) for kind, slot in kinds.items() for tensor in kind.kept(path, path.values[slot])]
        given = {storage_of(tensor) for tensor in _given_tensors(path)}
        written = {storage_of(tensor) for tensor in (*path.writes.written, *(w.tensor for w in path.row_writes))}
        is_shared = not (written - given).isdisjoint(kept)
        if written & given:
            is_shared |= (
                self._is_first_pass or len(set(kept)) < len(kept) or not set(kept) <= given | path.writes.made.keys()
            )
        firsts = [leaf.first for leaf in path.given if isinstance(leaf, Leaf) and isinstance(leaf.first, Tensor)]
        if is_shared or not written.isdisjoint(map(storage_of, firsts)):
            raise LoopObstacle(
                "a tensor that is kept for later passes shares its memory with one that is written in place",
                "clone what is kept, or write `x = x + y` for `x += y`",
            )

    def _feed_temporary(self, slot: Slot, before: Any, paths: Sequence[Path], may_be_empty: bool) -> None:
        values = _values(paths, slot)
        assigned = [value for value in values if value is not MISSING]
        firsts = [] if before is MISSING else [before]
        if assigned and (before is MISSING or (len(assigned) == len(values) and not may_be_empty)):
            firsts.append(blank_like(assigned[0], paths[0].turn))
        for first in firsts:
            result = Carried(slot.name, first, self._turns)
            with suppress(LoopObstacle):
                result.carry_changes(values)
                result.feed(paths, values)
                self._results[slot] = result
                return


def _values(paths: Sequence[Path], slot: Slot) -> list[Any]:
    return [path.values.get(slot, MISSING) for path in paths]


def _given_tensors(path: Path) -> list[Tensor]:
    return [value for value in path.given.values() if isinstance(value, Tensor)]
