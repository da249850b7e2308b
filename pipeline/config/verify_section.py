"""The `verify` section."""

from pydantic import Field

from .base import Precision, Section
from .tolerance_section import PrecisionTolerance


class VerifySettings(Section):
    """How much is checked."""

    probes: int = Field(4, ge=0, le=1000)
    """How many seeded sizes are checked besides min, opt and max."""
    seed: int = Field(0, ge=0)
    """The seed of the probes' sizes and values."""
    reference_megabytes: float = Field(1024, gt=0)
    """The budget for stored reference tensors. Sizes past it are checked by shape alone."""
    reference_seconds: float = Field(120, gt=0)
    """The budget for PyTorch's time on the probes. Sizes past it are checked by shape alone."""
    tolerance: dict[Precision, PrecisionTolerance] = Field(default_factory=dict)
    """Where the `precision` and `engine` checks fail, for each precision."""
