"""The `build` section."""

from typing import Literal

from .base import Section


class BuildSettings(Section):
    """How TensorRT builds the engine."""

    backend: Literal["auto", "tensorrt", "tensorrt-rtx"] = "auto"
    """`auto` takes classic TensorRT when it is installed and there is a GPU, else TensorRT-RTX."""
    io_dtype: Literal["model", "float16"] = "model"
    """The type of the floating-point inputs and outputs of low-precision engines."""
