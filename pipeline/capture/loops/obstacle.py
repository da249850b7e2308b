"""Why a loop cannot be a Loop."""

from __future__ import annotations

from ...errors import SourceLine


class LoopObstacle(Exception):
    def __init__(self, reason: str, help: str, where: SourceLine | None = None) -> None:
        super().__init__(reason)
        self.reason, self.help, self.where = reason, help, where
