"""Calls the model as its own user would, again and again, and records what each call leaves."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ...config.profile import Sizes
from ...graph.arrays import Feed
from .. import torch_compat
from ..evidence.probing import ModelRaised, ProbeSet, extreme_feeds
from ..model.repeated_calls import RepeatedCalls
from ..model.wrapped import to_array
from .slots import Slot, Slots
from .trees import Layout, Leaf, Leaves, copied

MOST_LAYOUTS = 64
MOST_CALLS = 1024
_QUIET_CALLS, _QUIET_CALLS_WITH_COUNTER = 6, 64
"""A stream ends after so many that brought nothing new."""
_KEPT_BYTES = 64 << 20
_EXTREMES = 7
_VALUE_READERS = frozenset({"__bool__", "__int__", "__float__", "__index__", "item", "tolist", "equal", "allclose"})


@dataclass(frozen=True)
class Snapshot:
    """What one slot holds, without its tensors."""

    layout: Layout
    shapes: dict[Leaf, tuple[int, ...]]
    values: dict[Leaf, Any]
    """The numbers, and a checksum of each tensor."""

    @classmethod
    def of(cls, slot: Slot) -> Snapshot:
        leaves: Leaves = {}
        layout = slot.taken_apart(leaves)
        tensors = {leaf: to_array(value) for leaf, value in leaves.items() if leaf.rank is not None}
        checksums = {leaf: zlib.crc32(array.tobytes()) for leaf, array in tensors.items()}
        return cls(layout, {leaf: array.shape for leaf, array in tensors.items()}, leaves | checksums)


@dataclass
class Stream:
    feed: Callable[[int], Feed]
    """The inputs of each call."""
    sizes: Sizes
    outputs: list[Feed] = field(default_factory=list)
    """Empty for a call past the budget for memory."""
    left: list[dict[Slot, Snapshot]] = field(default_factory=list)
    """After each call, in the slots that were known by then."""
    is_open_ended: bool = False
    """Whether it was to go on until it had settled."""
    has_settled: bool = False
    """Whether its last calls brought nothing new."""

    @property
    def changes_shape(self) -> bool:
        shapes = {item for left in self.left for each in left.values() for item in each.shapes.items()}
        return len(shapes) > len(dict(shapes))


class Recorder:
    def __init__(self, calls: RepeatedCalls, probes: ProbeSet) -> None:
        self.calls, self._probes = calls, probes
        self.slots = Slots(calls.wrapped.state)
        self.read: set[Slot] = set()
        """Those whose tensors a later call has used, or might have used after it branched on a value."""
        self._loaded: dict[Slot, Snapshot] = {}
        probes.budget.work(probes.answered[0].sizes)  # its first use calls the model, which no stream may be amid

    def ordinary(self, sizes: Sizes, start: int = 0) -> Stream:
        return Stream(lambda index: self._probes.values(sizes, start + index)[0], sizes)

    def extreme(self, sizes: Sizes) -> Stream:
        """Every other call has unusual values, for what a model keeps only of a loud sound or a cut in a film."""

        def feed(index: int) -> Feed:
            usual = self._probes.values(sizes, index)[0]
            others = (each for turn, each in enumerate(extreme_feeds(usual)) if turn == index // 2)
            return next(others, usual) if index % 2 else usual

        return self.record(Stream(feed, sizes), 2 * _EXTREMES + 2)

    def record(self, stream: Stream, count: int | None = None) -> Stream:
        """So many calls, or else until they bring nothing new. It ends early where the model raises."""
        seen: set[Any] = set()
        layouts: set[tuple[Layout, ...]] = set()
        last_news = kept_bytes = 0
        stream.is_open_ended = not count
        with self.calls.in_sequence(), contextlib.suppress(ModelRaised):
            for index in range(count or MOST_CALLS):
                outputs = self._call(stream.feed(index))
                kept_bytes += sum(array.nbytes for array in outputs.values())
                stream.outputs.append(outputs if index < _QUIET_CALLS or kept_bytes < _KEPT_BYTES else {})
                stream.left.append(left := {slot: Snapshot.of(slot) for slot in self.slots.all})
                forms = {(slot, each.layout, *each.shapes.values()) for slot, each in left.items()}
                layouts.add(tuple(each.layout for each in left.values()))
                last_news = last_news if forms <= seen else index
                seen |= forms
                stream.has_settled = index - last_news >= _QUIET_CALLS
                if not count and self._is_enough(stream, index - last_news, len(layouts)):
                    break
        return stream

    def loaded(self, slot: Slot) -> Snapshot:
        """Call it only between streams."""
        if slot not in self._loaded:
            self._loaded[slot] = Snapshot.of(slot)
        return self._loaded[slot]

    def history(self, stream: Stream, slot: Slot) -> list[Snapshot]:
        return [left.get(slot) or self.loaded(slot) for left in stream.left]

    def replayed(self, stream: Stream, kept: Sequence[Slot]) -> Generator[Feed, None, None]:
        """The outputs of the same calls, when all that they leave is undone but for these slots."""
        with self.calls.in_sequence():
            for index in range(len(stream.outputs)):
                yield self.calls.run(stream.feed(index), keep_state=True)
                values = [copied(slot.read()) for slot in kept]
                self.calls.wrapped.state.restore()
                for slot, value in zip(kept, values, strict=True):
                    slot.write(value)

    def _is_enough(self, stream: Stream, quiet: int, layouts: int) -> bool:
        recent = stream.left[-2:]
        counts = any(
            leaf.dtype.startswith("int") and recent[0].get(slot, now).values.get(leaf) != value
            for slot, now in recent[-1].items()
            for leaf, value in now.values.items()
        )
        budget = self._probes.budget
        is_costly = len(stream.left) * budget.work(stream.sizes) > budget.seconds / 4
        wanted = _QUIET_CALLS_WITH_COUNTER if counts and not is_costly else _QUIET_CALLS
        return quiet >= wanted or layouts > MOST_LAYOUTS or (is_costly and len(stream.left) > MOST_LAYOUTS)

    def _call(self, feed: Feed) -> Feed:
        held: dict[Slot, Leaves] = {slot: {} for slot in self.slots.all if slot not in self.read}
        for slot, leaves in held.items():
            slot.taken_apart(leaves)
        with _Operands() if held else contextlib.nullcontext() as used:
            outputs = self.calls.run(feed, keep_state=True)
        for slot, leaves in held.items():
            if used and (used.has_read_values or not used.ids.isdisjoint(map(id, leaves.values()))):
                self.read.add(slot)
        self.slots.note_changes()
        return outputs


class _Operands(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.ids: set[int] = set()
        self.has_read_values = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.ids.update(id(x) for x in torch_compat.tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor))
        self.has_read_values |= getattr(func, "__name__", "") in _VALUE_READERS
        return func(*args, **(kwargs or {}))
