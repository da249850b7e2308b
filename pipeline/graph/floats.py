"""The floating-point types that a graph computes in."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from .ir import DType, Value

FP32: DType = np.dtype(np.float32)
FP16: DType = np.dtype(np.float16)


def is_fp32(value: Value) -> bool:
    return value.facts.dtype == FP32


def is_half(value: Value) -> bool:
    dtype = value.facts.dtype
    return dtype is not None and dtype.type.__name__ in ("float16", "bfloat16")


def is_floating(value: Value) -> bool:
    return is_fp32(value) or is_half(value)


def in_fp32(values: Iterable[Value]) -> list[Value]:
    return [value for value in values if is_fp32(value)]
