"""Notices a model that gives other results for the same input, and tells state from noise."""

from __future__ import annotations

from functools import partial

import torch

from ...graph.arrays import Feed
from ..model.module_state import ModuleState
from .trial import Trial


def note_state_and_noise(feed: Feed, trial: Trial, as_loaded: ModuleState) -> None:
    """A model that keeps state starts each later trial as it was loaded, or its first batch would fix its sizes."""
    found = trial.found
    if trial.changes(feed, feed) == 0:
        return
    with torch.random.fork_rng(devices=()):
        trial.before_call = partial(torch.manual_seed, 0)
        keeps_state = trial.changes(feed, feed) != 0 and bool(as_loaded.changes())
    trial.before_call = as_loaded.restore if keeps_state else None
    if keeps_state:
        found.settings["state"] = "auto"
        found.doubts.append("one call leaves state for the next: with `state: auto` the engine keeps it too")
    if trial.changes(feed, feed):
        found.note_noise()
