"""Runs the stored sequence of calls with the state that the graph itself leaves, so that errors can add up."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from ..graph.arrays import Array, Feed
from .arbitration import Jittered, arbitrate
from .compare import compare_outputs
from .references import Reference

_PAST_ROUNDING = 16
_SEEDS = 2


class OwnState:
    """What one side of a comparison carries from call to call. It leaves other references as they are."""

    def __init__(self) -> None:
        self._call = 0
        self._state: Feed = {}

    def feed(self, reference: Reference, feed: Feed) -> Feed:
        """The feed with this side's own state, if the reference follows the one that was last kept."""
        if reference.call != self._call + 1:
            return feed
        with np.errstate(over="ignore"):
            return feed | {name: array.astype(feed[name].dtype) for name, array in self._state.items()}

    def keep(self, reference: Reference, outputs: Mapping[str, Array]) -> None:
        """An output of the wrong shape is left to the comparison."""
        fitting = {name for name, array in outputs.items() if array.shape == reference.output_shapes.get(name)}
        self._call = reference.call
        self._state = {name: outputs[output] for name, output in reference.carried.items() if output in fitting}


def with_own_state(
    run: Callable[[Feed], Feed], references: Iterable[Reference]
) -> Iterator[tuple[Reference, Feed, Feed]]:
    """Each reference, with what `run` was given and what it gave."""
    own = OwnState()
    for reference in references:
        feed = own.feed(reference, reference.inputs())
        own.keep(reference, outputs := run(feed))
        yield reference, feed, outputs


def first_drift(
    run: Callable[[Feed], Feed], references: Sequence[Reference], jittered: Jittered
) -> tuple[Reference, str] | None:
    """The call at which an fp32 graph has drifted from the references, further than rounding alone would take it."""
    calls = [reference for reference in references if reference.call]
    for count, (reference, _, got) in enumerate(with_own_state(run, calls), 1):
        ruling = arbitrate(got, reference.inputs(), reference.outputs(), reference.rounding(), jittered)
        if ruling.outcome == "unstable":
            return None
        if problem := ruling.comparison.problem:
            amplifies = any(_is_moved(run, calls[:count], jittered, seed) for seed in range(_SEEDS))
            return None if amplifies else (reference, f"with the graph's own state, {problem}")
    return None


def _is_moved(run: Callable[[Feed], Feed], calls: Sequence[Reference], jittered: Jittered, seed: int) -> bool:
    plain = with_own_state(lambda feed: jittered(feed, 0, seed) or run(feed), calls)
    moved = with_own_state(lambda feed: jittered(feed, _PAST_ROUNDING, seed) or run(feed), calls)
    return any(compare_outputs(one[2], other[2]).problem for one, other in zip(moved, plain, strict=True))
