"""Values inside the declared ranges that real inputs have and uniform noise has not."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..config.profile import Profile, TensorSpec
from ..graph.arrays import Array, Feed
from .probes import bounds_of, padding_input, random_feed, real_positions, scattered_masks

_MOST_PADDING_IDS = 3


@dataclass(frozen=True)
class _Draw:
    """What a pattern needs to fill one input."""

    shape: tuple[int, ...]
    low: float
    high: float
    whole: bool
    """Whether the input holds integers."""
    position: int
    """Among the model's inputs."""
    own: np.random.Generator
    shared: np.random.Generator
    """Gives every input the same numbers."""
    constants: Sequence[float]
    """Those that the model compares values with, as far as they lie in this input's range."""

    @property
    def width(self) -> float:
        return self.high - self.low

    @property
    def nearest_zero(self) -> float:
        return min(max(0, self.low), self.high)

    def uniform(self) -> Array:
        return self.own.uniform(self.low, self.high, self.shape)

    def signs(self) -> Array:
        """Where the range lies on one side of zero, they point into it."""
        return self.own.choice([1] if self.low >= 0 else [-1] if self.high <= 0 else [-1, 1], self.shape)

    def shared_row(self) -> Array:
        """Numbers from 0 to 1 along the last axis, the same in every row of every input."""
        return np.broadcast_to(self.shared.random(self.shape[-1:]), self.shape)

    def for_each_row(self) -> Array:
        """Numbers spread evenly from 0 to 1, one for each row."""
        rows = (*self.shape[:-1], 1) if self.shape else ()
        return self.own.permutation(np.linspace(0, 1, math.prod(rows))).reshape(rows)


def _aligned(draw: _Draw) -> Array:
    """Products of rows are as large as they can be, and of both signs."""
    flipped = draw.for_each_row() > 0.5 if draw.position else np.zeros(draw.shape, bool)
    return np.where((draw.shared_row() < 0.5) ^ flipped, draw.low, draw.high)


def _correlated(draw: _Draw) -> Array:
    """Rows are like one another to every degree, as descriptors and consecutive frames are."""
    noise = draw.for_each_row()
    return np.asarray((1 - noise) * (draw.low + draw.width * draw.shared_row()) + noise * draw.uniform())


def _tiny(draw: _Draw) -> Array:
    """Each row has its own size, so that some row is as small as any epsilon."""
    size = 16 if draw.whole else min(1, draw.width) * 10 ** (-2 - 6 * draw.for_each_row())
    return np.asarray(draw.nearest_zero + draw.signs() * size * draw.own.random(draw.shape))


def _of_every_size(draw: _Draw) -> Array:
    smallest = 0.5 if draw.whole else min(1, draw.width) * 1e-9
    exponents = draw.own.uniform(math.log(smallest), math.log(max(draw.width, smallest)), draw.shape)
    return np.asarray(draw.nearest_zero + draw.signs() * np.exp(exponents))


def _clustered(draw: _Draw) -> Array:
    """Far from zero and close together, as times and map coordinates are."""
    spread = min(draw.width * 1e-3, draw.width ** (1 / 3))
    return draw.own.normal(draw.low + 0.85 * draw.width, max(spread, 1) if draw.whole else spread, draw.shape)


def _tied(draw: _Draw) -> Array:
    return draw.own.choice(draw.shared.uniform(draw.low, draw.high, 3), draw.shape)


def _round(draw: _Draw) -> Array:
    """Decimals, halves and whole numbers. Large integers end in a whole hour or a power of ten, or just short of it."""
    decimal = 10.0 ** math.floor(math.log10(draw.width / 10))
    steps = draw.own.choice([1, 10, 3600, decimal] if draw.whole else [decimal, 5 * decimal, 0.5, 1], draw.shape)
    steps = np.where(steps <= draw.width, steps, decimal)
    short = draw.own.integers(0, 2, draw.shape) if draw.whole else 0
    return np.asarray(np.round(draw.uniform() / steps) * steps - short)


def _sparse(draw: _Draw) -> Array:
    return np.where(draw.own.random(draw.shape) < draw.for_each_row() / 2, draw.uniform(), draw.nearest_zero)


def _smooth(draw: _Draw) -> Array:
    """In order along every axis, as gradients, sorted times and the corners of boxes are."""
    values = draw.uniform()
    for axis in range(len(draw.shape)):
        values = np.sort(values, axis)
    return values


def _on_constants(draw: _Draw) -> Array:
    """On them, and just to either side."""
    if not draw.constants:
        return draw.uniform()
    chosen = draw.own.choice(draw.constants, draw.shape)
    step = 1 if draw.whole else 1e-3 * np.where(chosen == 0, draw.width, chosen)
    beside = chosen + step * draw.own.choice([-1, 0, 0, 1], draw.shape)
    return np.where(draw.own.random(draw.shape) < 0.75, beside, draw.uniform())


_PATTERNS: dict[str, Callable[[_Draw], Array]] = {
    "values at the upper bound": lambda draw: np.full(draw.shape, draw.high),
    "values at the lower bound": lambda draw: np.full(draw.shape, draw.low),
    "values at both bounds": _aligned,
    "correlated values": _correlated,
    "zeros": lambda draw: np.full(draw.shape, draw.nearest_zero),
    "tiny values": _tiny,
    "values of every magnitude": _of_every_size,
    "clustered values": _clustered,
    "tied values": _tied,
    "round numbers": _round,
    "sparse values": _sparse,
    "sorted values": _smooth,
}


def edge_feeds(
    profile: Profile, sizes: Mapping[str, int], seed: int = 0, constants: Sequence[float] = ()
) -> Iterator[tuple[str, Feed]]:
    """Each kind of value, with its name. `constants` are the model's own thresholds and padding ids."""
    yield from _padded_feeds(profile, sizes, seed, constants)
    patterns = dict(_PATTERNS)
    if any(_within(constants, spec) for spec in profile.inputs if not spec.noise):
        patterns["the model's own thresholds"] = _on_constants
    for number, (name, pattern) in enumerate(patterns.items(), seed):
        feed = random_feed(profile, sizes, number)
        for position, spec in enumerate(profile.inputs):
            low, high = bounds_of(spec)
            if low < high and not (_pads(spec) or spec.noise):
                own, shared = np.random.default_rng([number, position, 1]), np.random.default_rng(number)
                whole, within = "float" not in spec.dtype, _within(constants, spec)
                draw = _Draw(spec.shape_at(sizes), low, high, whole, position, own, shared, within)
                feed[spec.name] = _in_range(pattern(draw), spec)
        yield name, feed


def _pads(spec: TensorSpec) -> bool:
    return bool(spec.mask_kind or spec.length_of)


def _within(constants: Sequence[float], spec: TensorSpec) -> list[float]:
    low, high = bounds_of(spec)
    return [value for value in constants if low <= value <= high and ("float" in spec.dtype or value == int(value))]


def _in_range(values: Array, spec: TensorSpec) -> Array:
    low, high = bounds_of(spec)
    if "float" in spec.dtype:
        return np.asarray(np.clip(values, low, high) + 0.0, spec.dtype)  # rounding leaves -0, and data does not
    # Bounds are applied as integers, since a float64 cannot hold every int64.
    whole = np.clip(np.rint(values), -(2.0**63), np.nextafter(2.0**63, 0)).astype(np.int64)
    return np.asarray(np.clip(whole, int(low), int(high)), spec.dtype)


def _padded_feeds(
    profile: Profile, sizes: Mapping[str, int], seed: int, constants: Sequence[float]
) -> Iterator[tuple[str, Feed]]:
    """Masks, lengths and ids agree on where the padding is. With none of those, sequences are padded with zeros."""
    shapes = profile.shapes_at(sizes)
    pads = [spec for spec in profile.inputs if _pads(spec)]
    others = [spec for spec in profile.inputs if not (_pads(spec) or spec.noise) and shapes[spec.name]]
    ids = [spec for spec in others if "float" not in spec.dtype]
    filled = ids if ids or pads else [spec for spec in others if len(spec.shape) <= 3]
    batched = [spec for spec in (*pads, *filled) if len(shapes[spec.name]) > (0 if spec.length_of else 1)]
    rows = max(1, shapes[batched[0].name][0]) if batched else 1
    shares = np.linspace(1, 0.3, rows) if rows > 1 else np.array([0.6])
    with_empty_row = np.append(np.ones(rows - 1), 0)
    paddings = {"padding on the right": (shares, False), "padding on the left": (shares, True)}
    paddings["a row that is all padding"] = with_empty_row, False
    if pads:
        paddings["no padding"] = np.ones(rows), False
    known = [value for spec in ids if bounds_of(spec) != (0, 1) for value in _within(constants, spec)]
    fills = list(dict.fromkeys(known))[:_MOST_PADDING_IDS] or [0]
    for name, (real, left) in paddings.items() if pads or filled else ():
        for fill in fills:
            feed = random_feed(profile, sizes, seed)
            feed |= {spec.name: padding_input(spec, sizes, real, left) for spec in pads}
            for spec in filled:
                positions = _real_steps(shapes[spec.name], real, left)
                feed[spec.name] = np.where(positions, feed[spec.name], _in_range(np.array(fill), spec))
            yield name + (f", with the id {fill:.0f}" if known else ""), feed
    if scattered := scattered_masks(profile, sizes, seed):
        yield "a scattered mask", random_feed(profile, sizes, seed) | scattered


def _real_steps(shape: tuple[int, ...], shares: Array, left: bool) -> Array:
    """Sequences are [batch, length, ...]: a step is real or padding as a whole."""
    return real_positions(shape[:2], shares, left).reshape(*shape[:2], *[1] * (len(shape) - 2))
