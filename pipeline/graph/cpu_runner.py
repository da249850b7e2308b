"""Runs an ONNX graph on the CPU. Every ONNX Runtime session is made here.

Importing this module does not load ONNX Runtime, which crashes on some machines: see `cpu_trial`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import helper, parser

from .arrays import Array, Feed

_CUDA = ("CUDAExecutionProvider", {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"})


class GraphRunError(Exception):
    """ONNX Runtime could not load or run the graph. The text often names the node."""


class GraphRunner:
    """The graph as it is written: ONNX Runtime's own rewrites are off, since some change the result.

    `weights` are inputs of the model that are the same on every run, as `files.without_weights` returns them.
    The session holds no copy of them. `threads` of 0 is one for each core.
    `on_gpu` takes CUDA where ONNX Runtime has it, for work whose result is then checked on the CPU.
    """

    def __init__(
        self,
        model: Path | bytes,
        weights: Mapping[str, Array] | None = None,
        threads: int = 0,
        profile_prefix: Path | None = None,
        on_gpu: bool = False,
    ) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        if profile_prefix:
            options.enable_profiling, options.profile_file_prefix = True, str(profile_prefix)
        options.log_severity_level = 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.disable_prepacking", "1")  # it would copy every weight
        if weights is None:
            options.enable_cpu_mem_arena = False
        else:
            # In the order written, a tensor is freed once it has been read, and a weight is cast only when it is due.
            options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
            options.enable_mem_pattern = False
        self._weights = {name: _ort_value(array) for name, array in (weights or {}).items()}
        source = model if isinstance(model, bytes) else str(model)
        has_cuda = on_gpu and _CUDA[0] in onnxruntime.get_available_providers()
        providers = [_CUDA, "CPUExecutionProvider"] if has_cuda else ["CPUExecutionProvider"]
        try:
            self.session = onnxruntime.InferenceSession(source, options, providers=providers)
        except Exception as error:
            raise GraphRunError(str(error)) from error

    def run(self, feed: Mapping[str, Array], names: Sequence[str] | None = None) -> Feed:
        """The outputs of these names, or all of them."""
        if names is None:
            names = [output.name for output in self.session.get_outputs()]
        given = {**feed, **self._weights}
        try:
            values = self.session.run(list(names), {i.name: given[i.name] for i in self.session.get_inputs()})
        except Exception as error:
            raise GraphRunError(str(error)) from error
        return dict(zip(names, map(np.asarray, values), strict=True))


def run_smallest() -> None:
    """Takes ONNX Runtime through its import, a session and a run."""
    text = '<ir_version: 10, opset_import: ["": 18]> trial (float[1,1] x) => (float[1,1] y) { y = MatMul(x, x) }'
    GraphRunner(parser.parse_model(text).SerializeToString()).run({"x": np.ones((1, 1), np.float32)})


def _ort_value(array: Array) -> Any:
    """Shares the array's memory, and keeps it alive."""
    import onnxruntime

    array = np.ascontiguousarray(array)
    if array.dtype.isbuiltin == 1:
        return onnxruntime.OrtValue.ortvalue_from_numpy(array)
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(f"u{array.itemsize}"), element)
