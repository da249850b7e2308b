"""Suggests `dims` or `constraints` that keep to the sizes at which a condition holds."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...config.expressions import parse_constraint
from ...config.profile import Dim, Sizes
from .formula import Formula, all_of
from .integer_form import is_integer_form
from .space import SizeSpace


def narrower_dims(condition: Formula, space: SizeSpace, example: Sizes) -> str:
    """Config lines, or nothing when no range or step helps. The condition holds at `example`."""
    lines = []
    if bounds := [str(part) for part in _parts(condition) if _bounds_several(part) and not space.always(part)]:
        constraints = ", ".join([*space.profile.constraints, *bounds])
        others = all_of(part for part in _parts(condition) if str(part) not in bounds)
        return " and ".join(filter(None, [narrower_dims(others, space, example), f"`constraints: [{constraints}]`"]))
    for name, dim in space.profile.dims.items():
        if name in condition.names:
            sizes = space.mesh([name])[name]
            holds = np.broadcast_to(condition.at({**example, name: sizes}), sizes.shape)
            if holds.any() and (~holds & space.profile.region.allows({**example, name: sizes})).any():
                lines.append(dim_line(name, dim, sizes[holds].tolist(), example[name]))
    return " and ".join(lines)


def _parts(condition: Formula) -> list[Formula]:
    return [part for arg in condition.args for part in _parts(arg)] if condition.op == "and" else [condition]


def _bounds_several(condition: Formula) -> bool:
    """Whether it limits dimensions together, as `past + new <= 448` does, in terms that a config can state."""
    try:
        parse_constraint(str(condition))
    except ValueError:
        return False
    return len(condition.names) > 1 and condition.op in ("<", "<=", ">", ">=") and is_integer_form(condition)


def dim_line(name: str, dim: Dim, good: Sequence[int], near: int) -> str:
    """The longest evenly spaced run of good sizes through the one nearest to `near`."""
    allowed = set(good)
    centre = min(good, key=lambda size: abs(size - near))
    steps = sorted({abs(size - centre) for size in good} - {0})[:64] or [1]

    def run(step: int) -> range:
        low = high = centre
        while low - step in allowed:
            low -= step
        while high + step in allowed:
            high += step
        return range(low, high + 1, step)

    best = max(map(run, steps), key=len)
    opt = min(best, key=lambda size: abs(size - dim.opt))
    step = f", step: {best.step}" if best.step > 1 and len(best) > 1 else ""
    return f"`{name}: {{min: {best[0]}, opt: {opt}, max: {best[-1]}{step}}}`"
