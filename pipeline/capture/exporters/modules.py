"""Captures a PyTorch module: the entry to this package."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from ...checks.state import CarriedState
from ...config import Config
from ...config.user_code import resolve
from ...errors import ConversionError, Diagnostic, InputError
from ...store.structure import Structure
from ..evidence.first_call import first_answer
from ..evidence.float64_results import add_float64_results
from ..evidence.memory import refuse_later_memory, refuse_memory
from ..evidence.module_reference import module_reference
from ..evidence.probing import Probe, ProbeSet
from ..evidence.weak_evidence import weak_evidence
from ..lowering import Lowering
from ..lowerings import LOWERINGS
from ..lowerings.library_operators import with_library_operators
from ..model.saved_program import SavedProgram
from ..model.wrapped import WrappedModel
from ..noise.modules import with_noise
from ..state.modules import with_state
from .attempts import Exporters
from .captured import Captured


def capture_module(
    model: torch.nn.Module | torch.export.ExportedProgram, config: Config, graph: Path, scratch: Path
) -> tuple[Captured, ProbeSet, Structure]:
    module = SavedProgram(model, config) if isinstance(model, torch.export.ExportedProgram) else model
    with _quiet_pytorch(), _eval_mode(model):
        wrapped = WrappedModel(module, config)
        lowerings = _lowerings(config)

        def export(probes: ProbeSet, example: Probe) -> Captured:
            refuse_memory(wrapped, probes, example)
            return Exporters(wrapped, probes, example, lowerings, graph, scratch).capture()

        def export_with(state: CarriedState | None) -> tuple[Captured, ProbeSet]:
            captured, probes = with_noise(wrapped, lowerings, lambda: _first_probes(wrapped, state), export)
            refuse_later_memory(wrapped, probes)
            if isinstance(module, SavedProgram) and captured.rejected:
                message = "the saved program was exported for other sizes than the config declares"
                raise ConversionError(
                    *(replace(d, message=message, notes=(d.message, *d.notes)) for d in captured.rejected)
                )
            add_float64_results(probes)
            weak = () if config.quick else weak_evidence(probes, wrapped.definition)
            return replace(captured, warnings=(*captured.warnings, *weak)), probes

        captured, probes = with_state(wrapped, lambda: _first_probes(wrapped, None), export_with)
    return replace(captured, source=wrapped.form.described(wrapped)), probes, wrapped.structure


def _first_probes(wrapped: WrappedModel, state: CarriedState | None) -> tuple[ProbeSet, Probe]:
    probes = ProbeSet(wrapped.config, module_reference(wrapped.run), state)
    if wrapped.state.settles_on_first_call:
        probes.at(wrapped.profile.corner("opt"))
    return probes, first_answer(probes, wrapped.config)


def _lowerings(config: Config) -> list[Lowering]:
    where, own = config.where("export", "lowerings"), []
    for name in config.export.lowerings:
        own.append(resolve(name, config.folder, where))
        if not isinstance(own[-1], Lowering):
            raise InputError(Diagnostic(f"{name} is a {type(own[-1]).__name__}, not a pth2trt.Lowering", where))
    return with_library_operators([each for each in (*own, *LOWERINGS) if each.name not in config.fix.disable])


@contextmanager
def _eval_mode(model: object) -> Iterator[None]:
    """A live module is handed back as it came."""
    training = [module for module in model.modules() if module.training] if isinstance(model, torch.nn.Module) else []
    if training and isinstance(model, torch.nn.Module):
        model.eval()
    try:
        yield
    finally:
        for module in training:
            module.training = True


@contextmanager
def _quiet_pytorch() -> Iterator[None]:
    """PyTorch logs whole graphs and tracebacks for failures that are mended here, or reported better."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
