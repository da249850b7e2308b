"""The `export` section."""

from typing import Literal

from pydantic import Field, PositiveInt

from .base import Section


class ExportSettings(Section):
    """How the model is captured."""

    opset: int = Field(20, ge=18, le=25)
    """The ONNX opset. TensorRT 10.3 takes up to 20."""
    exporter: Literal["auto", "dynamo", "torchscript"] = "auto"
    """`auto` tries torch.export first, and the TorchScript tracer only where that hides no branch."""
    max_variants: int = Field(8, ge=1, le=64)
    """How many sides of Python branches may be exported and joined into one graph."""
    lowerings: tuple[str, ...] = ()
    """Lowerings of your own, each `FILE.py:NAME` or `package.module:NAME`."""
    pad_outputs: PositiveInt | dict[str, PositiveInt] | None = None
    """Rows to pad outputs of a data-dependent size to, for all or by name. Each gains an output `<name>_count`."""
    noise: Literal["input", "zero"] | None = None
    """For a model that draws random numbers: `input` makes each draw an engine input, and `zero` takes its mean."""
    timeout: float = Field(3600, gt=0)
    """Seconds that the export may take."""
