"""Divides `data` into samples to calibrate on and samples to judge by."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ... import progress
from ...checks.metrics import sample_count
from ...checks.references import Reference, ReferenceWriter, load_references
from ...config import Config
from ...config.profile import Profile
from ...data import batches
from ...graph.arrays import Array, Feed
from ...graph.files import Document
from .emulate import Emulator

_HELD_OUT_EVERY = 4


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


def without_repeats(references: Sequence[Reference]) -> list[Reference]:
    """A batch of `data` is cut or repeated to fill other sizes, and its samples then say nothing new of accuracy."""
    rows = {index: _rows(each) for index, each in enumerate(references) if each.origin == "data" and not each.call}
    seen: set[int] = set()
    repeats = set()
    for index in sorted(rows, key=lambda index: (-len(set(rows[index])), len(rows[index]))):
        if seen.issuperset(rows[index]):
            repeats.add(index)
        seen.update(rows[index])
    return [reference for index, reference in enumerate(references) if index not in repeats]


def _rows(reference: Reference) -> list[int]:
    feed = reference.inputs()
    count = sample_count(feed)
    parts = [[x[row] if x.shape[:1] == (count,) else x for x in feed.values()] for row in range(count)]
    return [hash(tuple((x.shape, x.tobytes()) for x in row)) for row in parts]


def divided(config: Config) -> Iterator[tuple[bool, Feed]]:
    """Each part of each batch, and whether it is held out."""
    seen = held = 0
    for feed in first_samples(config.profile, batches(config), config.calibration.samples):
        count = sample_count(feed)
        out = np.arange(seen + 1, seen + count + 1) % _HELD_OUT_EVERY == 0
        kept = held_out = None
        if out.any() and not out.all():
            kept, held_out = rows_of(config.profile, feed, ~out), rows_of(config.profile, feed, out)
        if kept and held_out:
            yield False, kept
            yield True, held_out
            held += sample_count(held_out)
        elif seen > 0 and (held + count / 2) * _HELD_OUT_EVERY < seen + count:
            # A batch that cannot be split is held out whole, when that comes nearer to the share.
            yield True, feed
            held += count
        else:
            yield False, feed
        seen += count


def calibration_feeds(config: Config) -> Iterator[Feed]:
    return (feed for held, feed in divided(config) if not held)


@dataclass
class DataSplit:
    calibration_count: int = 0
    held_out_count: int = 0
    held_out: list[Reference] = field(default_factory=list)


def split_data(exact: Document, config: Config, path: Path) -> DataSplit:
    """Reads `data` once. The held-out samples go to `path`, with the graph's outputs."""
    split = DataSplit()

    def held_out() -> Iterator[Feed]:
        for held, feed in divided(config):
            if held:
                split.held_out_count += sample_count(feed)
                yield feed
            else:
                split.calibration_count += sample_count(feed)

    split.held_out = with_outputs(exact, held_out(), config.profile, path)
    return split


def with_outputs(exact: Document, feeds: Iterable[Feed], profile: Profile, path: Path) -> list[Reference]:
    """The feeds with the graph's outputs, kept on disk."""
    emulator = Emulator(exact)
    with ReferenceWriter(path) as writer:
        for index, feed in enumerate(feeds):
            progress.note(f"running fp32 on batch {index + 1}")
            sizes = profile.sizes_of({name: value.shape for name, value in feed.items()}) or {}
            writer.add(sizes, "data", feed, emulator.run(feed))
    return load_references(path)
