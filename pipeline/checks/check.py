"""The outcome of one of the five checks, as the manifest and the reports hold it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from ..config import Precision
from ..errors import Diagnostic

CheckName = Literal["export", "fix", "precision", "profile", "engine"]
Status = Literal["passed", "failed", "not_run"]


@dataclass(frozen=True)
class Check:
    """A comparison and its result."""

    name: CheckName
    precision: Precision
    status: Status
    summary: str = ""
    """One line for a person: what was measured, or why the check did not run."""
    figures: dict[str, Any] = field(default_factory=dict)
    """The measurements, as JSON values."""
    errors: tuple[Diagnostic, ...] = ()
    warnings: tuple[Diagnostic, ...] = ()
