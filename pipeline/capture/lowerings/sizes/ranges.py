"""`linspace` and `logspace`, with a count or ends that follow the input's size."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ...lowering import Lowering
from ..vision.arguments import is_fixed, number, when_exporting


def linspace(start: Any, end: Any, steps: Any, *, dtype: torch.dtype | None = None, **options: Any) -> Any:
    steps, dtype = number(steps), dtype or torch.get_default_dtype()
    if is_fixed(start, end, steps) or not dtype.is_floating_point or options.get("out") is not None:
        return NotImplemented
    working = torch.promote_types(dtype, torch.float32)
    first, last, gaps = (_scalar(value, working) for value in (start, end, steps - 1))
    step, index = (last - first) / gaps.clamp(min=1), torch.arange(steps).to(working)
    # Each half is counted from its own end, as in PyTorch, so that both ends are exact.
    in_first_half = index < (gaps / 2).clamp(min=0.5)
    return torch.where(in_first_half, first + step * index, last - step * (gaps - index)).to(dtype)


def logspace(
    start: Any, end: Any, steps: Any, base: float = 10.0, *, dtype: torch.dtype | None = None, **options: Any
) -> Any:
    exponents = linspace(start, end, steps, dtype=dtype, **options)
    return exponents if exponents is NotImplemented else torch.pow(float(base), exponents)


def _scalar(value: Any, dtype: torch.dtype) -> Tensor:
    return value.to(dtype) if isinstance(value, Tensor) else torch.scalar_tensor(number(value), dtype=dtype)


SPACED_VALUES = Lowering(
    "spaced-values",
    """`linspace` and `logspace` with a dynamic count, from one Range.

    PyTorch fixes the count to the example's. It still does for an integer `dtype`, where it rounds in float64.
    """,
    calls={torch.linspace: when_exporting(linspace), torch.logspace: when_exporting(logspace)},
)
