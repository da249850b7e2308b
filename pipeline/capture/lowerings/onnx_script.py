"""What translations are written with, beyond ONNX Script's own operators: sizes, loops and the portable emitter."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxscript.evaluator

from ...graph.spatial.emitter import Emitter
from .. import torch_compat

Value = Any
"""An ONNX value while it is being translated. It has Python's arithmetic and comparison operators."""
Size = int | Value

op: Any = onnxscript.opset18
UNROLLED_STEPS = 6
"""Up to here the steps are written out, which lets TensorRT fuse them."""

_NAMES = itertools.count()


def emitter() -> Emitter:
    """It writes into the graph that is being translated."""

    def emit(operator: str, inputs: list[Any], attributes: dict[str, Any]) -> Value:
        values = [op.Constant(value=ir.tensor(x)) if isinstance(x, np.ndarray) else x for x in inputs]
        result = getattr(op, operator)(*values, **attributes)
        return result if isinstance(result, ir.Value) else result[0]

    return Emitter(emit)


def target_opset() -> Any:
    """`op`, in the version that the graph will declare."""
    return getattr(onnxscript, f"opset{_recorder().opset.version}")


def size(x: Value, axis: int) -> Size:
    """The length of an axis of an operator's input: a number if it is static, else a scalar."""
    length = x.shape[axis]
    return length if isinstance(length, int) else op.Gather(op.Shape(x), axis)


def arange(count: Size) -> Value:
    return op.Range(op.Constant(value_int=0), count, op.Constant(value_int=1))


def repeat(count: Size, step: Callable[..., Sequence[Value]], *state: Value) -> Sequence[Value]:
    """Run `state = step(index, *state)`, where the index has shape [1]. The state keeps its shapes."""
    if isinstance(count, int) and count <= UNROLLED_STEPS:
        for index in range(count):
            state = tuple(step(op.Constant(value_ints=[index]), *state))
        return state
    inputs = [new_value(ir.DataType.INT64, ()), new_value(ir.DataType.BOOL, ()), *(new_value() for _ in state)]
    with recording() as nodes:
        results = step(op.Unsqueeze(inputs[0], [0]), *inputs[2:])
        # TensorRT's parser does not define the condition input of a counted loop.
        outputs = [op.Constant(value=ir.tensor(True)), *map(op.Identity, results)]
    trips = op.Constant(value_int=count) if isinstance(count, int) else count
    attributes = [ir.AttrGraph("body", graph_of(inputs, outputs, nodes))]
    loop = ir.Node("", "Loop", [trips, None, *state], attributes, outputs=[new_value() for _ in state])
    _recorder().nodes.append(loop)
    return loop.outputs


def _recorder() -> Any:
    return onnxscript.evaluator.default()


def new_value(dtype: ir.DataType | None = None, shape: Sequence[int] | None = None) -> Value:
    return torch_compat.onnx_value(
        op,
        name=f"custom_{next(_NAMES)}",
        type=None if dtype is None else ir.TensorType(dtype),
        shape=None if shape is None else ir.Shape(shape),
    )


@contextmanager
def recording() -> Iterator[list[ir.Node]]:
    recorder = torch_compat.node_recorder(op, {})
    with onnxscript.evaluator.default_as(recorder):
        yield recorder.nodes


def graph_of(inputs: Sequence[Value], outputs: Sequence[Value], nodes: Sequence[ir.Node]) -> ir.Graph:
    for node in nodes:
        node.name = f"custom_{next(_NAMES)}"
        for output in node.outputs:
            output.name = f"custom_{next(_NAMES)}"
    return ir.Graph(inputs, outputs, nodes=nodes, name=f"custom_{next(_NAMES)}", opset_imports={"": op.version})
