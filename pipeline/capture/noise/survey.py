"""Finds where a model draws, and in which shapes."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ...checks.probe_sizes import probe_sizes
from ...checks.probes import random_feed
from ...config.profile import Sizes, TensorSpec
from ...progress import note
from .. import torch_compat
from ..evidence.probing import ModelRaised, Probe, ProbeSet
from ..lowering import Lowering
from ..model.added_inputs import AddedInputs
from ..model.wrapped import WrappedModel
from ..sizes.formula import Formula
from ..tracing.guards import GuardLog, NotAFormula
from ..tracing.trace import Tracer
from .drawing import Site, drawing

_MOST_PATHS = 8

Shapes = list[tuple[Any, ...]]


@dataclass
class Sightings:
    """The draws of one site, in each call that came to it."""

    eager: list[tuple[Sizes, Shapes]] = field(default_factory=list)
    traced: list[list[tuple[Formula | None, ...]]] = field(default_factory=list)


def providing(wrapped: WrappedModel, provider: AddedInputs) -> contextlib.ExitStack:
    """Adds a provider's inputs, until what is returned is closed."""
    config, stack = wrapped.config, contextlib.ExitStack()
    wrapped.add_inputs(provider)

    @stack.callback
    def withdraw() -> None:
        wrapped.providers.pop()
        wrapped.config, wrapped.profile = config, config.profile
        wrapped.state.restore()

    return stack


class _Recorder:
    specs: Sequence[TensorSpec] = ()

    def __init__(self, wrapped: WrappedModel) -> None:
        self._sources, self._generator = wrapped.sources, torch.Generator().manual_seed(0)
        self.last_call: dict[Site, Shapes] = {}

    def given(self, tensors: Sequence[torch.Tensor]) -> contextlib.AbstractContextManager[None]:
        self.last_call = defaultdict(list)
        return drawing(self._take, self._sources)

    def _take(self, site: Site, shape: Sequence[Any]) -> torch.Tensor:
        self.last_call[site].append(tuple(shape))
        noise = torch.empty(shape, dtype=torch.float32)
        generator = None if torch_compat.is_traced(noise) else self._generator
        return noise.normal_(generator=generator) if site[1] == "normal" else noise.uniform_(generator=generator)


def survey(
    wrapped: WrappedModel, probes: ProbeSet, example: Probe, lowerings: Sequence[Lowering]
) -> dict[Site, Sightings]:
    """Eager calls show what is drawn, and a trace gives the shapes as formulas. Neither need be complete."""
    note("looking for random draws")
    found: dict[Site, Sightings] = defaultdict(Sightings)
    recorder, profile = _Recorder(wrapped), wrapped.profile
    others = [sizes for sizes in probe_sizes(profile, 2) if probes.budget.affords(sizes, ())]
    with providing(wrapped, recorder):
        for seed, sizes in enumerate([example.sizes, *others]):
            with contextlib.suppress(ModelRaised):
                wrapped.run(random_feed(profile, sizes, seed) if seed else example.inputs)
                for site, shapes in recorder.last_call.items():
                    found[site].eager.append((sizes, shapes))
        if wrapped.config.export.exporter != "torchscript" and not torch_compat.is_torchscript(wrapped.model):
            tracer, traced = Tracer(wrapped, lowerings), [example.sizes]
            _trace_paths(tracer, example.sizes, recorder, found)
            for seen in list(found.values()):
                if not seen.traced and all(sizes not in traced for sizes, _ in seen.eager):
                    traced.append(seen.eager[0][0])
                    _trace_paths(tracer, traced[-1], recorder, found)
    return dict(found)


def _trace_paths(tracer: Tracer, sizes: Sizes, recorder: _Recorder, found: dict[Site, Sightings]) -> None:
    pending = [list[bool]()]
    for sides in pending:
        trace = tracer.trace(sizes, sides)
        if tracer.shadow(trace.log.guards()):
            trace = tracer.trace(sizes, sides)
        for site, shapes in recorder.last_call.items():
            found[site].traced.append([tuple(_formula(trace.log, size) for size in shape) for shape in shapes])
        taken = [decision.side for decision in trace.decisions]
        pending += [[*taken[:index], not taken[index]] for index in range(len(sides), len(taken))]
        del pending[_MOST_PATHS:]


def _formula(log: GuardLog, size: Any) -> Formula | None:
    try:
        return log.formula(size)
    except NotAFormula:
        return None
