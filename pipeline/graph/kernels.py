"""Evaluates a node on arrays: in NumPy for the common operators, else in ONNX Runtime."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from onnx import helper

from .arrays import Array
from .cpu_runner import GraphRunError, GraphRunner
from .ir import Node
from .protos import node_proto

Kernel = Callable[..., Any]
"""Takes the attributes, then the inputs."""


def _reshape(attrs: Mapping[str, Any], x: Array, shape: Array) -> Array:
    return x.reshape([x.shape[i] if n == 0 and not attrs.get("allowzero") else n for i, n in enumerate(shape)])


def _slice(_: object, x: Array, starts: Array, ends: Array, axes: Any = None, steps: Any = None) -> Array:
    index = [slice(None)] * x.ndim
    for position, (start, end) in enumerate(zip(starts, ends, strict=True)):
        axis, step = position if axes is None else axes[position], 1 if steps is None else int(steps[position])
        # Going backwards from before the first element, ONNX still takes that element; Python takes none.
        index[axis] = slice(max(int(start), -x.shape[axis]), int(end), step)
    return x[tuple(index)]


MOVING: dict[str, Kernel] = {
    "Identity": lambda _, x: x,
    "Reshape": _reshape,
    "Slice": _slice,
    "Concat": lambda attrs, *parts: np.concatenate(parts, attrs["axis"]),
    "Gather": lambda attrs, x, indices: np.take(x, indices, attrs.get("axis", 0)),
    "Squeeze": lambda _, x, axes=None: np.squeeze(x, None if axes is None else tuple(axes.flat)),
    "Unsqueeze": lambda _, x, axes: np.expand_dims(x, tuple(axes.flat)),
    "Transpose": lambda attrs, x: np.transpose(x, attrs.get("perm")),
    "Expand": lambda _, x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "Tile": lambda _, x, repeats: np.tile(x, repeats),
}
"""Operators that only move elements, and so work on symbolic ones too."""

_COMPUTING: dict[str, Kernel] = {
    "Add": lambda _, a, b: a + b,
    "Sub": lambda _, a, b: a - b,
    "Mul": lambda _, a, b: a * b,
    "Neg": lambda _, x: -x,
    "Not": lambda _, x: ~x,
    "Sqrt": lambda _, x: np.sqrt(x),
    "Equal": lambda _, a, b: a == b,
    "Where": lambda _, condition, a, b: np.where(condition, a, b),
    "Min": lambda _, *parts: reduce(np.minimum, parts),
    "Max": lambda _, *parts: reduce(np.maximum, parts),
    "ConstantOfShape": lambda attrs, shape: np.full(shape, np.asarray(attrs.get("value", np.float32(0))).flat[0]),
}


def run_node(node: Node, arrays: Sequence[Array | None]) -> list[Array] | None:
    """The outputs, or None where the node fails or nothing here can run it."""
    try:
        with np.errstate(all="ignore"):
            if kernel := MOVING.get(node.op) or _COMPUTING.get(node.op):
                return [np.asarray(kernel(node.attrs, *arrays))]
            x, dtype = arrays[0], node.outputs[0].facts.dtype
            if node.op == "Cast" and x is not None and dtype and x.dtype.kind in "iubf" and dtype.kind in "iubf":
                return [x.astype(dtype, copy=False)]
        return _run_in_onnxruntime(node, arrays)
    except (ValueError, IndexError, TypeError, GraphRunError):
        return None


def _run_in_onnxruntime(node: Node, arrays: Sequence[Array | None]) -> list[Array]:
    proto = node_proto(node)
    feed = {name: array for name, array in zip(proto.input, arrays, strict=True) if array is not None}
    inputs = [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), None) for n, a in feed.items()]
    graph = helper.make_graph([proto], "fold", inputs, [helper.make_empty_tensor_value_info(n) for n in proto.output])
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", node.body.opset)])
    return list(GraphRunner(model.SerializeToString()).run(feed).values())
