"""Engine inputs that the model's signature does not have: its state and its noise."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import torch

from ...config.profile import TensorSpec


class AddedInputs(Protocol):
    @property
    def specs(self) -> Sequence[TensorSpec]: ...

    def given(self, tensors: Sequence[torch.Tensor]) -> AbstractContextManager[object]:
        """Entered round each call of the model, eager or traced, with a tensor for each of `specs`."""


class AddedState(AddedInputs, Protocol):
    @property
    def pairs(self) -> Mapping[str, str]:
        """Each input, with the output that feeds it."""

    def call(
        self, enter: Callable[[Sequence[torch.Tensor]], Any], tensors: Sequence[torch.Tensor]
    ) -> tuple[Any, dict[str, torch.Tensor]]:
        """The model's result on the declared inputs, and the state's outputs by name."""
