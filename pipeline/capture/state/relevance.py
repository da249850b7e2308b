"""Tells state from the rest of what a call leaves: caches, logs and results that are kept for a viewer."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Sequence

from ...graph.arrays import Feed
from ..diagnose.kept_state import agree, blame_hidden_state, refusal_at_writer
from ..evidence.probing import ModelRaised
from .slots import Slot
from .streams import MOST_LAYOUTS, Recorder, Stream
from .trees import Constant, nodes_of

_FEEDS_TO_BLAME = 4
_PASS_IT = "keep it in a tensor of a fixed size"
_BOUND_IT = (
    "keep only the last so many, as `[-n:]` or a deque's `maxlen` does; "
    "or pass it in and out, with a dimension for its length"
)


def slots_to_carry(recorder: Recorder, streams: Sequence[Stream]) -> list[Slot]:
    """The first two streams have one size and other values. A slot is dropped only if no output shows that."""
    slots = recorder.slots.outermost()
    obstacles = {slot: obstacle for slot in slots if (obstacle := _obstacle(recorder, streams, slot))}
    doubtful = [slot for slot in slots if slot in obstacles or _seems_idle(recorder, streams, slot)]

    def is_enough(kept: Sequence[Slot]) -> bool:
        return all(_gives_outputs_of(stream, recorder.replayed(stream, kept)) for stream in streams)

    kept = [slot for slot in slots if slot not in doubtful]
    if not doubtful or is_enough(kept):
        return kept
    feeds = [streams[0].feed(index) for index in range(_FEEDS_TO_BLAME)]
    if not is_enough(slots):
        blame_hidden_state(recorder.calls, feeds)
    # Set-up, such as a flag and the weights that it guards, can be dropped only as a whole.
    kept = next(([*kept, slot] for slot in doubtful if is_enough([*kept, slot])), slots)
    for slot in doubtful if kept is slots else ():
        if is_enough(others := [each for each in kept if each is not slot]):
            kept = others
    for slot in (slot for slot in kept if slot in obstacles):
        raise refusal_at_writer(recorder.calls, slot.watched, feeds, *obstacles[slot])
    return [slot for slot in slots if slot in kept]


def _gives_outputs_of(stream: Stream, results: Generator[Feed, None, None]) -> bool:
    with contextlib.suppress(ModelRaised), contextlib.closing(results):
        return all(agree(got, want) for got, want in zip(results, stream.outputs, strict=True))
    return False


def _obstacle(recorder: Recorder, streams: Sequence[Stream], slot: Slot) -> tuple[str, str] | None:
    """Why no engine can carry it, and what to do."""
    histories = [recorder.history(stream, slot) for stream in streams]
    layouts = {each.layout for history in histories for each in history}
    loaded = set(nodes_of(recorder.loaded(slot).layout))
    for node in (node for layout in layouts for node in nodes_of(layout)):
        if isinstance(node, Constant) and not node.is_plain and node not in loaded:
            kind = getattr(node.value, "dtype", None)
            return f"it holds a {type(node.value).__name__}" + (f" of {kind}" if kind else ""), _PASS_IT
    if len(layouts) > MOST_LAYOUTS:
        return f"it still takes new forms after {MOST_LAYOUTS} calls", _BOUND_IT
    for stream, history in zip(streams, histories, strict=True):
        shapes = [each.shapes for each in history]
        is_new = len(shapes) > 2 and any(each not in shapes[: len(shapes) // 2] for each in shapes[-2:])
        if is_new and stream.is_open_ended and not stream.has_settled:
            return f"it still grows after {len(shapes)} calls", _BOUND_IT
    for one, other in ((histories[0], histories[1]), (histories[0], histories[2])):
        if any(a.layout == b.layout and a.shapes != b.shapes for a, b in zip(one, other, strict=False)):
            return "its size depends on the inputs' values", "pad it to a fixed size, and keep a mask of the real rows"
    return None


def _seems_idle(recorder: Recorder, streams: Sequence[Stream], slot: Slot) -> bool:
    """Whole numbers and flags that change are never idle: a branch may wait for them far longer than any stream."""
    one, *others = [each for stream in streams[:3] for each in recorder.history(stream, slot)]
    if all(each == one for each in others):
        return True
    leaves = {leaf for each in (one, *others) for leaf in each.values}
    counts = any(leaf.dtype == "int64" and leaf.rank is None for leaf in leaves)
    has_tensors = any(leaf.rank is not None for leaf in leaves)
    return bool(leaves) and not counts and not (has_tensors and slot in recorder.read)
