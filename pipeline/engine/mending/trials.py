"""What the search asks of TensorRT. The runner answers from a process that may hang or crash."""

from __future__ import annotations

from pathlib import Path
from typing import Protocol

from ...checks.check import Check
from ...config import Config
from ...graph.arrays import Feed
from ..judging import Call


class Trials(Protocol):
    """An engine lies beside its graph. Each method raises TimeoutError once the search is out of time."""

    def build(self, graph: Path, config: Config) -> bool:
        """Whether TensorRT builds it."""

    def run(self, engine: Path, config: Config, feed: Feed, call: Call) -> Feed:
        """Raises ConversionError where the engine hangs, crashes or does not run."""

    def build_and_check(self, graph: Path) -> Check | None:
        """The `engine` check of a whole mended graph, or None if it does not build for every declared size."""
