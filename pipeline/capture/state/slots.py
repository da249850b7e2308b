"""The places that calls write to: attributes, items, globals and whole lists."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..model.holders import ArrayValues, Entries, Holder, Items, Members, TensorValues, Variable, item
from ..model.module_state import ModuleState
from .trees import Branch, Layout, Leaves, nodes_of, take_apart


@dataclass(eq=False)
class Slot:
    name: str
    """As the engine's input spells it: `cells.0.hidden`."""
    places: list[Holder]
    """More than one where several attributes share a tensor that is written in place."""
    watched: list[Holder] = field(default_factory=list)
    """What shows a write to it."""

    def read(self) -> Any:
        place = self.places[0]
        return set(place.read()) if isinstance(place, Members) else place.read()

    def write(self, value: Any) -> None:
        for place in self.places:
            place.write(value)

    def taken_apart(self, leaves: Leaves) -> Layout:
        return take_apart(self.read(), self.name, leaves)


class Slots:
    """Grows as calls write to further places."""

    def __init__(self, state: ModuleState) -> None:
        self._state = state
        self._by_place: dict[Hashable, Slot] = {}
        self._arrays_met: set[Holder] = set()

    @property
    def all(self) -> list[Slot]:
        return list(self._by_place.values())

    def note_changes(self) -> None:
        for holder, saved in self._state.changed():
            if isinstance(holder, (TensorValues, ArrayValues)):
                if holder not in self._arrays_met:
                    self._arrays_met.add(holder)
                    self._add_places_of(holder)
            elif isinstance(holder, (Items, Members, Variable)):
                self._add([holder], holder)
            else:
                # An entry that has only moved is no change of value.
                places = (change.holder for change in holder.changes_since(saved))
                for place in (place for place in places if isinstance(place, Variable)):
                    self._add([place], place)

    def outermost(self) -> list[Slot]:
        """Of the model as it was loaded. A place inside another slot's value goes with that one."""
        inside: set[int] = set()
        for slot in self.all:
            branches = [node for node in nodes_of(slot.taken_apart({})) if isinstance(node, Branch)]
            inside |= {id(each) for node in branches for each in (node.like, getattr(node.like, "__dict__", node.like))}
        return [slot for slot in self.all if _address(slot.places[0])[0] not in inside]

    def _add(self, places: list[Holder], watched: Holder) -> None:
        address = _address(places[0])
        if address not in self._by_place:
            name = re.sub(r"\[['\"]?(.*?)['\"]?\]", r".\1", places[0].name).strip(".")
            self._by_place[address] = Slot(free_name(name, (slot.name for slot in self.all)), places)
        slot = self._by_place[address]
        if all(_address(each) != _address(watched) for each in slot.watched):
            slot.watched.append(watched)

    def _add_places_of(self, array: TensorValues | ArrayValues) -> None:
        """What is written in place is carried by putting another tensor wherever the model finds this one."""
        direct: list[Holder] = []
        for place, value in self._loaded_values():
            if value is array.live and isinstance(place, Variable):
                direct.append(place)
            elif _contains(tuple(value) if isinstance(place, Items) else value, array.live):
                self._add([place], array)
        if direct:
            self._add(direct, array)

    def _loaded_values(self) -> Iterator[tuple[Holder, Any]]:
        for holder, saved in self._state.saved:
            if isinstance(holder, Entries):
                for key, value in zip(saved[::2], saved[1::2], strict=True):
                    yield item(holder.name_of(holder.name, key), holder.live, key), value
            elif isinstance(holder, (Items, Variable)):
                yield holder, saved


def free_name(wanted: str, taken: Iterable[str]) -> str:
    used, name, number = set(taken), wanted, 1
    while name in used:
        name = f"{wanted}_{(number := number + 1)}"
    return name


def _address(holder: Holder) -> tuple[int, Hashable]:
    """The same for two holders of one place."""
    if isinstance(holder, Variable):
        return id(holder.owner), holder.key
    return id(getattr(holder, "live", holder)), ...


def _contains(value: Any, array: Any) -> bool:
    """Other containers have holders of their own."""
    return value is array or (isinstance(value, tuple) and any(_contains(part, array) for part in value))
