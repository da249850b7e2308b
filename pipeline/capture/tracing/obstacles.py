"""The first line at which a model does each thing that PyTorch may fail on later, without naming a line."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import Any

import torch

from ...errors import SourceLine
from ..diagnose.source_lines import SourceFinder

_TAKING_GRADIENTS = (torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward)
_SETTING_DATA = inspect.getattr_static(torch.Tensor, "data").__set__


@dataclass
class Obstacles:
    sparse: SourceLine | None = None
    gradient: SourceLine | None = None
    data_write: SourceLine | None = None

    def note_call(self, function: Any, args: Any, sources: SourceFinder) -> None:
        if any(isinstance(each, torch.Tensor) and each.layout != torch.strided for each in args):
            self.sparse = self.sparse or sources.here()
        if function in _TAKING_GRADIENTS:
            self.gradient = self.gradient or sources.here()
        if function == _SETTING_DATA:
            self.data_write = self.data_write or sources.here()
