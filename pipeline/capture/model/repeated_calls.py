"""Calls a model so that nothing but the earlier calls can make two results differ."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...graph.arrays import Feed
from .wrapped import WrappedModel


@dataclass
class RepeatedCalls:
    wrapped: WrappedModel
    draws_noise: bool = False
    """Whether a call has used one of the global generators."""

    def run(self, feed: Feed, keep_state: bool = False) -> Feed:
        """Every call draws the same random numbers."""
        before = _generator_states()
        try:
            return self.wrapped.run(feed, keep_state)
        finally:
            self.draws_noise |= _generator_states() != before
            random.setstate(before[0])
            np.random.set_state(before[1])
            torch.set_rng_state(torch.frombuffer(bytearray(before[2]), dtype=torch.uint8))

    @contextmanager
    def in_sequence(self) -> Iterator[None]:
        """The calls inside start from the model as it was loaded, and leave it so."""
        self.wrapped.state.restore()
        try:
            yield
        finally:
            self.wrapped.state.restore()


def _generator_states() -> tuple[Any, Any, bytes]:
    of_numpy = tuple(each.tolist() if isinstance(each, np.ndarray) else each for each in np.random.get_state())
    return random.getstate(), of_numpy, torch.get_rng_state().numpy().tobytes()
