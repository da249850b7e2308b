"""The `verify` section."""

from pydantic import Field

from .base import Precision, Section


class Tolerance(Section):
    """The level at which a check fails. The level at which it warns moves in proportion."""

    error: float | None = Field(None, gt=0)
    """The largest relative L2 error of one sample."""
    cosine: float | None = Field(None, ge=-1, le=1)
    """The smallest mean-centred cosine of one sample."""
    top1: float | None = Field(None, ge=0, le=1)
    """The smallest share of rows whose largest value stays in place."""
    agreement: float | None = Field(None, ge=0, le=1)
    """The smallest share of equal values in an integer output, or of matched items in a set such as detections."""


class PrecisionTolerance(Tolerance):
    """The tolerances of one precision."""

    outputs: dict[str, Tolerance] = Field(default_factory=dict)
    """Exceptions, by output name."""


class VerifySettings(Section):
    """How much is checked."""

    probes: int = Field(4, ge=0, le=1000)
    """How many seeded sizes are checked besides min, opt and max."""
    seed: int = Field(0, ge=0)
    """The seed of the probes' sizes and values."""
    reference_megabytes: float = Field(1024, gt=0)
    """The budget for stored reference tensors. Sizes past it are checked by shape alone."""
    reference_seconds: float = Field(120, gt=0)
    """The budget for PyTorch's work, in seconds of a nominal processor. Sizes past it are checked by shape alone."""
    tolerance: dict[Precision, PrecisionTolerance] = Field(default_factory=dict)
    """Where the `precision` and `engine` checks fail, for each precision."""
    timeout: float = Field(120, gt=0)
    """Seconds that one call of an engine may take in a check, and a tenth of what its loading may. Then it hangs."""
