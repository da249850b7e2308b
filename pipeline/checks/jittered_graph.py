"""Runs a graph with noise wherever another runtime could round another way."""

from __future__ import annotations

import contextlib
import itertools
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from ..graph.arrays import Feed
from ..graph.cpu_runner import GraphRunError, GraphRunner
from ..graph.onnx_files import copy_graph
from ..graph.operators import HEAVY, LAYERS, NORMS, SUMS, operator_names

SENTINEL = 1e8
"""Larger values are masks, which every runtime leaves as they are."""
_AMPLITUDE = "pth2trt.jitter"
_EPSILON: dict[int, float] = {TensorProto.FLOAT16: 2.0**-10, TensorProto.FLOAT: 2.0**-23, TensorProto.DOUBLE: 2.0**-52}
_TWO_OPERANDS = LAYERS | operator_names("GridSample RoiAlign NonMaxSuppression Einsum DeformConv Attention")
_APPROXIMATED = operator_names("Sigmoid Elu Selu Celu Softplus Gelu Mish Swish Erf")
"""These are right to the last place of 1, and not of a result that is near zero."""
_ROUNDING = (
    (HEAVY | NORMS | SUMS | _TWO_OPERANDS | _APPROXIMATED)
    | operator_names("Softmax LogSoftmax AveragePool GlobalAveragePool LpPool GlobalLpPool LRN Resize DFT STFT Det")
    | operator_names("Exp Log Pow Sqrt Reciprocal Tanh Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh")
    | operator_names("HardSigmoid HardSwish Softsign TopK Col2Im AffineGrid")
)
"""IEEE 754 fixes the result of plain arithmetic, and copies and comparisons have only one."""


class JitteredGraph:
    """It is loaded on first use, since most checks never need it."""

    def __init__(self, graph: Path) -> None:
        self._graph = graph
        self._runner: GraphRunner | None = None

    def __call__(self, feed: Feed, amplitude: float, seed: int) -> Feed | None:
        """The graph's own generators are seeded, and move on with each run."""
        with contextlib.suppress(GraphRunError):
            self._runner = self._runner or self._load()
            return self._runner.run({**feed, _AMPLITUDE: np.array(amplitude, np.float32)})
        return None

    def _load(self) -> GraphRunner:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            path = Path(scratch) / self._graph.name
            copy_graph(self._graph, path)
            model = onnx.shape_inference.infer_shapes(onnx.load(path, load_external_data=False))
            _Jitter().add_to(model.graph, {})
            model.graph.input.append(helper.make_tensor_value_info(_AMPLITUDE, TensorProto.FLOAT, []))
            path.write_bytes(model.SerializeToString())
            return GraphRunner(path)


class _Jitter:
    def __init__(self) -> None:
        self._serials = itertools.count()

    def add_to(self, graph: onnx.GraphProto, outer_types: dict[str, int]) -> None:
        described = (*graph.input, *graph.value_info, *graph.output)
        types = outer_types | {value.name: value.type.tensor_type.elem_type for value in described}
        types |= {weight.name: weight.data_type for weight in graph.initializer}
        # ONNX Runtime would plan its buffers by the inferred shapes, which need not be right.
        graph.ClearField("value_info")
        nodes: list[onnx.NodeProto] = []
        for node in graph.node:
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    self.add_to(attribute.g, types)
            if node.op_type not in _ROUNDING:
                nodes.append(node)
                continue
            for index, name in enumerate(node.input[: 2 if node.op_type in _TWO_OPERANDS else 1]):
                if types.get(name) in _EPSILON:
                    # The order of equal values in a top k is not promised, be they zeros.
                    least = 1e-30 if node.op_type == "TopK" else 0.0
                    node.input[index] = self._noisy(nodes, name, types[name], node.op_type, least)
            nodes.append(node)
            if types.get(result := node.output[0]) in _EPSILON:
                node.output[0] = self._name()
                least = 1.0 if node.op_type in _APPROXIMATED else 0.0
                noisy = self._noisy(nodes, node.output[0], types[result], node.op_type, least)
                nodes.append(helper.make_node("Identity", [noisy], [result]))
        replaced = onnx.GraphProto(node=nodes)
        graph.ClearField("node")
        graph.node.extend(replaced.node)

    def _name(self) -> str:
        return f"{_AMPLITUDE}.{next(self._serials)}"

    def _noisy(self, nodes: list[onnx.NodeProto], value: str, element: int, operator: str, least: float) -> str:
        """`value + amplitude * epsilon * uniform(-1, 1) * max(|value|, least)`."""

        def emit(kind: str, *inputs: str, **attributes: Any) -> str:
            nodes.append(helper.make_node(kind, inputs, [self._name()], **attributes))
            return str(nodes[-1].output[0])

        def constant(number: float) -> str:
            return emit("Constant", value=helper.make_tensor("", TensorProto.FLOAT, [], [number]))

        single, epsilon = emit("Cast", value, to=TensorProto.FLOAT), _EPSILON[element]
        size = emit("Abs", single)
        inexact = emit("Less", size, constant(SENTINEL))
        if operator in ("ReduceSum", "CumSum"):
            # Counts come out the same in any order.
            inexact = emit("And", inexact, emit("Less", emit("Floor", size), size))
        size = emit("Where", inexact, emit("Max", size, constant(least)), constant(0))
        uniform = emit("RandomUniformLike", single, low=-epsilon, high=epsilon, seed=float(next(self._serials)))
        return emit("Add", value, emit("Cast", emit("Mul", emit("Mul", uniform, _AMPLITUDE), size), to=element))
