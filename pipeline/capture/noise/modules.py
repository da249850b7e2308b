"""Exports a PyTorch module with its draws served as `export.noise` asks, or refuses them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...errors import ConversionError
from ..evidence.probing import Probe, ProbeSet
from ..exporters.captured import Captured
from ..lowering import Lowering
from ..model.wrapped import WrappedModel
from .drawing import RefusedDraw, Site
from .onnx_draws import random_nodes, refusals
from .plan import Plan, UnplannedDraw, plan_sites
from .stray import generator_states, refuse_stray_noise
from .survey import providing, survey

Start = Callable[[], tuple[ProbeSet, Probe]]
"""Makes the probes for the inputs that the model has by now, and answers the first."""
Export = Callable[[ProbeSet, Probe], Captured]


def with_noise(
    wrapped: WrappedModel, lowerings: Sequence[Lowering], start: Start, export: Export
) -> tuple[Captured, ProbeSet]:
    if wrapped.config.export.noise is None:
        return _without_stray_noise(wrapped, start, export)
    try:
        if wrapped.config.export.noise == "input":
            return _with_inputs(wrapped, lowerings, start, export)
        wrapped.add_inputs(Plan(None, wrapped.sources))
        return _without_stray_noise(wrapped, start, export)
    except RefusedDraw as refusal:
        raise ConversionError(refusal.diagnostic) from None


def _with_inputs(
    wrapped: WrappedModel, lowerings: Sequence[Lowering], start: Start, export: Export
) -> tuple[Captured, ProbeSet]:
    """The export meets more sizes and paths than the survey. A pool fits any draw, so each site fails once at most."""
    found, pooled = survey(wrapped, *start(), lowerings), list[Site]()
    while True:
        sites = plan_sites(found, pooled, wrapped.profile, wrapped.outputs.values())
        provided = providing(wrapped, Plan(sites, wrapped.sources))
        try:
            return _without_stray_noise(wrapped, start, export)
        except UnplannedDraw as draw:
            provided.close()
            pooled.append(draw.site)


def _without_stray_noise(wrapped: WrappedModel, start: Start, export: Export) -> tuple[Captured, ProbeSet]:
    untouched = generator_states()
    probes, example = start()
    has_drawn = generator_states() != untouched or wrapped.state.reachable.has_generators
    if has_drawn:
        refuse_stray_noise(wrapped, [example])
    try:
        captured = export(probes, example)
    except ConversionError:
        if has_drawn or generator_states() != untouched:
            refuse_stray_noise(wrapped, probes.answered)
        raise
    # With no eager draw, these lie on a side that no probe took, and nothing shows them to be harmless.
    if generator_states()["PyTorch"] == untouched["PyTorch"] and (nodes := random_nodes(captured.candidate.model)):
        raise ConversionError(*refusals(nodes, wrapped.config))
    return captured, probes
