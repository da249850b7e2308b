"""Finds a model's state, and makes the wrapped model take it and return it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from ...checks.state import CarriedState
from ...config.profile import Sizes
from ...errors import ConversionError
from ...graph.arrays import Feed
from ...progress import note
from ..diagnose.kept_state import agree, are_alike, refusal_at_writer
from ..evidence.first_call import smallest_plain_size
from ..evidence.memory import require_repeatable
from ..evidence.probing import ModelRaised, Probe, ProbeSet
from ..model.repeated_calls import RepeatedCalls
from ..model.wrapped import WrappedModel
from .carrier import Carrier, Misfit, Unplanned
from .plan import Layouts, Plan, Unfitted, make_plan, without_first_phases
from .relevance import slots_to_carry
from .slots import Slot
from .streams import Recorder, Snapshot, Stream
from .trees import Leaf, Leaves, nodes_of

_PHASES_PER_VARIANT = 4
_SHORT_STREAM = 8
_MOST_SURPRISES = 4


class StateFinder:
    def __init__(self, wrapped: WrappedModel, probes: ProbeSet, example: Probe) -> None:
        note("looking for state that one call leaves for the next")
        self._wrapped, self._probes, self._calls = wrapped, probes, RepeatedCalls(wrapped)
        self._profile, self._max_variants = wrapped.profile, wrapped.config.export.max_variants
        require_repeatable(self._calls, Probe(example.sizes, "random", example.inputs, self._calls.run(example.inputs)))
        self._recorder = Recorder(self._calls, probes)
        self._streams = self._record(example.sizes)
        self.slots = slots_to_carry(self._recorder, self._streams)
        self._further: list[Layouts] = []
        self._enumerated: list[Leaf] = []

    def install(self) -> CarriedState:
        """With one phase where first values can stand for the first calls, and else with one for each form."""
        self._wrapped.carry(None)
        try:
            plan = make_plan(self._recorder, self._streams, self.slots, self._profile, self._further, self._enumerated)
        except Unfitted as error:
            raise self._refusal_for_shape(error.leaf, "its shape is no product of the declared dimensions") from None
        if not (self._further or self._enumerated):
            with contextlib.suppress(Unplanned, Misfit):
                state = self._installed(*without_first_phases(plan))
                if self._reproduces(state, are_alike):
                    return state
        if len(plan.phases) > (most := _PHASES_PER_VARIANT * self._max_variants):
            reason = f"it takes {len(plan.phases)} forms, each with a trace of its own, and the limit is {most}"
            raise self._refusal(self._changing_slots(plan), reason, "keep it in a tensor, or raise export.max_variants")
        state = self._installed(plan, {})
        if not self._reproduces(state, agree):
            reason = "with a copy of it, the model gives other results than with its own"
            raise self._refusal(self.slots, reason, "let no two attributes share memory that is written in place")
        return state

    def revise(self, error: Unplanned | Misfit) -> None:
        """Plans for a form of the state that only the export has met, or refuses it."""
        self._wrapped.state.restore()
        if isinstance(error, Misfit):
            raise self._refusal_for_shape(error.leaf, f"it becomes {error.shape}, which is not {error.planned}")
        known = {leaf for each in self._snapshots() for leaf in each.shapes}
        nodes = (node for layout in error.layouts for node in nodes_of(layout))
        is_known = all(node in known for node in nodes if isinstance(node, Leaf) and node.rank is not None)
        if not is_known or error.layouts in self._further or len(self._further) == _MOST_SURPRISES:
            reason = "on some path it takes a form that no call has shown"
            raise self._refusal(self.slots, reason, "give `data` that takes that path, or keep tensors of fixed sizes")
        self._further.append(error.layouts)

    def enumerate_cycles(self) -> bool:
        """For a number that Python must know, as the index of a list. False if none goes round a few values."""
        values: dict[Leaf, set[int]] = {}
        for each in self._snapshots():
            for leaf, value in each.values.items():
                if leaf.rank is None and leaf.dtype == "int64":
                    values.setdefault(leaf, set()).add(value)
        most = min(_PHASES_PER_VARIANT * self._max_variants, len(self._streams[0].left) // 2)
        few = [leaf for leaf, seen in values.items() if 1 < len(seen) < most]
        is_new, self._enumerated = few != self._enumerated, few
        return is_new

    def _record(self, usual: Sizes) -> list[Stream]:
        recorder = self._recorder
        first = recorder.record(recorder.ordinary(smallest_plain_size(self._profile)))
        if len(first.left) < 2:
            first = recorder.record(recorder.ordinary(usual))
        second = recorder.record(recorder.ordinary(first.sizes, start=1), min(len(first.left), 4 * _SHORT_STREAM))
        streams = [first, second, recorder.extreme(first.sizes)]
        for sizes in (self._profile.corner("min"), usual):
            if all(sizes != stream.sizes for stream in streams):
                streams.append(
                    recorder.record(recorder.ordinary(sizes), None if first.changes_shape else _SHORT_STREAM)
                )
        return streams

    def _snapshots(self) -> Iterator[Snapshot]:
        return (
            each for stream in self._streams for slot in self.slots for each in self._recorder.history(stream, slot)
        )

    def _installed(self, plan: Plan, first: Leaves) -> CarriedState:
        self._wrapped.carry(None)
        carrier = Carrier(plan, self._profile, self._wrapped.outputs.values())
        self._wrapped.carry(carrier, len(plan.phases))
        named = {name: first[leaf] for leaf, name in carrier.names.items() if leaf in first}
        return CarriedState(carrier.pairs, named, plan.warm_up)

    def _reproduces(self, state: CarriedState, same: Callable[[Feed, Feed], bool]) -> bool:
        """Whether the model, with its state passed in and out, gives what it gave on each stream."""
        for stream in self._streams:
            carried = state.first_values(self._wrapped.profile, stream.sizes)
            for index, want in enumerate(stream.outputs):
                try:
                    got = self._calls.run(stream.feed(index) | carried)
                except ModelRaised:
                    return False
                if not same(got, want):
                    return False
                carried = state.next_values(got)
        return True

    def _changing_slots(self, plan: Plan) -> list[Slot]:
        forms = [{phase.layouts[index] for phase in plan.phases[1:]} for index in range(len(self.slots))]
        return [slot for slot, own in zip(self.slots, forms, strict=True) if len(own) > 1] or self.slots

    def _refusal_for_shape(self, leaf: Leaf, reason: str) -> ConversionError:
        slots = [slot for slot in self.slots if f"{leaf.name}.".startswith(f"{slot.name}.")]
        return self._refusal(slots, reason, "give it one shape, or pass it in and out, with its shape under `inputs`")

    def _refusal(self, slots: Sequence[Slot], reason: str, advice: str) -> ConversionError:
        self._wrapped.carry(None)
        feeds = [self._streams[0].feed(index) for index in range(_SHORT_STREAM)]
        return refusal_at_writer(self._calls, [each for slot in slots for each in slot.watched], feeds, reason, advice)
