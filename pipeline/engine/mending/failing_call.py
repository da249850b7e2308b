"""One call on which an engine fails, by itself."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ...checks.criteria import Criteria
from ...checks.references import ORDINARY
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
    """None where only the shapes are known, or where the engine gave no outputs."""
    criteria: Criteria
    symptom: Diagnostic
    ran: bool
    """False where the engine hung, crashed or did not run."""

    def is_wrong(self, outputs: Feed) -> bool:
        return bool(_errors(self.criteria, self.call, self.feed, outputs, self.want))


def find_failing_call(
    engine: Path, typed: Document, expectations: Expectations, config: Config, trials: Trials
) -> FailingCall | None:
    """Ordinary values come first, and sizes that are too large to have values last."""
    criteria, names = expectations.criteria, [value.name for value in typed.graph.outputs]
    for reference in sorted(expectations.references, key=lambda r: (not r.has_values, r.origin not in ORDINARY)):
        feed = expectations.feed(reference)
        want = run_on_cpu(typed, feed, names) if reference.has_values else None
        for call in expectations.calls(reference):
            try:
                got = trials.run(engine, config, feed, call)
            except ConversionError as error:
                return FailingCall(call, feed, None, criteria, error.diagnostics[0], ran=False)
            if errors := _errors(criteria, call, feed, got, want):
                return FailingCall(call, feed, want, criteria, errors[0], ran=True)
    return None


def _errors(criteria: Criteria, call: Call, feed: Feed, got: Feed, want: Feed | None) -> tuple[Diagnostic, ...]:
    judge = EngineJudge(criteria)
    if want is None:
        judge.add_shapes(call, {name: array.shape for name, array in got.items()})
    else:
        judge.add(call, feed, got, want)
    return judge.verdict().errors
