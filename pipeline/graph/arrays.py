"""The types of a tensor's values, and of one set of inputs or outputs by name."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Feed = dict[str, Array]
BF16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
"""The import also teaches NumPy its name."""


def save_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """As `.npz`. np.savez would take an array named `file` for its own parameter."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                np.save(stream, array)
