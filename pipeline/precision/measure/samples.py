"""Divides `data` into samples to calibrate on and samples to judge by."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from ... import progress
from ...checks.references import Reference, ReferenceWriter, load_references
from ...config import Config
from ...config.profile import Profile
from ...data import batches
from ...graph.arrays import Array, Feed
from .emulate import Runner

_HELD_OUT_EVERY = 4


def sample_count(feed: Feed) -> int:
    return next((len(value) for value in feed.values() if value.ndim > 1), 1)


def rows_of(profile: Profile, feed: Feed, chosen: Array) -> Feed | None:
    """Some samples of a batch, or None when the profile takes no such batch."""
    leading = next((spec.shape[0] for spec in profile.inputs if len(spec.shape) > 1), None)
    if not isinstance(leading, str):
        return None
    part = {s.name: feed[s.name][chosen] if s.shape[:1] == (leading,) else feed[s.name] for s in profile.inputs}
    return None if profile.sizes_of({name: value.shape for name, value in part.items()}) is None else part


def first_samples(profile: Profile, feeds: Iterable[Feed], count: int) -> Iterator[Feed]:
    """That many samples, or as few more as the profile allows."""
    for feed in feeds:
        if sample_count(feed) > count:
            feed = rows_of(profile, feed, np.arange(count)) or feed
        yield feed
        count -= sample_count(feed)
        if count <= 0:
            return


def divided(config: Config) -> Iterator[tuple[bool, Feed]]:
    """Each part of each batch, and whether it is held out."""
    seen = held = 0
    for feed in first_samples(config.profile, batches(config), config.calibration.samples):
        count = sample_count(feed)
        out = np.arange(seen + 1, seen + count + 1) % _HELD_OUT_EVERY == 0
        parts = [rows_of(config.profile, feed, rows) if out.any() else None for rows in (~out, out)]
        if parts[0] is not None and parts[1] is not None and not out.all():
            yield False, parts[0]
            yield True, parts[1]
            held += sample_count(parts[1])
        else:
            whole = seen > 0 and (held + count / 2) * _HELD_OUT_EVERY < seen + count
            held += count * whole
            yield whole, feed
        seen += count


def with_outputs(runner: Runner, feeds: Iterable[Feed], profile: Profile, path: Path) -> list[Reference]:
    """The feeds with the runner's outputs, kept on disk."""
    with ReferenceWriter(path) as writer:
        for index, feed in enumerate(feeds):
            progress.note(f"running fp32 on batch {index + 1}")
            sizes = profile.sizes_of({name: value.shape for name, value in feed.items()}) or {}
            writer.add(sizes, "data", feed, runner.run(feed))
    return load_references(path)
