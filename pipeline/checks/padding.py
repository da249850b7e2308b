"""Tells real positions from padding, so that neither calibration nor scores follow values that nobody reads."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ..config import Config
from ..errors import Diagnostic, InputError
from ..graph.arrays import Array

METADATA_KEY = "pth2trt.mask"


def mask_input(config: Config) -> str:
    """The mask's name, after a `~` when its ones mark the padding; empty when there is none."""
    stated = config.calibration.mask
    names = [spec.name for spec in config.profile.inputs if len(spec.shape) == 2]
    if stated == "auto":
        masks = [name for name in names if "mask" in name.lower()]
        return "" if not masks else f"~{masks[0]}" if "pad" in masks[0].lower() else masks[0]
    if stated != "none" and stated.removeprefix("~") not in names:
        message = f"`calibration.mask` names `{stated}`, which is not an input of shape [batch, length]"
        advice = f"write one of {', '.join([*names, 'auto', 'none'])}"
        raise InputError(Diagnostic(message, config.where("calibration", "mask"), help=advice))
    return "" if stated == "none" else stated


def real_positions(mask: str, feed: Mapping[str, Array]) -> Array | None:
    """True at each real position of [batch, length]; None when there is no padding, or the input is no 0/1 mask."""
    values = feed.get(mask.removeprefix("~"))
    if values is None or not np.all((values == 0) | (values == 1)):
        return None
    real: Array = values == (0 if mask.startswith("~") else 1)
    return None if real.all() else real


def real_rows(real: Array, positions: Sequence[int]) -> Array | None:
    """The mask for the flattened `positions` of a tensor: its shape without the channels."""
    positions = tuple(positions)
    if positions[:2] == real.shape:
        return np.repeat(real.reshape(-1), math.prod(positions[2:]))
    if positions == real.shape[::-1]:
        return real.T.reshape(-1)
    return real.reshape(-1) if positions == (real.size,) else None
