"""What each way of capturing a model hands back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...errors import Diagnostic
from ...store.source_module import SourceModule
from ..evidence.candidate import Candidate

if TYPE_CHECKING:
    from ..extensions.substitutes import StandIn


@dataclass(frozen=True)
class Captured:
    """A graph that agrees with the model on every probe."""

    candidate: Candidate
    exporter: str
    evidence: dict[str, Any]
    lowerings: tuple[str, ...] = ()
    warnings: tuple[Diagnostic, ...] = ()
    rejected: tuple[Diagnostic, ...] = ()
    """Those of the warnings that tell of sizes at which the model itself raises."""
    stand_ins: tuple[StandIn, ...] = ()
    source: SourceModule | None = None
