"""Exports a PyTorch module with its state carried as `state` asks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ...checks.state import CarriedState
from ...errors import ConversionError, Diagnostic
from ..evidence.probing import Probe, ProbeSet
from ..exporters.captured import Captured
from ..model.wrapped import WrappedModel
from .arguments import feed_back_arguments
from .carrier import Misfit, Unplanned
from .finding import StateFinder
from .first_call import allow_for_first_call

Start = Callable[[], tuple[ProbeSet, Probe]]
"""Makes the probes for the inputs that the model has by now, and answers the first."""
Export = Callable[[CarriedState | None], tuple[Captured, ProbeSet]]


def with_state(wrapped: WrappedModel, start: Start, export: Export) -> tuple[Captured, ProbeSet]:
    if not wrapped.config.state:
        return export(None)
    probes, example = start()
    if probes.state:
        return export(allow_for_first_call(wrapped, probes, example, probes.state))
    feed_back_arguments(wrapped, probes, example)
    finder = StateFinder(wrapped, probes, example)
    if not finder.slots:
        captured, probes = export(None)
        advice = "for state that is an argument, map it to the output that feeds it: `state: {hidden: next_hidden}`"
        message = "no call was seen to leave anything for the next, so the engine has no state"
        warning = Diagnostic(message, wrapped.config.where("state"), help=advice)
        return replace(captured, warnings=(warning, *captured.warnings)), probes
    first_refusal: ConversionError | None = None
    while True:
        try:
            return export(finder.install())
        except (Unplanned, Misfit) as error:
            finder.revise(error)
        except ConversionError as refusal:
            first_refusal = first_refusal or refusal
            if not finder.enumerate_cycles():
                raise first_refusal from first_refusal.__cause__
