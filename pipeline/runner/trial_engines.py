"""Builds and runs the engines that mending tries, in a worker that is replaced when one of them fails."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ..build import BuildResult, build_engine, serialized_engine
from ..checks.check import Check
from ..config import Config, Precision
from ..engine import trt
from ..engine.gpu_runner import on_gpu
from ..engine.judging import Call
from ..engine.network import load_plugins, parse
from ..engine.target import Runtime
from ..errors import ConversionError, InputError, MachineError, Pth2trtError
from ..graph.arrays import Feed
from ..verify import check_engine
from .stage import BUILDER, Files
from .worker import StepFailedError, Supervision, Worker

_Value = TypeVar("_Value")


class TrialEngines:
    """`files` are the build's own."""

    def __init__(self, precision: Precision, config: Config, files: Files, runtime: Runtime, seconds: float) -> None:
        self._precision, self._config, self._files, self._runtime = precision, config, files, runtime
        self._deadline = time.monotonic() + seconds
        self._worker: Worker | None = None
        self.built: dict[Path, BuildResult] = {}

    def build(self, graph: Path, config: Config) -> bool:
        try:
            return self._call(_build_part, graph, config, self._runtime.backend)
        except (ConversionError, InputError):
            return False

    def run(self, engine: Path, config: Config, feed: Feed, call: Call) -> Feed:
        return self._call(_run_once, engine, self._runtime, config, feed, call.profile, call.label, call.tuned)

    def build_and_check(self, graph: Path) -> Check | None:
        engine, config, files = graph.with_suffix(".engine"), self._config, self._files
        arguments = self._precision, config.profile, config.build, files.references, config.folder
        try:
            built = self.built[graph] = self._call(build_engine, graph, engine, *arguments)
        except ConversionError:
            return None
        if built.check.status == "failed":
            return None
        try:
            check = self._call(
                check_engine, engine, files.taken, self._precision, files.references, built.runtime, config
            )
        except StepFailedError:
            check = Check("engine", self._precision, "failed")
        if check.status == "not_run":
            raise MachineError(check.summary)
        if check.status == "failed":
            self.close()
        return check

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None

    def _call(self, function: Callable[..., _Value], *arguments: Any) -> _Value:
        self._worker = self._worker or Worker(BUILDER, Path.cwd(), Supervision())
        try:
            return self._worker.call(function, *arguments, seconds=self._deadline - time.monotonic())
        except Pth2trtError as error:
            self.close()  # CUDA does not recover from a fault in a kernel.
            if time.monotonic() >= self._deadline:
                raise TimeoutError from error
            raise


def _build_part(graph: Path, config: Config, name: trt.BackendName) -> bool:
    backend = trt.load_backend(name)
    load_plugins(backend, config.build.plugins, config.folder)
    with trt.listening():
        plan = serialized_engine(parse(backend, graph), config.profile, config.build, config.folder)
    return plan is not None and graph.with_suffix(".engine").write_bytes(plan) > 0


def _run_once(
    engine: Path, runtime: Runtime, config: Config, feed: Feed, profile: int, label: str, tuned: bool
) -> Feed:
    with on_gpu(engine, runtime, config, tuned) as gpu:
        return gpu.run(feed, profile, label)
