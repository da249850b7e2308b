"""The seeded sizes and random values at which a model is checked."""

from __future__ import annotations

import math
import random
from collections.abc import Mapping

import numpy as np

from ..config.profile import Profile, Sizes, TensorSpec
from ..graph.arrays import Array, Feed


def probe_sizes(profile: Profile, between: int = 4, seed: int = 0) -> list[Sizes]:
    """opt, min and max, then sizes in between that are odd and unequal where the profile allows."""
    chosen = [profile.corner("opt"), profile.corner("min"), profile.corner("max")]
    generator = random.Random(seed)
    for index in range(between):
        drawn = [{n: generator.choice(d.sizes) for n, d in profile.dims.items()} for _ in range(16)]
        fresh = [sizes for sizes in drawn if sizes not in chosen]
        if fresh:
            # Every other probe is left as drawn, so that even sizes are met too.
            chosen.append(fresh[0] if index % 2 else max(fresh, key=_awkwardness))
    return [sizes for index, sizes in enumerate(chosen) if sizes not in chosen[:index]]


def _awkwardness(sizes: Sizes) -> int:
    return 2 * len(set(sizes.values())) + sum(size % 2 for size in sizes.values())


def random_feed(profile: Profile, sizes: Mapping[str, int], seed: int = 0) -> Feed:
    generator = np.random.default_rng(seed)
    return {spec.name: _random_values(spec, spec.shape_at(sizes), generator) for spec in profile.inputs}


def _random_values(spec: TensorSpec, shape: tuple[int, ...], generator: np.random.Generator) -> Array:
    low, high = spec.range or ((-1.0, 1.0) if "float" in spec.dtype else (0, 1))
    if "float" not in spec.dtype:
        return np.asarray(generator.integers(int(low), int(high), shape, dtype=np.dtype(spec.dtype), endpoint=True))
    values = np.asarray(generator.random(shape, dtype=np.float32))
    values *= high - low
    values += low
    return values.astype(spec.dtype, copy=False)


def feed_bytes(profile: Profile, sizes: Mapping[str, int]) -> int:
    return sum(math.prod(spec.shape_at(sizes)) * np.dtype(spec.dtype).itemsize for spec in profile.inputs)
