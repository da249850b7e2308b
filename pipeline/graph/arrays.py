"""The types of a tensor's values, and of one set of inputs or outputs by name."""

from __future__ import annotations

from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy the name bfloat16)
from numpy.typing import NDArray

Array = NDArray[Any]
Feed = dict[str, Array]
