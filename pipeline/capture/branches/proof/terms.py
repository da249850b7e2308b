"""Sizes and tensors as they are within one region: those that are equal there are one object."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....config.profile import Sizes
from ...sizes.formula import Formula, apply


@dataclass(eq=False)
class Term:
    """The result of an operator: a tensor, several, or a number that depends on values."""

    operator: str
    operands: tuple[Any, ...]
    dtype: Any = None
    shape: tuple[Any, ...] = ()
    """Each size is a number, a formula, or None where it is not known."""


class Unknown(Exception):
    """A size is needed that is not known."""


class Terms:
    """Takes two sizes that agree on the samples to be equal, and notes that for the caller to prove."""

    def __init__(self, samples: Sequence[Sizes]) -> None:
        self.assumed: list[Formula] = []
        self._count = len(samples)
        self._samples = {name: np.array([sizes[name] for sizes in samples]) for name in samples[0]}
        self._terms: dict[Any, Term] = {}
        self._settled: dict[str, Any] = {}
        self._by_values: dict[tuple[str, bytes], Formula] = {}

    def make(self, operator: str, operands: Any, dtype: Any = None, shape: Any = ()) -> Term:
        key = (operator, _hashable(operands), dtype)
        if key not in self._terms:
            self._terms[key] = Term(operator, tuple(operands), dtype, tuple(shape))
        return self._terms[key]

    def compute(self, op: str, *args: Any) -> Any:
        """Arithmetic on sizes."""
        if not all(isinstance(arg, (int, float, Formula)) for arg in args):
            raise Unknown
        return self.settle(apply(op, *args))

    def settle(self, formula: Formula) -> Any:
        """A number, if it is one throughout the region, or else the first formula met that equals it there."""
        key = repr(formula)  # which tells 1 from 1.0
        if key not in self._settled:
            values = np.broadcast_to(formula.at(self._samples), self._count)
            if (values == values[0]).all():
                self._settled[key] = values[0].item()
            else:
                self._settled[key] = self._by_values.setdefault((values.dtype.kind, values.tobytes()), formula)
            if formula.names and self._settled[key] is not formula:
                self.assumed.append(apply("==", formula, self._settled[key]))
        return self._settled[key]


def _hashable(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return tuple(map(_hashable, value))
    # Python takes 1, 1.0 and True for one key, and likewise 0.0 and -0.0.
    return ("number", repr(value)) if isinstance(value, (bool, float, complex)) else value
