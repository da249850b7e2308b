"""Operators of our own that are written in ONNX, for what ATen cannot say: a loop, a DFT, a recurrent layer."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
import onnxscript
import torch
from torch.onnx._internal.exporter import _building, _core, _tensors

Value = Any
"""An ONNX value while it is being translated. It has Python's arithmetic and comparison operators."""
Size = int | Value

op: Any = onnxscript.opset18
UNROLLED_STEPS = 6
"""Up to here the steps are written out, which lets TensorRT fuse them."""

_LIBRARY = torch.library.Library("pth2trt", "FRAGMENT")
_NAMES = itertools.count()


@dataclass(frozen=True)
class Kernel:
    overload: Any
    translation: Callable[..., Any]

    def __call__(self, *args: Any) -> Any:
        return self.overload(*args)


def kernel(signature: str, like: Callable[..., Any]) -> Callable[[Callable[..., Any]], Kernel]:
    """Make a torch operator of an ONNX Script function. `like` gives empty tensors shaped as its results."""

    def define(translation: Callable[..., Any]) -> Kernel:
        name = translation.__name__
        _LIBRARY.define(name + signature)
        _LIBRARY.impl(name, lambda *args: _evaluate(translation, like, args), "CPU")
        torch.library.register_fake(f"pth2trt::{name}", like, lib=_LIBRARY)
        return Kernel(getattr(torch.ops.pth2trt, name).default, translation)

    return define


def translations(*kernels: Kernel) -> dict[Any, Callable[..., Any]]:
    return {each.overload: each.translation for each in kernels}


def target_opset() -> Any:
    """`op`, in the version that the graph will declare."""
    return getattr(onnxscript, f"opset{_recorder().opset.version}")


def size(x: Value, axis: int) -> Size:
    """The length of an axis of a kernel's input: a number if it is static, else a scalar."""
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
    inputs = [_value(ir.DataType.INT64, ()), _value(ir.DataType.BOOL, ()), *(_value() for _ in state)]
    with _recording() as nodes:
        results = step(op.Unsqueeze(inputs[0], [0]), *inputs[2:])
        # TensorRT's parser does not define the condition input of a counted loop.
        outputs = [op.Constant(value=ir.tensor(True)), *map(op.Identity, results)]
    trips = op.Constant(value_int=count) if isinstance(count, int) else count
    attributes = [ir.AttrGraph("body", _graph(inputs, outputs, nodes))]
    loop = ir.Node("", "Loop", [trips, None, *state], attributes, outputs=[_value() for _ in state])
    _recorder().nodes.append(loop)
    return loop.outputs


def _recorder() -> Any:
    return onnxscript.evaluator.default()


def _value(dtype: ir.DataType | None = None, shape: Sequence[int] | None = None) -> Value:
    return _tensors.SymbolicTensor(
        op,
        name=f"kernel_{next(_NAMES)}",
        type=None if dtype is None else ir.TensorType(dtype),
        shape=None if shape is None else ir.Shape(shape),
    )


@contextmanager
def _recording() -> Iterator[list[ir.Node]]:
    recorder = _building.OpRecorder(op, {})  # type: ignore[abstract]
    with onnxscript.evaluator.default_as(recorder):
        yield recorder.nodes


def _graph(inputs: Sequence[Value], outputs: Sequence[Value], nodes: Sequence[ir.Node]) -> ir.Graph:
    for node in nodes:
        node.name = f"kernel_{next(_NAMES)}"
        for output in node.outputs:
            output.name = f"kernel_{next(_NAMES)}"
    return ir.Graph(inputs, outputs, nodes=nodes, name=f"kernel_{next(_NAMES)}", opset_imports={"": op.version})


def _evaluate(translation: Callable[..., Any], like: Callable[..., Any], args: Sequence[Any]) -> Any:
    """The kernel on real tensors, which tracing asks for when it folds constants."""
    import onnxruntime

    values = [_value(_core.torch_dtype_to_onnx_dtype(a.dtype), a.shape) if torch.is_tensor(a) else a for a in args]
    feed = {v: a.detach().contiguous().numpy() for v, a in zip(values, args, strict=True) if torch.is_tensor(a)}
    single = torch.is_tensor(like(*args))
    with _recording() as nodes:
        results = translation(*values)
        outputs = [op.Identity(result) for result in ([results] if single else results)]
    model = ir.to_proto(ir.Model(_graph(list(feed), outputs, nodes), ir_version=9))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    tensors = tuple(map(torch.from_numpy, session.run(None, {value.name: array for value, array in feed.items()})))
    return tensors[0] if single else tensors
