"""What each way of capturing a model hands back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ...errors import Diagnostic
from ...graph.arrays import Feed
from ...store.state import StatePair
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
    state: tuple[StatePair, ...] = ()
    first_values: Feed = field(default_factory=dict)
    """Of the state that no one number fills."""
