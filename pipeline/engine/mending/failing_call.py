"""One call on which an engine fails, by itself."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ...checks.criteria import Criteria
from ...checks.metrics import is_float
from ...checks.references import ORDINARY, Reference
from ...config import Config
from ...errors import ConversionError, Diagnostic
from ...graph.arrays import Feed
from ...graph.files import Document
from ..judging import Call, EngineJudge, Expectations
from .parts import run_on_cpu
from .trials import Trials


@dataclass(frozen=True)
class FailingCall:
    call: Call
    feed: Feed
    want: Feed | None
    """Of the outputs that are judged. None where only the shapes are known, or where the engine gave no outputs."""
    criteria: Criteria
    symptom: Diagnostic
    ran: bool
    """False where the engine hung, crashed or did not run."""

    def is_wrong(self, outputs: Feed) -> bool:
        return bool(_errors(self.criteria, self.call, self.feed, outputs, self.want))


def find_failing_call(
    engine: Path, typed: Document, expectations: Expectations, config: Config, trials: Trials
) -> FailingCall | None:
    """A call that fails only in what it selects comes last: that may be a tie, which the check allows a share of."""
    criteria, names = expectations.criteria, [value.name for value in typed.graph.outputs]
    in_selections = None
    for reference, tuned in _in_order(expectations):
        feed = expectations.feed(reference)
        want = run_on_cpu(typed, feed, names) if reference.has_values else None
        values = None if want is None else _without_selections(want, criteria)
        for call in expectations.calls(reference, tuned):
            try:
                got = trials.run(engine, config, feed, call)
            except ConversionError as error:
                return FailingCall(call, feed, None, criteria, error.diagnostics[0], ran=False)
            if errors := _errors(criteria, call, feed, got, values):
                return FailingCall(call, feed, values, criteria, errors[0], ran=True)
            if not in_selections and (errors := _errors(criteria, call, feed, got, want)):
                in_selections = FailingCall(call, feed, want, criteria, errors[0], ran=True)
        if in_selections and values == {}:  # The engine has no other kind of output.
            break
    return in_selections


def _in_order(expectations: Expectations) -> list[tuple[Reference, bool]]:
    """Each with whether it is `tuned`. Ordinary values come first, and sizes that are too large to have values last."""
    references = sorted(expectations.references, key=lambda r: (not r.has_values, r.origin not in ORDINARY))
    return [(each, False) for each in references] + [(each, True) for each in expectations.tuned_references]


def _without_selections(outputs: Feed, criteria: Criteria) -> Feed:
    return {name: array for name, array in outputs.items() if is_float(array) and name not in criteria.selected}


def _errors(criteria: Criteria, call: Call, feed: Feed, got: Feed, want: Feed | None) -> tuple[Diagnostic, ...]:
    judge = EngineJudge(criteria)
    if want is None:
        judge.add_shapes(call, {name: array.shape for name, array in got.items()})
    else:
        judge.add(call, feed, got, want)
    return judge.verdict().errors
