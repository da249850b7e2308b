"""The seeded random values on which a model is checked."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ..config.profile import Profile, TensorSpec, evaluate
from ..graph.arrays import Array, Feed


def random_feed(profile: Profile, sizes: Mapping[str, int], seed: int = 0) -> Feed:
    """Uniform noise. Masks and lengths pad each row on the right, as a tokenizer or a data loader does."""
    generator, feed = np.random.default_rng(seed), {}
    for spec in profile.inputs:
        shape = spec.shape_at(sizes)
        if spec.mask_kind or spec.length_of:
            feed[spec.name] = padding_input(spec, sizes, _random_shares(shape[0] if shape else 1, seed))
        else:
            feed[spec.name] = _random_values(spec, shape, generator)
    return feed


def scattered_masks(profile: Profile, sizes: Mapping[str, int], seed: int = 0) -> Feed:
    """Noise for the inputs of which only the name says that they mark padding."""
    generator = np.random.default_rng(seed)
    guessed = [spec for spec in profile.inputs if spec.mask_kind and not spec.kind]
    return {spec.name: _random_values(spec, spec.shape_at(sizes), generator) for spec in guessed}


def bounds_of(spec: TensorSpec) -> tuple[float, float]:
    return spec.range or ((-1.0, 1.0) if "float" in spec.dtype else (0, 1))


def drawn_noise(spec: TensorSpec, shape: tuple[int, ...], generator: np.random.Generator) -> Array:
    if spec.noise == "normal":
        return np.asarray(generator.standard_normal(shape, dtype=np.float32), spec.dtype)
    values = np.asarray(generator.random(shape, dtype=np.float32), spec.dtype)
    return np.where(values < 1, values, np.zeros_like(values))  # a narrow type rounds some up to 1


def _random_values(spec: TensorSpec, shape: tuple[int, ...], generator: np.random.Generator) -> Array:
    if spec.noise:
        return drawn_noise(spec, shape, generator)
    low, high = bounds_of(spec)
    if "float" not in spec.dtype:
        return np.asarray(generator.integers(int(low), int(high), shape, dtype=np.dtype(spec.dtype), endpoint=True))
    values = np.asarray(generator.random(shape, dtype=np.float32))
    values *= high - low
    values += low
    return values.astype(spec.dtype, copy=False)


def _random_shares(rows: int, seed: int) -> Array:
    """How much of each row is real. It follows from the seed alone, so that a mask and its lengths agree."""
    shares: Array = 1 - np.random.default_rng(seed).random(rows)
    if rows > 1:
        shares[seed % rows] = 1
    return shares


def padding_input(spec: TensorSpec, sizes: Mapping[str, int], shares: Array, left: bool = False) -> Array:
    """A mask or lengths, for rows of which these shares are real."""
    shape = spec.shape_at(sizes)
    if spec.length_of:
        full = int(evaluate(spec.length_of, sizes))
        shortest = max(1, int(spec.range[0])) if spec.range else 1
        lengths = np.clip(np.ceil(np.resize(shares, shape) * full), shortest, full)
        return np.asarray(np.where(lengths == np.max(lengths, initial=0), full, lengths), spec.dtype)
    return np.asarray(real_positions(shape, shares, left) == (spec.mask_kind == "mask"), spec.dtype)


def real_positions(shape: tuple[int, ...], shares: Array, left: bool = False) -> Array:
    """True where each row is real, along every axis after the batch. One axis alone is a single row."""
    real = np.ones(shape, bool)
    if len(shape) < 2:
        axes, shares = range(len(shape)), shares.min(initial=1)
    else:
        axes, shares = range(1, len(shape)), np.resize(shares, shape[0]).reshape(-1, *[1] * (len(shape) - 1))
    for axis in axes:
        positions = np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - axis - 1))
        real &= (positions[::-1] if left else positions) < np.ceil(shares * shape[axis])
    return real
