"""Arguments that are given, on each call, a part of the result of the call before."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .output_names import OutputPath
from .outputs import part_of


@dataclass
class FedBack:
    paths: dict[str, OutputPath] = field(default_factory=dict)
    """Where in the result each argument's next value lies."""
    values: dict[str, Any] = field(default_factory=dict)
    """Empty before the first call. From here on they are state like any attribute of the model."""

    def take_from(self, result: Any) -> None:
        self.values.update({name: part_of(result, path) for name, path in self.paths.items()})

    def covers(self, path: OutputPath) -> bool:
        return any(path[: len(own)] == own for own in self.paths.values())
