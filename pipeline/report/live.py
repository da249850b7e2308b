"""Progress on stderr: a spinner for each model on a terminal, and plain lines anywhere else."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

from .facts import printable

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_SECONDS_BETWEEN_LINES = 10


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


class PlainLines:
    def __init__(self, every_activity: bool) -> None:
        self._pause = 0 if every_activity else _SECONDS_BETWEEN_LINES
        self._last: dict[str, tuple[str, str, float]] = {}
        self._lock = threading.Lock()

    def __call__(self, model: str, stage: str, activity: str) -> None:
        last_stage, last_activity, when = self._last.get(model, ("", "", 0.0))
        is_due = activity != last_activity and time.monotonic() - when >= self._pause
        if stage and (stage != last_stage or is_due):
            self._last[model] = stage, activity, time.monotonic()
            with self._lock:
                print(_text(model, stage, activity), file=sys.stderr, flush=True)


class Spinners:
    """Starts at the first report, so that a command with nothing to do does not import rich."""

    def __init__(self) -> None:
        self._display: Progress | None = None
        self._tasks: dict[str, TaskID] = {}
        self._lock = threading.Lock()

    def __call__(self, model: str, stage: str, activity: str) -> None:
        with self._lock:
            display = self._display = self._display or _start_display()
            if model not in self._tasks:
                self._tasks[model] = display.add_task("")
            if not stage:
                display.remove_task(self._tasks.pop(model))
            else:
                display.update(self._tasks[model], description=_text(model, stage, activity), refresh=not activity)

    def stop(self) -> None:
        if self._display:
            self._display.stop()


def _start_display() -> Progress:
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    display = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    display.start()
    return display


def _text(model: str, stage: str, activity: str) -> str:
    return printable(": ".join(filter(None, (model, stage, activity))))


@contextmanager
def showing_progress(verbose: bool) -> Iterator[PlainLines | Spinners]:
    if verbose or not is_terminal(sys.stderr):
        yield PlainLines(every_activity=verbose)
        return
    spinners = Spinners()
    try:
        yield spinners
    finally:
        spinners.stop()
