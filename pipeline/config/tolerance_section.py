"""The `verify.tolerance` section."""

from pydantic import Field

from .base import Section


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
