"""An engine's graph in ONNX Runtime, in the place of a `Session`. It rounds as the engine would, and is not fast."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from ..config.profile import Sizes
from ..errors import ConversionError, MachineError
from ..graph.arrays import Array, Feed
from ..graph.cpu_runner import GraphRunError, GraphRunner
from ..graph.cpu_trial import onnxruntime_failure
from ..graph.emulation import runnable_graph
from .profiles import Shape


class CpuSession:
    def __init__(self, graph: Path) -> None:
        if failure := onnxruntime_failure():
            raise MachineError(failure)
        declared = onnx.load(graph, load_external_data=False).graph
        self.inputs, self.outputs = _dtypes(declared.input), _dtypes(declared.output)
        self._held: Feed = {}
        self._results: Feed = {}
        with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            try:
                self._runner = GraphRunner(runnable_graph(graph, Path(scratch), fp32_io=True))
            except GraphRunError as error:
                raise ConversionError(f"ONNX Runtime cannot load {graph}: {error}") from error

    def run(self, sizes: Sizes, feed: Feed, wanted: Collection[str]) -> Feed:
        given = {name: np.asarray(array, self.inputs[name]) for name, array in feed.items() if name in self.inputs}
        try:
            results = self._runner.run({name: _widened(array) for name, array in (self._held | given).items()})
        except GraphRunError as error:
            raise ConversionError(f"ONNX Runtime cannot run the graph: {error}") from error
        self._results = {name: array.astype(self.outputs[name], copy=False) for name, array in results.items()}
        return {name: self._results[name] for name in wanted}

    def feed_back(self, output: str, name: str) -> Shape:
        self._held[name] = self._results[output].astype(self.inputs[name])
        return self._held[name].shape

    def close(self) -> None:
        del self._runner


def _dtypes(values: Iterable[onnx.ValueInfoProto]) -> dict[str, str]:
    return {v.name: onnx.helper.tensor_dtype_to_np_dtype(v.type.tensor_type.elem_type).name for v in values}


def _widened(array: Array) -> Array:
    return array.astype(np.float32) if array.dtype.name in ("float16", "bfloat16") else array
