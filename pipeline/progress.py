"""Lets a long stage say what it is doing, without knowing who listens or in which process."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def note(activity: str) -> None:
    """Report the step that is starting, such as `calibrating on sample 3 of 32`."""
    if listener := _listener.get():
        listener(activity)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
