"""Refuses a model whose result depends on the calls before it."""

from __future__ import annotations

from ...checks.compare import compare_outputs
from ...errors import ConversionError, Diagnostic
from ..model.wrapped import WrappedModel
from .probing import ModelRaised, Probe, ProbeSet


def refuse_memory(wrapped: WrappedModel, probes: ProbeSet, example: Probe) -> None:
    """A cache is harmless. State that changes the next call's result is not, since an engine keeps none."""
    if not wrapped.changed_itself:
        return
    try:
        wrapped.run(example.inputs, keep_state=True)
        changed = wrapped.state.changes()
        remembers = compare_outputs(wrapped.run(example.inputs), example.outputs).problem
    except ModelRaised:
        return
    if remembers:
        raise ConversionError(
            Diagnostic(
                f"the model keeps state between calls ({', '.join(changed[:5])}), and an engine keeps none",
                wrapped.line_that_sets(changed),
                help="pass the state in as an input and return it as an output",
            )
        )
