"""Runs the factory, or opens the model file."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import torch

from ...config import Config
from ...errors import Diagnostic, InputError
from ...user_code import resolve, running
from .no_gpu import without_gpu


@dataclass(frozen=True)
class LoadedModel:
    model: torch.nn.Module | torch.export.ExportedProgram | Path
    """A path is an ONNX file. TorchScript is an `nn.Module` too."""
    warnings: tuple[Diagnostic, ...] = ()


def load_model(config: Config) -> LoadedModel:
    settings, where = config.model, config.where("model", "factory")
    if not settings.factory:
        raise InputError(Diagnostic("`model` needs a `factory`", where))
    with without_gpu():
        factory = resolve(settings.factory, config.folder, where)
        with running(settings.factory, config.folder, where):
            model = factory(*settings.args, **settings.kwargs)
            if settings.weights:
                model.load_state_dict(torch.load(config.path(settings.weights), weights_only=True))
    return LoadedModel(model.eval())
