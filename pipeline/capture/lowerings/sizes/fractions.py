"""Arithmetic between an integer tensor and a fraction that was computed from sizes."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...lowering import Lowering

aten = torch.ops.aten
_ARITHMETIC = (aten.add, aten.sub, aten.rsub, aten.mul, aten.div)
_COMPARISONS = (aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge)
_ALSO_CAST = {aten.div: torch.SymInt, aten.rsub: float}
"""The exporter fails on these too, as in `steps / length` and `1.0 - mask`."""


def _in_float(operator: Any, x: Any, number: Any, *args: Any, **kwargs: Any) -> Any:
    is_fraction = isinstance(number, (torch.SymFloat, _ALSO_CAST.get(operator, ())))
    if not is_fraction or not isinstance(x, Tensor) or x.is_floating_point() or x.is_complex() or args:
        return NotImplemented
    dtype = torch.get_default_dtype()
    return operator.Tensor(x.to(dtype), torch.scalar_tensor(number, dtype=dtype), **kwargs)


SIZE_FRACTIONS = Lowering(
    "size-fractions",
    """Integer tensors with a ratio of dynamic sizes, as in `torch.arange(keys) * (queries / keys)`, and `1.0 - mask`.

    The exporter promotes such a pair to an operator whose translation takes only a constant. Here both are cast first.
    """,
    decompositions={
        overload: partial(_in_float, operator)
        for operator in (*_ARITHMETIC, *_COMPARISONS)
        for overload in (operator.Tensor, operator.Scalar)
    },
)
