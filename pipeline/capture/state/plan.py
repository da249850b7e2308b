"""Decides which engine inputs hold the state, and which forms it takes from call to call."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...config.profile import Profile, Sizes
from ..model.wrapped import to_array
from .shapes import Lengths, ShapeFitter
from .slots import Slot
from .streams import Recorder, Stream
from .trees import Layout, Leaf, Leaves, nodes_of

Layouts = tuple[Layout, ...]
"""Of each slot."""


@dataclass(frozen=True)
class Phase:
    """One form of the state, such as a list of two frames. Each is traced by itself."""

    layouts: Layouts
    fixed: dict[Leaf, Any] = field(default_factory=dict)
    """The numbers that have only one value in it."""
    is_loaded: bool = False
    """Whether this is the model before its first call, which takes nothing from the engine's inputs."""

    @property
    def leaves(self) -> list[Leaf]:
        nodes = (node for layout in self.layouts for node in nodes_of(layout))
        return [node for node in nodes if isinstance(node, Leaf) and node not in self.fixed]


@dataclass(frozen=True)
class Plan:
    slots: list[Slot]
    phases: list[Phase]
    """The first call has the first."""
    shapes: dict[Leaf, tuple[int | str, ...]]
    padded: dict[Leaf, list[int]]
    """The axes whose length changes from call to call. Each is carried at its longest, beside that length."""
    warm_up: int


class Unfitted(Exception):
    def __init__(self, leaf: Leaf) -> None:
        self.leaf = leaf


def make_plan(
    recorder: Recorder,
    streams: Sequence[Stream],
    slots: list[Slot],
    profile: Profile,
    further: Sequence[Layouts] = (),
    enumerated: Collection[Leaf] = (),
) -> Plan:
    """`further` are forms that only a trace has met. Each value of the `enumerated` numbers gets its own phase."""
    phases: dict[Hashable, Phase] = {}
    seen: dict[Leaf, list[set[tuple[int, ...]]]] = defaultdict(lambda: [set() for _ in streams])
    first_met: dict[Leaf, int] = {}
    warm_up = 1
    for number, stream in enumerate(streams):
        forms = set()
        for call, left in enumerate(zip(*(recorder.history(stream, slot) for slot in slots), strict=True), 1):
            layouts = tuple(each.layout for each in left)
            numbers = {leaf: value for each in left for leaf, value in each.values.items() if leaf.rank is None}
            key = (layouts, *(numbers.get(leaf) for leaf in enumerated))
            known = phases.setdefault(key, Phase(layouts, numbers)).fixed
            phases[key] = Phase(layouts, {leaf: value for leaf, value in known.items() if numbers[leaf] == value})
            shapes = {leaf: shape for each in left for leaf, shape in each.shapes.items()}
            for leaf, shape in shapes.items():
                seen[leaf][number].add(shape)
                if number == 0:
                    first_met.setdefault(leaf, call)
            if number == 0 and (key, *shapes.values()) not in forms:
                forms.add((key, *shapes.values()))
                warm_up = call
    loaded = [recorder.loaded(slot) for slot in slots]
    numbers = {leaf: value for each in loaded for leaf, value in each.values.items() if leaf.rank is None}
    ordered = [Phase(tuple(each.layout for each in loaded), numbers, is_loaded=True)]
    ordered += [phase for phase in phases.values() if phase.layouts not in further]
    ordered += [Phase(layouts) for layouts in further]
    padded = {leaf: axes for leaf, shapes in seen.items() if (axes := _changing_axes(leaf, shapes))}
    depth = max(first_met.values(), default=1)
    fitter = ShapeFitter(profile, streams[0].sizes, lambda sizes: _lengths(recorder, slots, sizes, depth))
    sizes = {leaf: _declared(leaf, each, padded.get(leaf, ()), fitter) for leaf, each in seen.items()}
    return Plan(slots, ordered, sizes, padded, warm_up)


def _changing_axes(leaf: Leaf, by_stream: Sequence[set[tuple[int, ...]]]) -> list[int]:
    return [
        axis
        for axis in range(leaf.rank or 0)
        if any(len({shape[axis] for shape in shapes}) > 1 for shapes in by_stream)
    ]


def _declared(
    leaf: Leaf, by_stream: Sequence[set[tuple[int, ...]]], padded: Collection[int], fitter: ShapeFitter
) -> tuple[int | str, ...]:
    every = [shape for shapes in by_stream for shape in shapes]
    sizes = []
    for axis, usual in enumerate(every[0]):
        size = max(shape[axis] for shape in every) if axis in padded else fitter.size_of((leaf, axis), usual)
        if size is None:
            raise Unfitted(leaf)
        sizes.append(size)
    return tuple(sizes)


def _lengths(recorder: Recorder, slots: Sequence[Slot], sizes: Sizes, depth: int) -> Lengths | None:
    stream = recorder.record(recorder.ordinary(sizes), depth)
    shapes = (item for slot in slots for each in recorder.history(stream, slot) for item in each.shapes.items())
    lengths: Lengths = {(leaf, axis): length for leaf, shape in shapes for axis, length in enumerate(shape)}
    return lengths if stream.left else None


def without_first_phases(plan: Plan) -> tuple[Plan, Leaves]:
    """With only the last phase, and first values to try for it: those that the model was loaded with, or zeros."""
    loaded: Leaves = {}
    for slot in plan.slots:
        slot.taken_apart(loaded)
    first: Leaves = {}
    for leaf, value in loaded.items():
        if leaf.rank is None:
            first[leaf] = np.asarray(value, leaf.dtype)
        elif leaf in plan.shapes and leaf not in plan.padded and _broadcasts(value.shape, plan.shapes[leaf]):
            first[leaf] = to_array(value)
    return dataclasses.replace(plan, phases=plan.phases[-1:]), first


def _broadcasts(shape: Sequence[int], sizes: Sequence[int | str]) -> bool:
    return all(length in (1, size) for length, size in zip(shape, sizes, strict=True))
