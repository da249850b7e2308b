"""Runs an engine file for a check, in Polygraphy's TrtRunner, with a time limit on each call."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import numpy as np
from polygraphy.exception import PolygraphyException

from .. import progress
from ..config import Config
from ..graph.arrays import Feed
from . import trt
from .plan import failing_as, io_dtypes, open_engine
from .profiles import Shape
from .target import Runtime

CALLS_PER_LOAD = 10
"""Loading may take as long as this many calls: TensorRT-RTX compiles its kernels then."""
_IF_SLOW = "if it is only slow, raise `verify.timeout`"


class GpuRunner:
    """It gives the runner raw bytes, so that bfloat16 is taken too. `label` is where a message says that a call was."""

    def __init__(self, runner: Any, placeholder: int, seconds: float) -> None:
        self._runner, self._placeholder, self._seconds, self._profile = runner, placeholder, seconds, 0
        self._inputs, self._outputs = io_dtypes(runner.engine, "INPUT"), io_dtypes(runner.engine, "OUTPUT")

    def run(self, feed: Feed, profile: int, label: str) -> Feed:
        raw = self._infer(feed, profile, label, to_host=True)
        # Copied, since the runner reuses its buffers.
        return {
            name: raw[name].array.view(t).reshape(tuple(raw[name].shape)).copy() for name, t in self._outputs.items()
        }

    def shapes(self, feed: Feed, profile: int, label: str) -> dict[str, Shape]:
        return {name: tuple(raw.shape) for name, raw in self._infer(feed, profile, label, to_host=False).items()}

    def _infer(self, feed: Feed, profile: int, label: str, to_host: bool) -> Any:
        inputs = {name: self._raw(np.asarray(feed[name], dtype, order="C")) for name, dtype in self._inputs.items()}
        subject = f"at {label}, the engine"
        with failing_as(f"{subject} does not run"), progress.limited(progress.Limit(self._seconds, subject, _IF_SLOW)):
            if profile != self._profile:
                self._runner.set_profile(profile)
                self._profile = profile
            return self._runner.infer(inputs, False, copy_outputs_to_host=to_host, return_raw_buffers=True)

    def _raw(self, array: Any) -> Any:
        from polygraphy.common import FormattedArray
        from polygraphy.cuda import DeviceView

        # TensorRT wants an address even for an empty tensor, and the runner would give it none.
        data = array.reshape(-1).view(np.uint8) if array.size else DeviceView(self._placeholder, (0,), np.uint8)
        return FormattedArray(data, array.shape)


@contextmanager
def _without_pytorch() -> Iterator[None]:
    """Polygraphy would spend seconds on importing it, only to learn that an array is no tensor."""
    modules = cast("dict[str, Any]", sys.modules)
    modules.setdefault("torch", None)
    try:
        yield
    finally:
        if modules["torch"] is None:
            del modules["torch"]


@contextmanager
def on_gpu(engine: Path, needs: Runtime, config: Config, tuned: bool = False) -> Iterator[GpuRunner]:
    """With `tuned`, a call waits for TensorRT-RTX to compile kernels for its size, and may take as long as loading."""
    call_seconds, load_seconds = config.verify.timeout, config.verify.timeout * CALLS_PER_LOAD
    with progress.limited(progress.Limit(load_seconds, "loading the engine", _IF_SLOW)):
        _, context = open_engine(engine, needs, config.build, config.folder, tuned)
    trt.bind_polygraphy(trt.load_backend(needs.backend))
    from polygraphy.backend.trt import TrtRunner
    from polygraphy.cuda import DeviceArray

    with _without_pytorch(), trt.listening():
        with failing_as("the engine cannot be prepared to run"):
            placeholder, runner = DeviceArray.raw((1,)), TrtRunner(context)
            runner.activate()
        try:
            yield GpuRunner(runner, placeholder.ptr, load_seconds if tuned else call_seconds)
        finally:
            buffers = [placeholder, *runner.output_allocator.buffers.values()]
            with suppress(PolygraphyException):  # After a fault in a kernel, every call of CUDA fails.
                runner.deactivate()
                for buffer in buffers:
                    buffer.free()
