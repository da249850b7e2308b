"""Finds the first line of the model whose result a graph does not reproduce."""

from __future__ import annotations

import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from torch.overrides import TorchFunctionMode

from ...checks.compare import compare_arrays, kind_of, peak_of
from ...errors import SourceLine
from ...graph.arrays import Array, Feed
from ...graph.cpu_runner import GraphRunError, GraphRunner
from ..evidence.candidate import Failure
from ..evidence.probing import ModelRaised
from ..model.outputs import tensors_of
from ..model.wrapped import WrappedModel, to_array
from ..to_onnx.interface import last_line, source_of, write

Values = dict[tuple[SourceLine | None, tuple[int, ...]], list[Array]]
"""A graph's values by line and shape. Under no line are all those of that shape."""
_LEAST_SCALE = 1e-2
"""Nothing arbitrates between these values, so each is judged whole, and what is left of a cancellation is let pass."""


def first_difference(model: ir.Model, wrapped: WrappedModel, failure: Failure) -> SourceLine | None:
    feed, sources = failure.probe.inputs, {node: source_of(node) for node in model.graph.all_nodes()}
    named = [node for node, source in sources.items() if source and node.name and node.name in failure.run_error]
    if named:
        return sources[max(named, key=lambda node: len(node.name or ""))]
    peaks = [peak_of(array) for array in failure.probe.outputs.values() if kind_of(array) == "f"]
    least = min([_LEAST_SCALE, *filter(None, peaks)])
    try:
        watcher = _Watcher(wrapped, _every_value(model, feed), {_key(s) for s in sources.values() if s}, least)
        with watcher:
            wrapped.run(feed)
    except (GraphRunError, ModelRaised):
        return last_line(model)
    return watcher.finish() or last_line(model)


def _key(source: SourceLine) -> SourceLine:
    return replace(source, text="", caller=None)


def _every_value(model: ir.Model, feed: Feed) -> Values:
    exposed = model.clone()
    graph = exposed.graph
    inner = [value for node in graph for value in node.outputs if isinstance(value.type, ir.TensorType)]
    graph.outputs.extend(value for value in inner if value.name and not value.is_graph_output())
    with tempfile.TemporaryDirectory() as scratch:
        write(exposed, Path(scratch) / "exposed.onnx")
        values = GraphRunner(Path(scratch) / "exposed.onnx").run(feed)
    lines = {value.name: source_of(node) for node in graph for value in node.outputs}
    found: Values = defaultdict(list)
    for name, array in (*values.items(), *feed.items()):
        found[None, array.shape].append(array)
        if line := lines.get(name):
            found[_key(line), array.shape].append(array)
    return found


class _Watcher(TorchFunctionMode):
    """Looks for each line's last result among the graph's values, as PyTorch runs."""

    def __init__(self, wrapped: WrappedModel, values: Values, lines: set[SourceLine], least_scale: float) -> None:
        super().__init__()
        self._least_scale = least_scale
        self._sources, self._values, self._traced_lines = wrapped.sources, values, lines
        self._line: SourceLine | None = None
        self._reproduced = True
        self._found: SourceLine | None = None
        self._untraced: SourceLine | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        written = args[0] if func is torch.Tensor.__setitem__ else result
        tensors = [tensor for tensor in tensors_of(written).values() if not tensor.is_complex()][:1]
        if tensors and not self._found and (line := self._sources.here()):
            if line != self._line:
                self._close_line()
            array = to_array(tensors[0])
            self._line = line
            # A line that only passes a tensor on has no value of its own in the graph.
            candidates = self._values.get((_key(line), array.shape)) or self._values.get((None, array.shape), [])
            scale = max(self._least_scale, peak_of(array)) if kind_of(array) == "f" else 0.0
            self._reproduced = any(not compare_arrays(value, array, scale).problem for value in candidates)
        return result

    def finish(self) -> SourceLine | None:
        self._close_line()
        return self._found or self._untraced

    def _close_line(self) -> None:
        if self._line and not self._reproduced and not self._found:
            # A line with no nodes is either dead code or a side that tracing never took.
            if _key(self._line) in self._traced_lines:
                self._found = self._untraced or self._line
            else:
                self._untraced = self._untraced or self._line
        elif self._line and _key(self._line) in self._traced_lines and not self._found:
            self._untraced = None
