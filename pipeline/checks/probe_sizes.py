"""The seeded sizes at which a model is checked."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Mapping

from ..config.profile import Profile, Sizes


def probe_sizes(profile: Profile, between: int = 4, seed: int = 0) -> list[Sizes]:
    """opt, min and max, then sizes in between that are odd and unequal where the profile allows."""
    chosen = [profile.corner("opt"), profile.corner("min"), profile.corner("max"), *profile.extremes()]
    generator = random.Random(seed)
    for index in range(between):
        drawn = [{n: generator.choice(d.sizes) for n, d in profile.dims.items()} for _ in range(16)]
        allowed = [sizes for sizes in drawn if profile.allows(sizes)] or [profile.nearest_allowed(drawn[0])]
        fresh = [sizes for sizes in allowed if sizes not in chosen]
        if fresh:
            # Every other probe is left as drawn, so that even sizes are met too.
            chosen.append(fresh[0] if index % 2 else max(fresh, key=_awkwardness))
    return [sizes for index, sizes in enumerate(chosen) if sizes not in chosen[:index]]


def halved(profile: Profile, sizes: Sizes, is_small: Callable[[Sizes], bool]) -> Sizes:
    """Every dimension goes half the way to its min, until the sizes are small or can go no further."""
    while not is_small(sizes):
        smaller = {name: dim.sizes[dim.sizes.index(sizes[name]) // 2] for name, dim in profile.dims.items()}
        if smaller == sizes:
            break
        sizes = smaller
    return sizes


def _awkwardness(sizes: Sizes) -> int:
    return 2 * len(set(sizes.values())) + sum(size % 2 for size in sizes.values())


def feed_bytes(profile: Profile, sizes: Mapping[str, int]) -> int:
    return sum(math.prod(spec.shape_at(sizes)) * spec.item_bytes for spec in profile.inputs)
