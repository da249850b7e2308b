"""Watches the model's Python line by line, as a debugger would."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch

from ...errors import SourceLine
from .. import torch_compat
from ..model.holders import Holder
from .source_lines import SourceFinder, is_model_file, model_stack

Step = tuple[SourceLine | None, str]
"""A line that has run, and the numbers and tensors that its function then held."""


@contextmanager
def writes_to(holders: Sequence[Holder], sources: SourceFinder) -> Iterator[list[SourceLine]]:
    """The lines that change any of these, in order."""
    lines: list[SourceLine] = []
    contents = [holder.read() for holder in holders]

    def after_line(frame: FrameType, line: int, returned: Any) -> None:
        if not all(holder.holds(before) for holder, before in zip(holders, contents, strict=True)):
            contents[:] = [holder.read() for holder in holders]
            lines.extend(filter(None, [sources.at(frame, line)]))

    with after_each_line(after_line):
        yield lines


@contextmanager
def steps_taken(sources: SourceFinder) -> Iterator[list[Step]]:
    steps: list[Step] = []

    def after_line(frame: FrameType, line: int, returned: Any) -> None:
        steps.append((sources.at(frame, line), repr([_digest(each) for each in (*frame.f_locals.values(), returned)])))

    with after_each_line(after_line):
        yield steps


def parting_line(one: Sequence[Step], other: Sequence[Step]) -> SourceLine | None:
    """The line after which two calls with the same input first hold other values, or go other ways."""
    previous = None
    for (line, values), (other_line, other_values) in zip(one, other, strict=False):
        if line != other_line:
            return previous
        if values != other_values:
            return line
        previous = line
    return None


def _digest(value: Any) -> Any:
    if type(value) is torch.Tensor and value.layout == torch.strided and not (value.is_quantized or value.is_nested):
        return value.shape, value.sum().item()
    return value if type(value) in (bool, int, float) else None


@contextmanager
def after_each_line(report: Callable[[FrameType, int, Any], None]) -> Iterator[None]:
    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        running: int | None = None

        def on_event(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal running
            if running is not None and event in ("line", "return"):
                with torch_compat.without_function_modes():
                    report(frame, running, argument)
            running = frame.f_lineno
            return on_event

        return on_event if is_model_file(frame.f_code.co_filename) and any(model_stack(frame)) else None

    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(before)
