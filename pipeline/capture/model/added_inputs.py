"""Engine inputs that the model's signature does not have: its state and its noise."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

import torch

from ...config.profile import TensorSpec


class AddedInputs(Protocol):
    @property
    def specs(self) -> Sequence[TensorSpec]: ...

    def given(self, tensors: Sequence[torch.Tensor]) -> AbstractContextManager[object]:
        """Entered round each call of the model, eager or traced, with a tensor for each of `specs`."""
