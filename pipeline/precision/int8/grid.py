"""The numbers of the 8-bit types."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from ...config import Precision
from ...graph.arrays import Array

_SMALLEST_SCALE, _LARGEST_SCALE = 2.0**-24, 2.0**15


@dataclass(frozen=True)
class Grid:
    dtype: np.dtype[Any]
    largest: float

    @classmethod
    def of(cls, precision: Precision) -> Grid:
        return cls(np.dtype(np.int8), 127) if precision == "int8" else cls(np.dtype(ml_dtypes.float8_e4m3fn), 448)

    @property
    def is_uniform(self) -> bool:
        return bool(self.dtype == np.int8)

    def scale_for(self, limit: Array | float) -> Array:
        """Rounded up to an fp16 number, so that the graph can hold it exactly and the limit is not clipped."""
        exact = np.clip(np.asarray(limit, np.float64) / self.largest, _SMALLEST_SCALE, _LARGEST_SCALE)
        scale = exact.astype(np.float16)
        return np.where(scale < exact, np.nextafter(scale, np.float16(np.inf)), scale).astype(np.float32)

    def rounded(self, values: Array) -> Array:
        """Values that are already divided by their scale, as 8-bit numbers."""
        values = np.clip(values, -self.largest, self.largest)
        return np.asarray(np.rint(values) if self.is_uniform else values).astype(self.dtype)
