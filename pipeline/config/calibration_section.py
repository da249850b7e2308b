"""The `calibration` section."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, model_validator

from .base import CodeName, Precision, Section


class TargetSettings(Section):
    """The accuracy to reach, as a mean over held-out samples, on every output. All that are stated must hold."""

    error: float | None = Field(None, gt=0)
    """The largest relative L2 error against fp32."""
    cosine: float | None = Field(None, gt=0, le=1)
    """The smallest mean-centred cosine with fp32."""
    top1: float | None = Field(None, gt=0, le=1)
    """The smallest share of rows whose largest value is where fp32 has it."""
    metric: CodeName | None = None
    """Your own `metric(outputs, reference) -> float`, higher being better. Both map output names to arrays."""
    at_least: float | None = Field(None, allow_inf_nan=False)
    """The value that `metric` must reach."""

    @model_validator(mode="after")
    def _states_something(self) -> TargetSettings:
        if (self.metric is None) != (self.at_least is None):
            raise ValueError("needs `metric` and `at_least` together")
        if not (self.error or self.cosine or self.top1 or self.metric):
            raise ValueError("needs one of `error`, `cosine`, `top1` or `metric`")
        return self


class CalibrationSettings(Section):
    """How low precision is measured and placed."""

    samples: int = Field(256, ge=1)
    """The most samples to take from `data`. Every fourth is held out to judge the result."""
    method: Literal["mse", "max", "percentile", "entropy"] = "mse"
    """How the int8 range of an activation is chosen. fp8 always takes twice the maximum."""
    percentile: float = Field(99.99, gt=50, le=100)
    """The share of values, in percent, that the `percentile` method leaves unclipped."""
    weights_only: bool = False
    """Store weights in int8 or fp8 and compute in fp16. Needs no `data`."""
    mask: str = "auto"
    """The input whose zeros mark padding (`~NAME` when its ones do), `auto` to go by name, or `none`."""
    target: TargetSettings | None = None
    """The accuracy to reach. By default, the level at which `verify` would warn."""
    search: bool = True
    """Whether layers are moved up in precision until the target is met."""
    keep: dict[str, Precision] = Field(default_factory=dict)
    """The precision of the modules or nodes that match each pattern. The last match wins."""
