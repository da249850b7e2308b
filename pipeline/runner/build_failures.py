"""Finds the line behind a crash of the builder, or an error that names no node, with trial builds in workers."""

from __future__ import annotations

import re
import time
from contextlib import closing
from pathlib import Path

from ..config import Config
from ..errors import ConversionError, Diagnostic, Pth2trtError
from .stage import BUILDER
from .worker import Supervision, Worker, WorkerStoppedError

_SECONDS = 120.0


def is_worth_locating(error: ConversionError) -> bool:
    """Not where a line is known, nor after a time-out or a kill, which the search would only repeat."""
    return not isinstance(error, WorkerStoppedError) and not any(diagnostic.where for diagnostic in error.diagnostics)


def locate(failure: Diagnostic, graph: Path, config: Config) -> Diagnostic:
    """Runs in a worker, since it reads the graph."""
    from ..engine.bisect import at_first_failing_node

    with closing(_TrialBuilds(failure, graph, config)) as trials:
        return at_first_failing_node(failure, graph, trials.fails_alike)


def _without_numbers(failure: Diagnostic) -> str:
    """Sizes and the numbers in generated names change with the graph."""
    return re.sub(r"0x[0-9a-f]+|\d+", "", failure.message)


class _TrialBuilds:
    """Builds in a worker, and starts another when that one crashes."""

    def __init__(self, failure: Diagnostic, graph: Path, config: Config) -> None:
        self._failure, self._arguments = _without_numbers(failure), (graph, config.profile, config.build, config.folder)
        self._deadline = time.monotonic() + min(_SECONDS, config.build.timeout / 2)
        self._worker: Worker | None = None

    def fails_alike(self, model: bytes) -> bool:
        """Another error does not count: cutting a graph can make one, as between a Quantize and its Dequantize."""
        from ..build import try_build

        self._worker = self._worker or Worker(BUILDER, Path.cwd(), Supervision())
        try:
            errors = self._worker.call(try_build, model, *self._arguments, seconds=self._deadline - time.monotonic())
        except Pth2trtError as error:
            if time.monotonic() >= self._deadline:
                raise TimeoutError from error
            errors = list(error.diagnostics)
            self.close()
        return self._failure in map(_without_numbers, errors)

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None
