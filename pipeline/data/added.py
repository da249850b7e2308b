"""Fills batches of `data` up with the inputs that the export added."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from ..checks.probes import drawn_noise
from ..config.profile import Profile
from ..graph.arrays import Feed


def filled_up(feeds: Iterable[Feed], declared: Profile, profile: Profile) -> Iterator[Feed]:
    """Noise is drawn, the same each time. State is zeros, until the caller carries it from batch to batch."""
    for seed, feed in enumerate(feeds):
        given = declared.sizes_of({name: array.shape for name, array in feed.items()}) or {}
        sizes, generator = profile.corner("min") | given, np.random.default_rng(seed)
        for spec in profile.inputs:
            if spec.name not in feed:
                shape = spec.shape_at(sizes)
                feed[spec.name] = drawn_noise(spec, shape, generator) if spec.noise else np.zeros(shape, spec.dtype)
        yield {spec.name: feed[spec.name] for spec in profile.inputs}
