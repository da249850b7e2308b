"""Refuses a model whose results are moved by random numbers that no input of the engine gives."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ...errors import ConversionError, Diagnostic, SourceLine
from .. import torch_compat
from ..diagnose.kept_state import agree
from ..diagnose.watching import after_each_line, parting_line, steps_taken
from ..evidence.probing import ModelRaised, Probe
from ..model.wrapped import WrappedModel
from .inputs import ADVICE, unasked_noise

_REPEATS = 4
_PYTORCH = "PyTorch"


def generator_states() -> dict[str, Any]:
    of_numpy = [each.tobytes() if isinstance(each, np.ndarray) else each for each in np.random.get_state()]
    with torch_compat.unobserved():
        of_torch = torch.get_rng_state().numpy().tobytes()
    return {"Python's `random`": random.getstate(), "NumPy": of_numpy, _PYTORCH: of_torch}


def refuse_stray_noise(wrapped: WrappedModel, answered: Sequence[Probe]) -> None:
    """A draw that changes no result, as for a layer drop that is switched off, is harmless."""
    repeated = list(answered) * (_REPEATS if len(answered) == 1 else 1)
    if probe := next((probe for probe in repeated if not _repeats(wrapped, probe)), None):
        raise ConversionError(_refusal(wrapped, probe))


def _repeats(wrapped: WrappedModel, probe: Probe) -> bool:
    try:
        return agree(wrapped.run(probe.inputs), probe.outputs)
    except ModelRaised:
        return False


def _refusal(wrapped: WrappedModel, probe: Probe) -> Diagnostic:
    draws, is_asked = _lines_that_draw(wrapped, probe), bool(wrapped.config.export.noise)
    parting = _parting_line(wrapped, probe)
    # Where the values first part tells the draw that matters from an earlier one that is never used.
    where = parting if parting in draws or not draws else next(iter(draws))
    library = draws.get(where, "a generator of the model's own")
    where = where or wrapped.definition
    if library == _PYTORCH and is_asked:
        message = "this line draws inside TorchScript or inside one of PyTorch's operators, where no noise can be put"
        advice = "draw with `torch.rand` or `torch.randn` in Python, or export the model to ONNX and convert that file"
        return Diagnostic(message, where, help=advice)
    if library == _PYTORCH or not (draws or is_asked):
        return unasked_noise("this line", where)
    message = f"the model gives other results for the same input: this line draws from {library}"
    advice = "only PyTorch's draws can be traced, so use `torch.rand` or `torch.randn`"
    return Diagnostic(message, where, help=advice if is_asked else f"{advice}, and {ADVICE}")


def _lines_that_draw(wrapped: WrappedModel, probe: Probe) -> dict[SourceLine | None, str]:
    """Each with the library whose global generator it moves."""
    lines: dict[SourceLine | None, str] = {}
    states = generator_states()

    def note_draws(where: SourceLine | None) -> None:
        for library, state in generator_states().items():
            if state != states[library]:
                states[library] = state
                lines.setdefault(where, library)

    watching = after_each_line(lambda frame, line, _: note_draws(wrapped.sources.at(frame, line)))
    with watching, contextlib.suppress(ModelRaised):
        wrapped.run(probe.inputs)
    note_draws(None)
    return lines


def _parting_line(wrapped: WrappedModel, probe: Probe) -> SourceLine | None:
    calls = []
    for _ in range(_REPEATS):
        with steps_taken(wrapped.sources) as steps, contextlib.suppress(ModelRaised):
            wrapped.run(probe.inputs)
        calls.append(steps)
        if line := parting_line(calls[0], steps):
            return line
    return None
