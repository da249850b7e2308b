"""Compares real inputs with the ranges that the probes are drawn from."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np

from ..checks.probes import bounds_of
from ..config import Config
from ..config.profile import TensorSpec
from ..errors import Diagnostic
from ..graph.arrays import Array, Feed

_SLIVER = 1 / 20
_OVERSHOOT = 1 / 50
"""Of the range's width: what rounding and resampling add."""
_ENOUGH_VALUES = 32
_CODES = re.compile(r"mask(?!ed)|label|seg(?:$|_|ment|map)|class|(?:^|_)ids?$|token", re.IGNORECASE)


def holds_codes(name: str) -> bool:
    """Whether an input's name says that its numbers are classes or flags, and not amounts."""
    return bool(_CODES.search(name))


def range_warnings(config: Config, feeds: Sequence[Feed]) -> tuple[Diagnostic, ...]:
    """One for each input whose values in these batches of `data` lie outside its `range`, or fill a sliver of it."""
    found = []
    state = config.state if isinstance(config.state, dict) else {}
    for spec in (spec for spec in config.declared.inputs if spec.name not in state):
        arrays = [feed[spec.name][np.isfinite(feed[spec.name])] for feed in feeds]
        if warning := _warning(spec, [array for array in arrays if array.size], config):
            found.append(warning)
    return tuple(found)


def _warning(spec: TensorSpec, arrays: list[Array], config: Config) -> Diagnostic | None:
    if not arrays or spec.length_of:
        return None
    is_float = "float" in spec.dtype
    least, most = min(array.min().item() for array in arrays), max(array.max().item() for array in arrays)
    low, high = bounds_of(spec)
    if is_float and (spec.mask_kind or "mask" in spec.name.lower()) and most <= 0:
        return None  # it is added to the scores, and any large negative number will do
    slack = (high - low) * _OVERSHOOT if is_float else 0
    # A few sentences use little of a vocabulary, and a first state is all zeros.
    is_signal = spec.dtype not in ("int64", "int32", "bool") and not (spec.mask_kind or holds_codes(spec.name))
    enough = sum(array.size for array in arrays) >= _ENOUGH_VALUES
    if least < low - slack or most > high + slack:
        relation = "outside"
    elif is_signal and enough and 0 < most - least < (high - low) * _SLIVER:
        relation = "a sliver of"
    else:
        return None
    seen = f"{least:.4g} to {most:.4g}" if is_float else f"{least} to {most}"
    if spec.name in config.preprocess:
        message = f"`{spec.name}` runs from {seen} in the first batches of `data`, {relation} a frame's range"
        advice = "give raw frames as `data`, and check `scale`, `mean` and `std` under `preprocess`"
        return Diagnostic(f"{message} of [{low:g}, {high:g}]", config.where("preprocess", spec.name), help=advice)
    declared = f"its {'' if spec.range else 'default '}`range` of [{low:.12g}, {high:.12g}]"
    fitting = _rounded_outward(least, most, spec.dtype) if is_float else f"[{min(least, 0)}, {most}]"
    cause = "`data.scale`, `mean` and `std`" if config.data and config.data.images else "how the data is prepared"
    return Diagnostic(
        f"`{spec.name}` runs from {seen} in the first batches of `data`, {relation} {declared}",
        config.where("inputs", spec.name, "range"),
        ("the probes are drawn from the range, so they are unlike the data",),
        f"if the model takes such values, write `range: {fitting}`; if not, check {cause}",
    )


def _rounded_outward(least: float, most: float, dtype: str) -> str:
    """To two digits of the width."""
    limit = 65504 if dtype == "float16" else 1e38
    step = 10.0 ** (math.floor(math.log10((most - least) or abs(most) or 1)) - 1)
    low, high = math.floor(least / step + 1e-4) * step, math.ceil(most / step - 1e-4) * step
    return f"[{max(low, -limit):.12g}, {min(high, limit):.12g}]"
