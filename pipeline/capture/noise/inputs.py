"""The engine's inputs for noise: their names and shapes, whatever the source.

An input has the shape of its draw where the config's arithmetic can state that. Otherwise it is a pool: a vector of
prime length `n`, of which the graph takes the first numbers. Number `j` of pass `p` through it is at
`(j * (p + 1) + p) % n`, so the first pass is in order, and each later one is another shuffle.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...config.profile import Noise, Profile, TensorSpec, evaluate, names_in, values_at_corners
from ...errors import Diagnostic, SourceLine
from ..sizes.formula import Formula

USUAL_POOL = 1 << 18
LARGEST_POOL = 1 << 22
ADVICE = "write `export: {noise: input}` to make each draw an input of the engine, or `{noise: zero}` to take its mean"
_MOST_NAMES = 6

Shape = tuple[int | str, ...]


@dataclass(frozen=True)
class NoiseInput:
    spec: TensorSpec
    is_pool: bool = False


def noise_input(name: str, kind: Noise, shape: Shape | None, most: float = math.inf) -> NoiseInput:
    """With no shape it is a pool, which holds the `most` that one call takes if that is known."""
    if shape is not None:
        return NoiseInput(TensorSpec(name, shape, noise=kind))
    length = USUAL_POOL if math.isinf(most) else min(max(int(most), 2), LARGEST_POOL)
    prime = next(n for n in itertools.count(length) if all(n % k for k in range(2, math.isqrt(n) + 1)))
    return NoiseInput(TensorSpec(name, (prime,), noise=kind), is_pool=True)


def free_names(taken: Iterable[str]) -> Iterator[str]:
    used = set(taken)
    return (name for number in itertools.count() if (name := f"noise_{number}") not in used)


def declared_sizes(formulas: Sequence[Formula | None], profile: Profile) -> Shape | None:
    """The shape as a config would write it. None where it cannot, or where an axis is negative at some size."""
    shape: list[int | str] = []
    for formula in formulas:
        if formula is None or len(formula.names) > _MOST_NAMES or (text := _text(formula)) is None:
            return None
        try:
            if min(values_at_corners(text, profile.dims)) < 0:
                return None
        except ZeroDivisionError:
            return None
        shape.append(_plainest(text, profile))
    return tuple(shape)


def unasked_noise(what: str, where: SourceLine | None) -> Diagnostic:
    message = f"the model gives other results for the same input: {what} draws random numbers"
    return Diagnostic(message, where, help=ADVICE)


def _text(formula: Formula) -> str | None:
    if formula.op == "size":
        return str(formula.args[0])
    if formula.op == "constant":
        number = formula.args[0]
        return None if type(number) is not int else str(number) if number >= 0 else f"0{number}"
    parts = [_text(arg) for arg in formula.args]
    if formula.op not in ("+", "-", "*", "//", "%") or None in parts:
        return None
    if formula.op == "+":
        terms = sorted(map(str, parts), key=lambda term: (term.startswith("0-"), term[0].isdigit()))
        return "+".join(terms).replace("+0-", "-")
    factors = [part if str(part).replace("_", "").isalnum() else f"({part})" for part in parts]
    if formula.op == "%":
        return f"{factors[0]}-{factors[0]}/{factors[1]}*{factors[1]}"
    return formula.op[0].join(map(str, factors))


def _plainest(text: str, profile: Profile) -> int | str:
    """A number, or the config's own spelling, if one is the same at every size."""
    names = names_in(text)
    if len(names) != 1:
        return text if names else int(evaluate(text, {}))
    (name,) = names
    sizes = {name: np.asarray(profile.dims[name].sizes)}
    values = evaluate(text, sizes)
    own = (size for spec in profile.inputs for size in spec.shape if names_in(size) == names)
    return next(size for size in (int(values[0]), name, *own, text) if np.all(evaluate(size, sizes) == values))
