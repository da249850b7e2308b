"""Keeps a typed graph finite on edge values, where that is cheap.

They lie inside the declared ranges, but a range is often wider than any real input. So they are not scored, they set
no scale, and a graph that stays non-finite on them gets a warning.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from ..checks.references import Reference, typical
from ..graph.floats import in_fp32
from ..graph.ir import Node
from ..graph.operators import HEAVY
from .check import non_finite_on
from .half.ranges import PeakMeter
from .half.reasons import overflowing
from .measure.emulate import Emulator, RunError
from .measure.share import layer_sizes, multiplications
from .measure.trace import first_non_finite
from .plan import Choice, Plan

_REASON = "not finite on edge values"
_SPARE_WORK = 0.15
"""The share of the multiplications that may move to fp32."""
_LITTLE_WORK = 1e7
"""So many multiplications may always move: a GPU takes longer to start a kernel."""
_ROUNDS = 6
_MOST_FAILURES = 2


def finite_on_edges(plan: Plan, references: Sequence[Reference]) -> Plan:
    broken = non_finite_on(Emulator(plan.typed(Choice()), in_place=True), references)
    if not broken:
        return plan
    is_cheap, failures = _budget(plan, typical(references)[0]), 0
    for reference in broken:
        mended = _mended(plan, reference, is_cheap)
        plan, failures = mended or plan, failures + (mended is None)
        if failures == _MOST_FAILURES:
            break
    return plan


def _budget(start: Plan, reference: Reference) -> Callable[[Plan], bool]:
    measured = Emulator(start.exact, layer_sizes(start.exact.graph)).measure(reference.inputs())[1]
    before = multiplications(start.typed(Choice()).graph, measured)
    most = before["fp32"] + max(_SPARE_WORK * before.total(), _LITTLE_WORK)
    return lambda plan: multiplications(plan.typed(Choice()).graph, measured)["fp32"] <= most


def _mended(plan: Plan, reference: Reference, is_cheap: Callable[[Plan], bool]) -> Plan | None:
    """First what overflows goes to fp32. Then, step by step, what feeds the first node that is still not finite."""
    feed, retyper = reference.inputs(), plan.retyper
    for attempt in range(_ROUNDS):
        if not non_finite_on(Emulator(plan.typed(Choice()), in_place=True), [reference]):
            return plan
        if attempt == 0:
            nodes = overflowing(plan.exact.graph, retyper.half, PeakMeter(plan.exact, retyper.masks).peaks([feed]))
        else:
            try:
                first = first_non_finite(plan.exact, plan.typed(Choice()), feed)
            except RunError:
                return None
            nodes = _next_to_move(first[0], plan.low() - plan.pinned) if first else []
        moved = {node.name: _REASON for node in nodes if node.name not in plan.pinned}
        plan = replace(plan, not_half=moved | plan.not_half)
        if (attempt and not moved) or not is_cheap(plan):
            return None
    return None


def _next_to_move(start: Node, low: Collection[str]) -> list[Node]:
    """The 16-bit nodes between this one and the 16-bit layers before it, or else those layers."""
    found = [node for node in _upstream(start, low) if node.name in low]
    return [node for node in found if node.op not in HEAVY] or found


def _upstream(start: Node, low: Collection[str]) -> Iterator[Node]:
    seen, waiting = {start}, [start]
    while waiting:
        yield (node := waiting.pop())
        if node.op not in HEAVY or node.name not in low:
            producers = {value.producer for value in in_fp32(node.inputs) if value.producer} - seen
            seen |= producers
            waiting += producers
