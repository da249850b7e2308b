"""The levels at which an output earns a warning, and at which it fails."""

from __future__ import annotations

from typing import NamedTuple

from ..config import Precision
from ..config.verify_section import VerifySettings

METRIC_NAMES = {
    "error": "relative error",
    "cosine": "centred cosine",
    "top1": "top-1 agreement",
    "agreement": "agreement",
}


class Levels(NamedTuple):
    warn: float
    """For the mean over samples."""
    fail: float
    """For the worst sample."""


_EIGHT_BITS = {"error": Levels(0.2, 0.5), "cosine": Levels(0.99, 0.95), "agreement": Levels(0.85, 0.6)}
CLASS_COSINE = 0.998
"""Where int8 class scores earn a warning. The winner leads by little: at 0.996, one in seven may already change."""
_TOP_CLASS = Levels(0.9, 0.7)
"""For a detector's class scores in 8 bits. Their cosine follows where the objects are, more than which they are."""
_DEFAULTS: dict[Precision, dict[str, Levels]] = {
    "fp32": {"error": Levels(0.001, 0.005), "agreement": Levels(0.999, 0.99)},
    "fp16": {"error": Levels(0.01, 0.05), "agreement": Levels(0.95, 0.8)},
    "bf16": {"error": Levels(0.05, 0.1), "agreement": Levels(0.9, 0.7)},
    "int8": _EIGHT_BITS,
    "fp8": _EIGHT_BITS,
}


def shortfall(metric: str, value: float) -> float:
    """How far a figure is from perfect."""
    return value if metric == "error" else 1 - value


def levels(
    precision: Precision, settings: VerifySettings, output: str, class_scores: bool = False, has_classes: bool = False
) -> dict[str, Levels]:
    found = dict(_DEFAULTS[precision])
    if class_scores:
        found["cosine"] = found["cosine"]._replace(warn=CLASS_COSINE)
    if has_classes and precision in ("int8", "fp8"):
        found["top1"] = _TOP_CLASS
    stated = settings.tolerance.get(precision)
    for tolerance in (stated, stated and stated.outputs.get(output)):
        for metric in METRIC_NAMES:
            if (fail := getattr(tolerance, metric, None)) is not None:
                default = _DEFAULTS[precision].get(metric)
                ratio = shortfall(metric, default.warn) / shortfall(metric, default.fail) if default else 1.0
                found[metric] = Levels(shortfall(metric, shortfall(metric, fail) * ratio), fail)
    return found
