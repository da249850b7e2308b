"""State as an output folder keeps it: pairs of an engine's inputs and outputs, and their first values."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

STATE_ENDING = ".state.npz"


@dataclass(frozen=True)
class StatePair:
    """An input of the engine, and the output that feeds it on the next call."""

    input: str
    output: str
    first: int | float | None = 0
    """Fills the first value. With None that is the state file's array named `input`, broadcast to the input's shape."""


def state_file_beside(references: Path) -> Path:
    """Both come from the export, so they are always in one folder. It exists only if some `first` is None."""
    return references.with_name(references.name.removesuffix(".npz").removesuffix(".references") + STATE_ENDING)
