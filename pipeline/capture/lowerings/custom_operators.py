"""Operators of our own, for what ATen cannot say: a loop, a DFT, a pool whose window follows the input's size.

Each is written once, in ONNX. It takes symbolic sizes as they are, and so leaves no guard.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
import torch

from ...graph.cpu_runner import GraphRunner
from ...graph.spatial.emitter import Emitter, Term
from .. import torch_compat
from ..lowering import Replacement
from .onnx_script import emitter, graph_of, new_value, op, recording

_LIBRARY = torch.library.Library("pth2trt", "FRAGMENT")


@dataclass(frozen=True)
class CustomOperator:
    overload: Any
    translation: Replacement

    def __call__(self, *args: Any) -> Any:
        return self.overload(*args)


def custom_operator(signature: str, like: Callable[..., Any]) -> Callable[[Replacement], CustomOperator]:
    """Makes a torch operator of an ONNX Script function. `like` gives empty tensors shaped as its results."""

    def define(translation: Replacement) -> CustomOperator:
        name = translation.__name__.lstrip("_")
        _LIBRARY.define(name + signature)
        _LIBRARY.impl(name, lambda *args: _evaluate(translation, args), "CPU")
        torch.library.register_fake(f"pth2trt::{name}", like, lib=_LIBRARY)
        return CustomOperator(getattr(torch.ops.pth2trt, name).default, translation)

    return define


def is_custom(node: torch.fx.Node) -> bool:
    return bool(getattr(node.target, "namespace", None) == _LIBRARY.ns)


def translations(*operators: CustomOperator) -> dict[Any, Replacement]:
    return {operator.overload: operator.translation for operator in operators}


def of_given_shape(x: torch.Tensor, shape: Sequence[int], *_: Any) -> torch.Tensor:
    """The `like` of an operator whose caller works out the shape of the result."""
    return x.new_empty(shape)


def with_emitter(build: Callable[..., Any]) -> Replacement:
    """An ONNX Script function from `build(g, *arguments)`, which may use all of `graph.spatial`."""

    def translation(*arguments: Any) -> Any:
        g = emitter()
        result = build(g, *(_terms(g, argument) for argument in arguments))
        return result.value if isinstance(result, Term) else [term.value for term in result]

    translation.__name__ = build.__name__
    return translation


def _terms(g: Emitter, argument: Any) -> Any:
    if isinstance(argument, list | tuple):
        return [_terms(g, entry) for entry in argument]
    return g.term(argument) if isinstance(argument, ir.Value) else argument


def _evaluate(translation: Replacement, args: Sequence[Any]) -> Any:
    """The operator on real tensors, which tracing asks for when it folds constants."""
    values = [new_value(torch_compat.onnx_dtype(a.dtype), a.shape) if torch.is_tensor(a) else a for a in args]
    feed = {v: a.detach().contiguous().numpy() for v, a in zip(values, args, strict=True) if torch.is_tensor(a)}
    with recording() as nodes:
        results = translation(*values)
        single = isinstance(results, ir.Value)
        outputs = [op.Identity(result) for result in ([results] if single else results)]
    model = ir.to_proto(ir.Model(graph_of(list(feed), outputs, nodes), ir_version=9))
    arrays = GraphRunner(model.SerializeToString(), threads=1).run({value.name: array for value, array in feed.items()})
    tensors = tuple(map(torch.from_numpy, arrays.values()))
    return tensors[0] if single else tensors
