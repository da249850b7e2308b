"""Each random operator of ONNX as a function of standard noise, in operators that every opset from 11 on has alike."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from .inputs import NoiseInput

FLOAT, INT64 = ir.DataType.FLOAT, ir.DataType.INT64


@dataclass
class Emitter:
    """Builds the nodes that stand for one random operator."""

    origin: ir.Node
    opset: int
    nodes: list[ir.Node] = field(default_factory=list)

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> ir.Value:
        operands = [each if isinstance(each, ir.Value) else self.constant(each) for each in inputs]
        name, metadata = f"{self.origin.name}~{operator}", dict(self.origin.metadata_props)
        self.nodes.append(ir.node(operator, operands, attributes, name=name, metadata_props=metadata))
        self.nodes[-1].outputs[0].name = f"{name}_output"
        return self.nodes[-1].outputs[0]

    def constant(self, values: Any) -> ir.Value:
        array = np.asarray(values)
        return self("Constant", value=ir.tensor(array.astype(np.float32 if array.dtype.kind == "f" else np.int64)))

    def cast(self, x: ir.Value | None, dtype: int) -> ir.Value:
        return self("Cast", x, to=int(dtype))


def drawn_shape(emit: Emitter) -> ir.Value:
    node = emit.origin
    if not node.inputs:
        return emit.constant(list(node.attributes.get_ints("shape", ())))
    shape = emit("Shape", node.inputs[0])
    if node.op_type != "Multinomial":
        return shape
    return emit("Concat", emit("Gather", shape, [0]), [node.attributes.get_int("sample_size", 1)], axis=0)


def take(emit: Emitter, source: NoiseInput, values: ir.Value, start: ir.Value | None) -> tuple[ir.Value, ir.Value]:
    """The numbers of one draw out of a pool or a loop's input, and how many have been taken after it."""
    shape = drawn_shape(emit)
    count = emit("ReduceProd", emit("Concat", shape, [1], axis=0), keepdims=0)
    places = emit("Range", 0, count, 1)
    if start is not None:
        places, count = emit("Add", places, start), emit("Add", count, start)
    if source.is_pool:
        (length,) = source.spec.shape
        passes = emit("Div", places, length)
        spread = emit("Mul", emit("Mod", places, length), emit("Add", passes, 1))
        places = emit("Mod", emit("Add", spread, passes), length)
    else:
        values = emit("Reshape", values, [-1])
    return emit("Reshape", emit("Gather", values, places), shape, **{"allowzero": 1} if emit.opset >= 14 else {}), count


def results(emit: Emitter, noise: ir.Value | None, own_type: int) -> list[ir.Value]:
    """The operator's outputs on this noise, or their means. `own_type` is the type of its input."""
    node = emit.origin
    number = node.attributes.get_float
    if node.op_type == "Dropout":
        return _dropout(emit, noise, own_type)
    if node.op_type == "Multinomial":
        return [emit.cast(_classes(emit, noise), node.attributes.get_int("dtype", ir.DataType.INT32))]
    dtype = node.attributes.get_int("dtype") or own_type
    if node.op_type == "Bernoulli":
        chance = emit.cast(node.inputs[0], FLOAT)
        if noise is None and ir.DataType(dtype).is_floating_point():
            return [emit.cast(chance, dtype)]
        return [emit.cast(emit("Less", 0.5 if noise is None else noise, chance), dtype)]
    if "Normal" in node.op_type:
        offset, scale, middle = number("mean", 0.0), number("scale", 1.0), 0.0
    else:
        offset, scale, middle = number("low", 0.0), number("high", 1.0) - number("low", 0.0), 0.5
    if noise is None:
        return [emit.cast(emit("Expand", offset + scale * middle, drawn_shape(emit)), dtype)]
    return [emit.cast(emit("Add", emit("Mul", noise, scale), offset), dtype)]


def _dropout(emit: Emitter, noise: ir.Value | None, dtype: int) -> list[ir.Value]:
    x, ratio, training = emit.origin.inputs
    if noise is None:
        return [emit("Identity", x), emit.cast(emit("Expand", 1.0, drawn_shape(emit)), ir.DataType.BOOL)]
    rate = emit("Mul", 0.5 if ratio is None else emit.cast(ratio, FLOAT), emit.cast(training, FLOAT))
    kept = emit("Not", emit("Less", noise, rate))
    return [emit("Mul", x, emit.cast(emit("Div", emit.cast(kept, FLOAT), emit("Sub", 1.0, rate)), dtype)), kept]


def _classes(emit: Emitter, noise: ir.Value | None) -> ir.Value:
    """The first class whose running share passes the noise. Classes have no mean, so the likeliest stands in."""
    logits = emit.cast(emit.origin.inputs[0], FLOAT)
    if noise is None:
        return emit("Expand", emit("ArgMax", logits, axis=1), drawn_shape(emit))
    running = emit("CumSum", emit("Softmax", logits, axis=1), 1)
    # The last share is then exactly 1, which is above any noise.
    shares = emit("Div", running, emit("Gather", running, [-1], axis=1))
    passed = emit("Less", emit("Reshape", noise, [0, 0, 1]), emit("Reshape", shares, [0, 1, -1]))
    return emit("ArgMax", emit.cast(passed, FLOAT), axis=2, keepdims=0)
