"""Probes of a model with state: a sequence of calls, and state that real calls have left for all the others."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from ...checks.state import CarriedState, sizes_of_call
from ...config import Config
from ...config.base import nearest
from ...config.profile import Sizes, describe, names_in
from ...errors import Diagnostic, InputError
from ...graph.arrays import Feed

if TYPE_CHECKING:
    from .probing import Probe, ProbeSet

MANY_CALLS = 2**10 * 3**2 * 5**3 * 7
"""A multiple of the periods that people choose, and longer than any warm-up."""
_FEWEST_CALLS, _USUAL_CALLS, _MOST_CALLS = 5, 16, 64
_MOST_WARM_UP = 4
"""For the probes at other sizes, which may be large."""


class Sequences:
    def __init__(self, probes: ProbeSet, state: CarriedState) -> None:
        self._probes, self._state, self._profile = probes, state, probes.profile
        self._own_dims = state.own_dims(self._profile)
        self._warm: tuple[Sizes, Feed] | None = None
        self._has_added = False

    @property
    def grows(self) -> bool:
        return bool(self._own_dims)

    def carried_through(self, feeds: list[Feed]) -> Iterator[Feed]:
        """Each with the state that those before it leave. It starts again where that does not fit."""
        state: Feed = {}
        for feed in feeds:
            if not state or sizes_of_call(self._profile, feed | state) is None:
                state = {name: feed[name] for name in self._state.pairs}
            yield (feed := feed | state)
            outputs = self._probes.call(sizes_of_call(self._profile, feed) or {}, feed, "data").outputs
            state = self._state.next_values(outputs) if outputs else {}

    def warm_state(self, sizes: Sizes) -> Feed:
        """What the first few calls leave. None of it where the state has a size of its own, which no call sets."""
        if self._own_dims:
            return {}
        if not self._warm or self._warm[0] != sizes:
            self._warm = sizes, self._state.first_values(self._profile, sizes)
            count = min(self._state.warm_up + 1, _MOST_WARM_UP)
            for probe in self._calls([sizes] * count):
                self._warm = sizes, self._state.next_values(probe.outputs)
        return self._warm[1]

    def add(self, sizes: Sizes, recorded: list[Feed]) -> None:
        """The sequence, its counters wound far on, and a first call at each corner.

        It is the `recorded` calls, as far as each continues the one before, or else calls at these sizes.
        """
        if self._has_added:
            return
        self._has_added = True
        probes, calls = self._probes, list["Probe"]()
        usual = _FEWEST_CALLS if probes.config.quick else _USUAL_CALLS
        count = min(max(usual, self._state.warm_up + 2), _MOST_CALLS)
        real = list(self._continuing(recorded[:count]))
        plan = list(itertools.islice(itertools.cycle(self._varied(sizes)), count))
        for probe in real if len(real) >= _FEWEST_CALLS else self._calls(plan):
            probe.call = len(calls) + 1
            calls.append(probes.keep(probe))
            if len(calls) >= _FEWEST_CALLS and not probes.budget.affords(sizes, (call.sizes for call in calls)):
                break
        for feed in self._wound_on(calls) if len(calls) > 2 else ():
            probe = probes.call(calls[-1].sizes, feed, "edge", f"the counters of call {MANY_CALLS:,}")
            if probe.outputs and all(np.isfinite(array).all() for array in probe.outputs.values()):
                probes.keep(probe)
        done = [sizes]
        for corner in (self._profile.corner("min"), self._profile.corner("opt"), self._profile.corner("max")):
            is_wanted = corner != self._profile.corner("max") or probes.is_cheap(corner)
            if corner not in done and is_wanted and probes.affords_edge(corner):
                done.append(corner)
                for probe in self._calls([corner]):
                    probe.pattern = "the first state"
                    probes.keep(probe)

    def _continuing(self, feeds: list[Feed]) -> Iterator[Probe]:
        left: Feed = {}
        for feed in feeds:
            if any(array.shape != feed[name].shape for name, array in left.items()):
                return
            probe = self._probes.call(sizes_of_call(self._profile, feed) or {}, feed | left, "data")
            if not probe.outputs:
                return
            yield probe
            left = self._state.next_values(probe.outputs)

    def _varied(self, sizes: Sizes) -> list[Sizes]:
        """A chunk's length may change from call to call. A dimension that the state follows may not."""
        kept = {name: sizes[name] for name in self._state.dims(self._profile)}
        others = [{**probe.sizes, **kept} for probe in self._probes.ordinary]
        known = [other for other in others if other != sizes and self._profile.allows(other)]
        cheapest = sorted(known, key=lambda other: self._probes.budget.footprint(other).all_tensors)[:1]
        return [sizes, sizes, *cheapest]

    def _calls(self, plan: list[Sizes]) -> Iterator[Probe]:
        """From the first state on. They end where the model raises, as when a cache of a fixed length is full."""
        state = self._state.first_values(self._profile, plan[0])
        for index, planned in enumerate(plan):
            if (sizes := self._state.sizes_after(self._profile, planned, state) if self.grows else planned) is None:
                return
            feed, origin = self._probes.values(sizes, index)
            probe = self._probes.call(sizes, feed | state, origin)
            if not probe.outputs:
                return
            yield probe
            state = self._state.next_values(probe.outputs)

    def _wound_on(self, calls: list[Probe]) -> Iterator[Feed]:
        """To meet what happens only every so often, or after a long warm-up."""
        steps = {}
        for name in self._state.pairs:
            values = [call.inputs[name] for call in calls]
            if values[0].dtype.kind == "i" and all(
                a.shape == b.shape and (a < b).all() for a, b in itertools.pairwise(values)
            ):
                step = values[-1].astype(np.int64) - values[-2]
                if step.size and int(step.max()) * (MANY_CALLS + 2) < np.iinfo(values[0].dtype).max:
                    steps[name] = step
        last = calls[-1].inputs
        for count in (MANY_CALLS - 1, MANY_CALLS) if steps else ():
            yield last | {name: np.asarray(step * count, last[name].dtype) for name, step in steps.items()}

    def require_pairs(self, probe: Probe) -> None:
        """Each output must be able to stand for its input."""
        config, own = self._probes.config, self._own_dims
        for spec in self._profile.inputs:
            if (output := self._state.pairs.get(spec.name)) is None:
                continue
            if output not in probe.outputs:
                meant = nearest(output, probe.outputs)
                advice = f"did you mean `{meant}`?" if meant else f"the outputs are {', '.join(probe.outputs)}"
                raise _mistake(config, spec.name, output, "which the model does not return", advice)
            array, shape = probe.outputs[output], spec.shape_at(probe.sizes)
            if array.dtype.name != spec.dtype:
                problem = f"which is {array.dtype.name}, and the input is {spec.dtype}"
                raise _mistake(config, spec.name, output, problem, "check the pair, and the input's `dtype`")
            axes = zip(spec.shape, shape, array.shape, strict=False)
            if array.ndim != len(shape) or any(a != b and own.isdisjoint(names_in(size)) for size, a, b in axes):
                problem = f"which is {list(array.shape)} at {describe(probe.sizes)}, and the input is {list(shape)}"
                advice = "check the pair, and the input's `shape`; an axis that grows needs a dimension of its own"
                raise _mistake(config, spec.name, output, problem, advice)


def _mistake(config: Config, name: str, output: str, problem: str, advice: str) -> InputError:
    message = f"`state` feeds `{name}` from `{output}`, {problem}"
    return InputError(Diagnostic(message, config.where("state", name), help=advice))
