"""Cuts named arrays into calls that the profile allows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from ..config.profile import Profile, TensorSpec, describe, evaluate, names_in
from ..graph.arrays import Array, Feed


class BadData(Exception):
    def __init__(self, message: str, advice: str = "") -> None:
        super().__init__(message)
        self.message, self.advice = message, advice


class RowSource(Protocol):
    """An array, or something on disk that gives a few of its rows at a time."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: Any, /) -> Any: ...


def allowed_sizes(size: int | str, profile: Profile) -> Sequence[int]:
    """The lengths that one axis may have, in rising order. Where several dimensions set it, the three corners."""
    if isinstance(size, str) and size in profile.dims:
        return profile.dims[size].sizes
    names = sorted(names_in(size))
    if len(names) == 1 and len(sizes := profile.dims[names[0]].sizes) <= 100_000:
        return sorted({evaluate(size, {names[0]: value}) for value in sizes})
    return sorted({evaluate(size, profile.corner(corner)) for corner in ("min", "opt", "max")})


def calls(arrays: Mapping[str, RowSource], profile: Profile, source: str, allow_nan: bool = False) -> Iterator[Feed]:
    """One call where the arrays are exactly that, else as many as their first axes hold."""
    for rows in _selections({name: array.shape for name, array in arrays.items()}, profile, source):
        feed = {spec.name: np.asarray(arrays[spec.name][rows.get(spec.name, ...)]) for spec in profile.inputs}
        feed = {
            s.name: feed[s.name][None] if feed[s.name].ndim < len(s.shape) else feed[s.name] for s in profile.inputs
        }
        if profile.sizes_of({name: array.shape for name, array in feed.items()}) is None:
            raise _misfit(arrays, feed, profile, source)
        yield {spec.name: _typed(feed[spec.name], spec, source, allow_nan) for spec in profile.inputs}


def _selections(shapes: dict[str, tuple[int, ...]], profile: Profile, source: str) -> Iterator[dict[str, int | slice]]:
    """For each call, what to take along the first axis of each array. The others are shared by every call."""
    if profile.sizes_of(shapes) is not None:
        yield {}
        return
    # An array with an axis more than its input holds one call in each row.
    stacked = [spec.name for spec in profile.inputs if len(shapes[spec.name]) == len(spec.shape) + 1]
    level = [spec for spec in profile.inputs if spec.shape and len(shapes[spec.name]) == len(spec.shape)]
    axes = [spec.shape[0] for spec in level if shapes[spec.name][0] not in allowed_sizes(spec.shape[0], profile)]
    if not (axes or stacked) and level and replace(profile, constraints=()).sizes_of(shapes) is not None:
        axes = [level[0].shape[0]]
    cut = [spec.name for spec in level if spec.shape[0] in axes]
    for names in (stacked, cut):
        if len({shapes[name][0] for name in names}) > 1:
            counts = ", ".join(f"`{name}` has {shapes[name][0]}" for name in names)
            raise BadData(f"the arrays in {source} differ in their number of rows: {counts}")
        if names and shapes[names[0]][0] == 0:
            raise BadData(f"`{names[0]}` in {source} holds no samples")
    if stacked:
        count = shapes[stacked[0]][0]
        cut += [s.name for s in level if count > 1 and shapes[s.name][0] == count and isinstance(s.shape[0], str)]
        if cut and shapes[cut[0]][0] % count:
            raise BadData(f"{source} holds {count} values of `{stacked[0]}` for {shapes[cut[0]][0]} rows of `{cut[0]}`")
        width = shapes[cut[0]][0] // count if cut else 0
        for index in range(count):
            yield {**dict.fromkeys(stacked, index), **dict.fromkeys(cut, slice(index * width, (index + 1) * width))}
    elif cut:

        def fits(width: int) -> bool:
            return profile.sizes_of({n: (width, *s[1:]) if n in cut else s for n, s in shapes.items()}) is not None

        for rows in row_slices(shapes[cut[0]][0], axes[0], profile, source, fits if profile.constraints else None):
            yield dict.fromkeys(cut, rows)
    else:
        yield {}


def row_slices(
    count: int, axis: int | str, profile: Profile, source: str, fits: Callable[[int], bool] | None = None
) -> Iterator[slice]:
    """Batches of the `opt` size. A last one that would be too small starts earlier, so that no row is lost."""
    allowed = allowed_sizes(axis, profile)
    if fits:  # long rows may break a constraint in a batch of the usual size
        allowed = [width for width in allowed if width <= count and fits(width)] or allowed
    usual = max(1, min(evaluate(axis, profile.corner("opt")), allowed[-1]))
    start = 0
    while start < count:
        wanted = min(usual, count - start)
        width = wanted if wanted in allowed else next((size for size in allowed if wanted <= size <= count), 0)
        width = width or max((size for size in allowed if size <= count), default=0)
        if not width:
            message = f"{source} holds too few samples: {count}, and the smallest batch takes {allowed[0]}"
            raise BadData(message, "add samples, or allow a smaller batch")
        stop = min(count, start + width)
        yield slice(stop - width, stop)
        start = stop


def declared_shape(spec: TensorSpec, profile: Profile) -> str:
    names = {name for size in spec.shape for name in names_in(size)}
    ranges = [
        f"{name} from {dim.min} to {dim.max}" + (f" in steps of {dim.step}" if dim.step > 1 else "")
        for name, dim in profile.dims.items()
        if name in names
    ]
    return f"[{', '.join(map(str, spec.shape))}]" + (f" with {', '.join(ranges)}" if ranges else "")


def _misfit(arrays: Mapping[str, RowSource], feed: Feed, profile: Profile, source: str) -> BadData:
    def fits(spec: TensorSpec, shape: tuple[int, ...]) -> bool:
        return Profile((spec,), profile.dims).sizes_of({spec.name: shape}) is not None

    if sizes := replace(profile, constraints=()).sizes_of({name: array.shape for name, array in feed.items()}):
        message = f"{source} holds a call at {describe(sizes)}, which breaks the constraint"
        return BadData(f"{message} `{profile.broken_by(sizes)}`", "change the data, or `constraints`")
    for spec in profile.inputs:
        if not fits(spec, shape := feed[spec.name].shape):
            channels_last = len(shape) > 2 and fits(spec, (*shape[:-3], shape[-1], *shape[-3:-1]))
            return BadData(
                f"`{spec.name}` in {source} has shape {list(arrays[spec.name].shape)}, "
                f"but the input is {declared_shape(spec, profile)}",
                "its channels come last: transpose it" if channels_last else "change the data, or widen `dims`",
            )
    shapes = ", ".join(f"`{name}` is {list(array.shape)}" for name, array in arrays.items())
    return BadData(f"the arrays in {source} disagree about a dimension that they share: {shapes}")


def _typed(array: Array, spec: TensorSpec, source: str, allow_nan: bool) -> Array:
    subject, dtype = f"`{spec.name}` in {source}", np.dtype(spec.dtype)
    if array.dtype == np.dtype("V2") or array.dtype.name == "bfloat16":
        # The .npy format holds bfloat16 as raw bytes.
        array = array.view("bfloat16").astype(np.float32)
    if array.dtype.kind not in "biuf":
        raise BadData(f"{subject} holds {array.dtype.name} values, but the input is {spec.dtype}")
    if not allow_nan and array.dtype.kind == "f" and np.isnan(array).any():
        raise BadData(f"{subject} holds NaN", "if the model expects that, add `allow_nan: true` under `data`")
    with np.errstate(all="ignore"):
        typed = np.array(array, dtype, order="C")
    lost = np.isinf(typed) & ~np.isinf(array) if "float" in spec.dtype else typed != array
    if lost.any():
        raise BadData(f"{subject} holds {array[lost].flat[0]}, which {spec.dtype} cannot", "check the input's `dtype`")
    return typed
