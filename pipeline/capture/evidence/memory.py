"""Refuses a model whose result depends on the calls before it. A cache that changes no result is harmless."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Sequence

import torch

from ...graph.arrays import Feed
from ...progress import note
from ..diagnose.kept_state import agree, are_identical, blame_hidden_state, blame_holders, blame_kept_state
from ..model.holders import Holder
from ..model.repeated_calls import RepeatedCalls
from ..model.wrapped import WrappedModel
from .first_call import smallest_plain_size
from .probing import ModelRaised, Probe, ProbeSet
from .sequence import MANY_CALLS

_ORDER = (0, 1, 2, 1, 0, 0, 2, 2, 1, 1, 0, 2)
"""Of three inputs, so that each follows each."""
_ROUNDS_IF_SMALL = 4
_SMALL = 1 << 20
"""Weights and input values, together."""
_LATER_WRITERS = 3


def refuse_memory(wrapped: WrappedModel, probes: ProbeSet, example: Probe) -> None:
    note("looking for state that one call leaves for the next")
    calls = RepeatedCalls(wrapped)
    if wrapped.state.reachable.has_generators and not _repeats(calls, example):
        return  # noise of its own, which the comparison with the graph names
    if probes.config.quick and _repeats(calls, example) and not _may_keep_state(wrapped):
        return
    if wrapped.changed_by:
        require_repeatable(calls, example)
    small = _small_probes(calls, probes, example)
    if calls.draws_noise:
        example = _answered(calls, example)
    if _may_keep_state(wrapped):
        values = sum(x.size for x in small[0].inputs.values()) + sum(map(torch.numel, wrapped.model.parameters()))
        order = _ORDER * (_ROUNDS_IF_SMALL if values < _SMALL else 1)
        _require_forgetful(calls, [*(small[index] for index in order), example, small[1]])
        if small[0].sizes != example.sizes:
            _require_forgetful(calls, [Probe(example.sizes, inputs=probes.random(example.sizes)), example, *small[:2]])
        _require_no_counter(calls, small)
    else:
        # State that is out of sight was never undone, so these now follow other calls than they did.
        _require_forgetful(calls, [small[1], small[0], example])
    wrapped.changed_by = dict.fromkeys(wrapped.changed_by)


def refuse_later_memory(wrapped: WrappedModel, probes: ProbeSet) -> None:
    """For state that is written only at some sizes or values, which the export's probes have since met."""
    calls = RepeatedCalls(wrapped)
    for feed in list({id(feed): feed for feed in wrapped.changed_by.values() if feed}.values())[:_LATER_WRITERS]:
        shapes = {name: array.shape for name, array in feed.items()}
        sizes = probes.profile.sizes_of(shapes) or probes.answered[0].sizes
        writer, other = (_answered(calls, Probe(sizes, inputs=each)) for each in (feed, probes.random(sizes)))
        _require_forgetful(calls, [writer, other, writer, probes.answered[0]])


def _may_keep_state(wrapped: WrappedModel) -> bool:
    return bool(wrapped.changed_by) or wrapped.state.reachable.has_iterators


def _answered(calls: RepeatedCalls, probe: Probe) -> Probe:
    """With no outputs, if the model raises."""
    with contextlib.suppress(ModelRaised):
        return Probe(probe.sizes, probe.origin, probe.inputs, calls.run(probe.inputs))
    return Probe(probe.sizes, probe.origin, probe.inputs)


def _small_probes(calls: RepeatedCalls, probes: ProbeSet, example: Probe) -> list[Probe]:
    """Three with other values, at the cheapest size that the model takes."""
    for sizes in (smallest_plain_size(probes.profile), example.sizes):
        with contextlib.suppress(ModelRaised):
            feeds = [probes.random(sizes) for _ in range(3)]
            return [Probe(sizes, inputs=feed, outputs=calls.run(feed)) for feed in feeds]
    probes.add_data()
    return [_answered(calls, probe) for probe in (probes.answered * 3)[:3]]


def require_repeatable(calls: RepeatedCalls, example: Probe) -> None:
    """Undoing a call is unsound where the model has noted, out of reach, that it has set itself up."""
    if not _repeats(calls, example) and not (calls.wrapped.state.keep_first_effects() and _repeats(calls, example)):
        blame_hidden_state(calls, [example.inputs])


def _repeats(calls: RepeatedCalls, probe: Probe) -> bool:
    outputs = _answered(calls, probe).outputs
    return bool(outputs) and (calls.draws_noise or agree(outputs, probe.outputs))


def _require_forgetful(calls: RepeatedCalls, sequence: Sequence[Probe]) -> None:
    """Each call must give what it gives alone. One that raises, as on a cache for another size, starts anew."""
    history: list[Feed] = []
    answers: dict[Probe, list[Feed]] = defaultdict(list)
    with calls.in_sequence():
        for probe in sequence:
            try:
                outputs = calls.run(probe.inputs, keep_state=True)
            except ModelRaised:
                history.clear()
                continue
            if probe.outputs and not agree(outputs, probe.outputs):
                blame_kept_state(calls, history, probe.inputs, agree)
                blame_hidden_state(calls, [each.inputs for each in dict.fromkeys(sequence)])
                return
            # A slow drift stays within the tolerance. A cache may round otherwise, but not in a new way each time.
            if history and not any(are_identical(outputs, earlier) for earlier in answers[probe]):
                answers[probe].append(outputs)
                if len(answers[probe]) == 3:
                    blame_kept_state(calls, history, probe.inputs, are_identical)
                    history.clear()
                    continue
            history.append(probe.inputs)


def _require_no_counter(calls: RepeatedCalls, small: Sequence[Probe]) -> None:
    """Winds each count of calls far on, to meet what happens only every so often, or after a warm-up."""
    with calls.in_sequence(), contextlib.suppress(ModelRaised):
        holders: dict[str, Holder] = {}
        counts = defaultdict(list)
        for probe in small:
            calls.run(probe.inputs, keep_state=True)
            holders = {change.holder.name: change.holder for change in calls.wrapped.state.changes()}
            for name, holder in holders.items():
                if (count := holder.whole_number()) is not None:
                    counts[name].append(count)
        steps = {name: n[1] - n[0] for name, n in counts.items() if len(n) == 3 and n[2] - n[1] == n[1] - n[0] != 0}
        for name, step in steps.items():
            holders[name].add(step * (MANY_CALLS - len(small) - 2))
        for probe in [*small, small[0]] if steps else ():
            if not agree(calls.run(probe.inputs, keep_state=True), probe.outputs):
                blame_holders(calls, [holders[name] for name in steps], [each.inputs for each in small])
