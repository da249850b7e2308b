"""The floating-point types that a graph computes in."""

from __future__ import annotations

from collections.abc import Iterable

import ml_dtypes
import numpy as np

from .ir import DType, Value

FP32: DType = np.dtype(np.float32)
FP16: DType = np.dtype(np.float16)
BF16: DType = np.dtype(ml_dtypes.bfloat16)


def is_fp32(value: Value) -> bool:
    return value.facts.dtype == FP32


def is_half(value: Value) -> bool:
    return value.facts.dtype in (FP16, BF16)


def is_floating(value: Value) -> bool:
    return is_fp32(value) or is_half(value)


def in_fp32(values: Iterable[Value]) -> list[Value]:
    return [value for value in values if is_fp32(value)]
