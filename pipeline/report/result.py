"""What one command did to one model. The terminal, JSON, JUnit and HTML are all drawn from it."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ..checks.check import Check
from ..errors import Diagnostic, Pth2trtError
from ..store.manifest import precisions_among

Command = Literal["export", "fix", "build", "verify", "run"]


@dataclass(frozen=True)
class Step:
    stage: str
    """`export`, `fix`, `precision.<precision>` or `build.<precision>`."""
    action: Literal["made", "up to date", "checked", "failed"]
    seconds: float = 0.0


@dataclass(frozen=True)
class Result:
    """The outcome of a command."""

    name: str
    command: Command
    folder: Path | None = None
    """Where the files are: the output folder, or after a failure the one that holds what failed."""
    checks: tuple[Check, ...] = ()
    warnings: tuple[Diagnostic, ...] = ()
    steps: tuple[Step, ...] = ()
    manifest: dict[str, Any] = field(default_factory=dict, repr=False)
    """As in `<name>.manifest.json`."""
    error: Pth2trtError | None = None
    source_folder: Path | None = None
    """The base of the file names in diagnostics."""
    quick: bool = False
    """It rests on a run with `--quick`."""

    @property
    def exit_code(self) -> int:
        return self.error.exit_code if self.error else 0

    @property
    def errors(self) -> tuple[Diagnostic, ...]:
        return self.error.diagnostics if self.error else ()

    @property
    def engines(self) -> dict[str, Path]:
        """The engine of each precision that this command built or checked."""
        if self.error or not self.folder:
            return {}
        wanted = precisions_among((step.stage for step in self.steps), "build")
        built = self.manifest.get("engines", {})
        return {precision: self.folder / e["file"] for precision, e in built.items() if precision in wanted}
