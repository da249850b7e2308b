"""Lets a long stage say what it is doing, without knowing who listens or in which process."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

Listener = Callable[[str], None]


@dataclass(frozen=True)
class Limit:
    """On a step in native code, which only another process can stop."""

    seconds: float
    subject: str
    """What a message calls the step, if it hangs or crashes."""
    remedy: str = ""


Supervisor = Callable[[Limit | None], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_supervisor: ContextVar[Supervisor | None] = ContextVar("supervisor", default=None)


def note(activity: str) -> None:
    """Report the step that is starting, such as `calibrating on sample 3 of 32`."""
    if listener := _listener.get():
        listener(activity)


class Countdown:
    """Reports steps of like length, with the time that is left once the first has shown it."""

    def __init__(self, activity: str, count: int) -> None:
        self._activity, self._count, self._done, self._started = activity, count, 0, time.monotonic()

    def step(self) -> None:
        text = f"{self._activity} {self._done + 1} of at most {self._count}"
        if self._done:
            seconds = (time.monotonic() - self._started) / self._done * max(self._count - self._done, 1)
            text += f", about {seconds:.0f} s left" if seconds < 120 else f", about {seconds / 60:.0f} min left"
        self._done += 1
        note(text)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def limited(limit: Limit) -> Iterator[None]:
    """In a worker, has the parent end this process if the step overruns."""
    supervisor = _supervisor.get() or (lambda _: None)
    supervisor(limit)
    try:
        yield
    finally:
        supervisor(None)


def report_limits_to(supervisor: Supervisor) -> None:
    _supervisor.set(supervisor)
