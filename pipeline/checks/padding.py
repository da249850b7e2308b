"""Tells real positions from padding, so that neither calibration nor scores follow values that nobody reads."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..config import Config
from ..config.profile import Profile, TensorSpec
from ..errors import Diagnostic, InputError
from ..graph.arrays import Array
from ..graph.ir import Body, Value
from ..graph.sizes import symbols_in

METADATA_KEY = "pth2trt.mask"
"""A line for each mask: `NAME`, `~NAME` where its ones pad, or `NAME<INPUT:AXIS` for lengths along an input's axis."""
OUTPUTS_KEY = "pth2trt.padded"
"""The `followers` of each output, as JSON: a file does not say how its sizes depend on each other."""
_LENGTHS = re.compile(r"(.+)<(.*):(\d+)")


class Follower(NamedTuple):
    """An axis of a tensor whose size follows a mask's."""

    mask: str
    axis: int
    is_end: bool
    """Whether it is the mask's last positions, as `new` is of `past+new`. Else it is all of them, perhaps strided."""


def mask_inputs(config: Config) -> str:
    """As the metadata holds them; empty when there are none."""
    stated, profile = config.calibration.mask, config.profile
    if stated == "none":
        return ""
    if stated == "auto":
        declared = [spec for spec in profile.inputs if spec.length_of or spec.kind in ("mask", "padding")]
        return "\n".join(_entry(spec, profile) for spec in (*declared, *filter(_is_named_a_mask, profile.inputs)))
    specs = {spec.name: spec for spec in profile.inputs if len(spec.shape) == 2 or spec.length_of or spec.mask_kind}
    if stated.removeprefix("~") not in specs:
        message = f"`calibration.mask` names `{stated}`, which is not an input of shape [batch, length]"
        advice = f"write one of {', '.join([*specs, 'auto', 'none'])}"
        raise InputError(Diagnostic(message, config.where("calibration", "mask"), help=advice))
    spec = specs[stated.removeprefix("~")]
    return _entry(spec, profile) if spec.length_of else stated


def _is_named_a_mask(spec: TensorSpec) -> bool:
    """A name alone does not make padding of an image's mask, or of one over pairs of positions."""
    rest = [size for size in spec.shape[1:] if size != 1]
    if spec.kind or spec.length_of or "mask" not in spec.name.lower() or len(rest) != 1:
        return False
    return isinstance(rest[0], int) or rest[0] != spec.shape[0]


def _entry(spec: TensorSpec, profile: Profile) -> str:
    if not spec.length_of:
        return (
            f"~{spec.name}" if spec.kind == "padding" or (not spec.kind and "pad" in spec.name.lower()) else spec.name
        )
    sizes = ((other.name, axis, size) for other in profile.inputs for axis, size in enumerate(other.shape))
    places = [f"{name}:{axis}" for name, axis, size in sizes if str(size) == spec.length_of and name != spec.name]
    return f"{spec.name}<{places[0] if places else ':0'}"


def followers(graph: Body, masks: str, tensor: Value) -> list[Follower]:
    """The graph's sizes must be in terms of the profile."""
    shapes, found = {value.name: value.facts.shape or () for value in graph.inputs}, []
    for mask in masks.splitlines():
        if lengths := _LENGTHS.fullmatch(mask):
            padded = list(shapes.get(lengths[2], ())[int(lengths[3]) :][:1])
        else:
            padded = [size for size in shapes.get(mask.removeprefix("~"), ())[1:] if size != 1]
        whole = symbols_in(padded if len(padded) == 1 else ())
        for axis, size in enumerate(tensor.facts.shape or ()):
            if (own := symbols_in([size])) and own <= whole:
                found.append(Follower(mask, axis, own < whole))
    return found


def real_positions(masks: str, feed: Mapping[str, Array]) -> dict[str, Array]:
    """True where a position of [batch, length], or of an image, is real. A mask of other numbers is left out."""
    found = {}
    for mask in masks.splitlines():
        if lengths := _LENGTHS.fullmatch(mask):
            values, along = feed[lengths[1]].reshape(-1, 1), lengths[2]
            found[mask] = np.arange(feed[along].shape[int(lengths[3])] if along else values.max(initial=0)) < values
        elif (given := feed.get(mask.removeprefix("~"))) is not None and np.all((given == 0) | (given == 1)):
            flags = np.atleast_2d(given == (0 if mask.startswith("~") else 1))
            while flags.ndim > 2 and 1 in flags.shape[1:]:
                flags = flags.squeeze(flags.shape.index(1, 1))
            found[mask] = flags
    return found


def fitted(reals: Mapping[str, Array], axes: Iterable[Follower], shape: Sequence[int]) -> list[Array]:
    """The flags at the length of each of these axes of a tensor, and then as they are."""
    found = [
        reals[mask][:, -shape[axis] :] if is_end else resampled(reals[mask], shape[axis])
        for mask, axis, is_end in axes
        if mask in reals and reals[mask].size
    ]
    return [*found, *reals.values()]


def laid_over(reals: Iterable[Array], shape: Sequence[int]) -> Array | None:
    """The flags for a tensor of this shape, of the first mask that fits: batch first, time first, or channels first."""
    shape = tuple(shape)
    for flags in reals:
        ones = (1,) * (len(shape) - flags.ndim)
        if shape[: flags.ndim] == flags.shape:
            return np.broadcast_to(flags.reshape(flags.shape + ones), shape)
        if flags.ndim == 2 and shape[:2] == flags.T.shape:
            return np.broadcast_to(flags.T.reshape(flags.T.shape + ones), shape)
        if shape[:1] + shape[2 : 1 + flags.ndim] == flags.shape:
            return np.broadcast_to(flags[:, None].reshape(len(flags), 1, *flags.shape[1:], *ones[1:]), shape)
        if shape in ((flags.size,), (len(flags), math.prod(flags.shape[1:]))):
            return flags.reshape(shape)
    return None


def resampled(flags: Array, length: int) -> Array:
    """[batch, length], for a sequence that strides have shortened. A position that covers padding is not real."""
    edges = np.arange(length + 1) * flags.shape[1] / max(length, 1)
    both: Array = flags[:, edges[:-1].astype(int)] & flags[:, np.ceil(edges[1:]).astype(int) - 1]
    return both
