"""For state that the config declares as inputs: a first call that is given none of it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ...checks.state import CarriedState
from ...config.profile import TensorSpec
from ...errors import ConversionError
from ...graph.arrays import Feed
from ..diagnose.kept_state import are_alike
from ..evidence.probing import ModelRaised, Probe, ProbeSet, extreme_feeds
from ..model.repeated_calls import RepeatedCalls
from ..model.wrapped import WrappedModel
from .carrier import PHASE, output_names, require_symbolic_numbers
from .slots import free_name

_EXTREMES = 4


class FirstCall:
    """An input that is 0 on the first call, on which the arguments are left at their defaults, or None."""

    def __init__(self, wrapped: WrappedModel, arguments: Sequence[str]) -> None:
        self._wrapped, self._arguments = wrapped, arguments
        taken = [*wrapped.outputs.values(), *(spec.name for spec in wrapped.profile.inputs)]
        self.specs = [TensorSpec(free_name(PHASE, taken), (1,), "int64")]
        self.pairs = output_names([self.specs[0].name], taken)

    def given(self, tensors: Sequence[Tensor]) -> contextlib.AbstractContextManager[None]:
        require_symbolic_numbers()
        return _leaving_out(self._wrapped, self._arguments if (tensors[0] == 0).all() else ())

    def call(
        self, enter: Callable[[Sequence[Tensor]], Any], tensors: Sequence[Tensor]
    ) -> tuple[Any, dict[str, Tensor]]:
        return enter(tensors), {name: torch.ones(1, dtype=torch.int64) for name in self.pairs.values()}


def allow_for_first_call(wrapped: WrappedModel, probes: ProbeSet, example: Probe, state: CarriedState) -> CarriedState:
    """Zeros stand for no state wherever they give the same results, and for a model that must be given some."""
    calls, inputs = RepeatedCalls(wrapped), [spec.name for spec in wrapped.profile.inputs]
    arguments = list(dict.fromkeys(name.partition(".")[0] for name in state.pairs))
    arguments = [a for a in arguments if all(name in state.pairs for name in inputs if name.partition(".")[0] == a)]
    zeros = state.first_values(wrapped.profile, example.sizes)
    usual = probes.values(example.sizes, 0)[0] | zeros

    def answer(feed: Feed, left_out: Sequence[str]) -> Feed | None:
        with _leaving_out(wrapped, left_out), contextlib.suppress(ModelRaised, ConversionError):
            return calls.run(feed)
        return None

    if not answer(usual, arguments):
        arguments = [argument for argument in arguments if answer(usual, [argument])]
    for feed in (usual, *itertools.islice(extreme_feeds(usual), _EXTREMES)) if arguments else ():
        alone = answer(feed | zeros, arguments)
        if alone and not are_alike(answer(feed | zeros, ()) or {}, alone):
            wrapped.carry(first_call := FirstCall(wrapped, arguments))
            return CarriedState(state.pairs | first_call.pairs, {})
    return state


@contextlib.contextmanager
def _leaving_out(wrapped: WrappedModel, arguments: Sequence[str]) -> Iterator[None]:
    wrapped.left_out = arguments
    try:
        yield
    finally:
        wrapped.left_out = ()
