"""A config in the making."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...config import Config
from ...graph.arrays import Feed
from ..libraries import Hints

Entry = dict[str, Any]
USUAL_RANGES = {
    "batch": {"min": 1, "opt": 1, "max": 8},
    "length": {"min": 8, "opt": 32, "max": 64},
    "side": {"min": 224, "opt": 224, "max": 448, "step": 32},
}


@dataclass
class Findings:
    folder: Path
    model: Entry
    inputs: dict[str, Entry] = field(default_factory=dict)
    dims: dict[str, Entry] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    kept_outputs: dict[str, str] = field(default_factory=dict)
    """Where only some are meant for inference: the name for each of those."""
    settings: Entry = field(default_factory=dict)
    """Further keys of the config."""
    remarks: dict[str, str] = field(default_factory=dict)
    """Why a key has its value, by the key's name. They become comments."""
    doubts: list[str] = field(default_factory=list)
    """What the user must look at before the config can be relied on."""
    calls: list[Feed] = field(default_factory=list)
    """Real inputs, which become `data`."""
    trained_size: tuple[int, int] | None = None
    """The height and width that the checkpoint states."""
    hints: Hints = field(default_factory=Hints)

    def config(self, **settings: Any) -> Config:
        keys = {"model": self.model, "inputs": self.inputs or {"unknown": {"shape": [1]}}, "dims": self.dims}
        return Config.from_dict(keys | settings, self.folder)

    def note_noise(self) -> None:
        self.settings["export"] = {"noise": "input"}
        self.doubts.append("the model draws random numbers: `noise: input` keeps them, and `zero` takes their mean")
