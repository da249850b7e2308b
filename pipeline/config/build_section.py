"""The `build` section."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, StringConstraints

from .base import Section

# YAML reads 8.9 as a number.
ComputeCapability = Annotated[
    str,
    StringConstraints(pattern=r"^(\d{1,2}\.\d|current)$"),
    BeforeValidator(
        lambda value: str(value) if isinstance(value, float) else value, json_schema_input_type=str | float
    ),
]


class Tuning(Section):
    """Part of a dimension's range, and the size in it to tune for."""

    min: int = Field(ge=0)
    """The smallest size that this profile takes."""
    opt: int = Field(ge=0)
    """The size that its kernels are chosen for."""
    max: int = Field(ge=0)
    """The largest size that it takes."""


class BuildSettings(Section):
    """How TensorRT builds the engine. A setting that the backend lacks or would ignore is refused."""

    backend: Literal["auto", "tensorrt", "tensorrt-rtx"] = "auto"
    """`auto` takes classic TensorRT when it is installed and there is a GPU, else TensorRT-RTX."""
    io_dtype: Literal["model", "float16"] = "model"
    """The type of the floating-point inputs and outputs of low-precision engines."""
    workspace_megabytes: float | None = Field(None, gt=0, le=1 << 30)
    """The most scratch memory that one layer may use. TensorRT's default is all of the GPU's."""
    optimization_level: int | None = Field(None, ge=0, le=5)
    """Higher levels build for longer and try more kernels. TensorRT's default is 3."""
    tf32: bool = False
    """Let fp32 products round their operands to 10 bits of mantissa: faster, and about as exact as fp16."""
    sparsity: bool = False
    """Use sparse kernels for weights that already have the 2:4 pattern."""
    profiles: tuple[dict[str, Tuning], ...] = ()
    """Further optimisation profiles, each narrowing some of `dims`. Profile 0 always covers every declared size."""
    timing_cache: str | None = None
    """A file of kernel timings that builds share, at the same time too. Classic TensorRT only."""
    compute_capabilities: tuple[ComputeCapability, ...] = ()
    """The GPUs to build for, such as `[8.9, 12.0]`, or `[current]`. TensorRT-RTX only."""
    hardware_compatibility: Literal["none", "same_compute_capability", "ampere_plus"] = "none"
    """Which GPUs besides the builder's own can load the engine. Classic TensorRT only."""
    version_compatible: bool = False
    """Let later releases of TensorRT load the engine. Classic TensorRT only."""
    refit: bool = False
    """Let the engine's weights be replaced without a rebuild. Needs a GPU."""
    weight_streaming: bool = False
    """Let the runtime keep weights in host memory, for a model that is larger than the GPU."""
    plugins: tuple[str, ...] = ()
    """Plugin libraries, loaded before the graph is parsed and before the engine is run."""
    dla_core: int | None = Field(None, ge=0)
    """Run on this DLA core of a Jetson, and on the GPU what it cannot. Classic TensorRT 11.4.1 and later."""
    timeout: float = Field(7200, gt=0)
    """Seconds that one build, or one engine's check, may take."""
