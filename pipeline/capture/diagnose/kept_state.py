"""Names the state that makes a model's result depend on earlier calls, and the line that keeps it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

from ...checks.compare import compare_outputs
from ...errors import ConversionError, Diagnostic, SourceLine
from ...graph.arrays import Feed
from ..evidence.probing import ModelRaised
from ..model.holders import Holder
from ..model.repeated_calls import RepeatedCalls
from .watching import Step, parting_line, steps_taken, writes_to

_SUSPECTS = 12
_NAMED = 5
_WATCHED_CALLS = 48
_ROUNDING = 1e-5


def agree(outputs: Feed, expected: Feed) -> bool:
    return not compare_outputs(outputs, expected).problem


def are_alike(outputs: Feed, expected: Feed) -> bool:
    """As near as two orders of the same arithmetic."""
    comparison = compare_outputs(outputs, expected)
    return not comparison.problem and comparison.error < _ROUNDING


def are_identical(outputs: Feed, expected: Feed) -> bool:
    return all(outputs[name].tobytes() == array.tobytes() for name, array in expected.items())


def blame_kept_state(
    calls: RepeatedCalls, history: Sequence[Feed], feed: Feed, same: Callable[[Feed, Feed], bool]
) -> None:
    """Raises if what the history leaves in sight explains the result on `feed`."""
    holders: list[Holder] = []

    def after_history(undone: int | None = None) -> Feed | None:
        with calls.in_sequence(), contextlib.suppress(ModelRaised):
            for earlier in history:
                calls.run(earlier, keep_state=True)
            changes = calls.wrapped.state.changes()
            holders[:] = [change.holder for change in changes]
            if undone is not None and undone < len(changes):
                changes[undone].undo()
            return calls.run(feed)
        return None

    def is_as_kept(outputs: Feed | None) -> bool:
        return bool(kept and outputs and same(outputs, kept))

    alone = None
    with calls.in_sequence(), contextlib.suppress(ModelRaised):
        alone = calls.run(feed)
    kept = after_history()
    if holders and is_as_kept(after_history()) and not is_as_kept(alone):
        at_fault = [index for index in range(min(len(holders), _SUSPECTS)) if not is_as_kept(after_history(index))]
        after_history()
        blame_holders(calls, [holders[index] for index in at_fault] or holders, [*history, feed])


def blame_holders(calls: RepeatedCalls, holders: Sequence[Holder], feeds: Sequence[Feed]) -> None:
    raise _refusal(calls, *_writer(calls, holders, feeds))


def refusal_at_writer(
    calls: RepeatedCalls, holders: Sequence[Holder], feeds: Sequence[Feed], reason: str, advice: str
) -> ConversionError:
    names, where = _writer(calls, holders, feeds)
    message = f"an engine cannot carry this state{names}: {reason}"
    return ConversionError(Diagnostic(message, where or calls.wrapped.definition, help=advice))


def _writer(calls: RepeatedCalls, holders: Sequence[Holder], feeds: Sequence[Feed]) -> tuple[str, SourceLine | None]:
    """Their names, and a line that writes in a later call, since the first call may only set the state up."""
    where = None
    with calls.in_sequence(), contextlib.suppress(ModelRaised):
        for feed in feeds:
            with writes_to(holders, calls.wrapped.sources) as lines:
                calls.run(feed, keep_state=True)
            where = next(iter(lines), where)
    names = list(dict.fromkeys(holder.name for holder in holders))
    return f" ({', '.join(names[:_NAMED])})", where


def blame_hidden_state(calls: RepeatedCalls, feeds: Sequence[Feed]) -> None:
    """Raises at the line where two calls with one input part, unless the model's own noise may be the cause."""
    if calls.wrapped.state.reachable.has_generators:
        return  # the comparison with the graph tells noise for what it is
    seen: dict[int, tuple[Feed, list[Step]]] = {}
    for turn in range(_WATCHED_CALLS if len(feeds) > 1 else 2):
        # The stride grows, so that each input follows another one than before.
        index = (turn + turn // 3) % len(feeds)
        try:
            with steps_taken(calls.wrapped.sources) as steps:
                outputs = calls.run(feeds[index])
        except ModelRaised as error:
            raise _refusal(calls, "", error.where, f"a later call with the same input raises {error}") from None
        earlier, earlier_steps = seen.setdefault(index, (outputs, steps))
        if not agree(outputs, earlier):
            raise _refusal(calls, "", parting_line(earlier_steps, steps), "two calls with the same input part here")
    raise _refusal(calls, "", None, "its first call gave another result than later ones with the same input")


def _refusal(calls: RepeatedCalls, names: str, where: SourceLine | None, *notes: str) -> ConversionError:
    state = calls.wrapped.config.state
    message = f"the model keeps state between calls{names}, and an engine keeps none"
    advice = "pass the state in as an input and return it as an output, and pair the two under `state`"
    if state == "auto":
        message = f"the model keeps state between calls{names} that `state: auto` cannot carry"
        advice = f"keep it in an attribute, as tensors or numbers that every stream of calls writes to; or {advice}"
    elif names and not state:
        advice = "write `state: auto`, and the engine takes it as inputs and returns it as outputs"
    return ConversionError(Diagnostic(message, where or calls.wrapped.definition, notes, advice))
