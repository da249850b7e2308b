"""Operators that exist only between tracing and ONNX. They take symbolic sizes as they are, and so leave no guard."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from onnxscript import ir
from onnxscript import opset18 as onnx_ops

from ....graph.spatial.emitter import Emitter, Term
from ...lowering import Replacement

_LIBRARY = torch.library.Library("pth2trt", "FRAGMENT")


@dataclass(frozen=True)
class CustomOperator:
    overload: Any
    translation: Replacement

    def __call__(self, x: torch.Tensor, shape: Sequence[Any], *arguments: Any) -> Any:
        """`shape` is that of the result, which the caller works out."""
        return self.overload(x, list(shape), *arguments)


def custom_operator(parameters: str, with_indices: bool = False) -> Callable[[Callable[..., Any]], CustomOperator]:
    """Declares an operator from `build(g, x, shape, *parameters)`, which spells it in ONNX."""

    def declare(build: Callable[..., Any]) -> CustomOperator:
        name = f"spatial{build.__name__}"
        results = "(Tensor, Tensor)" if with_indices else "Tensor"
        _LIBRARY.define(f"{name}(Tensor x, SymInt[] shape, {parameters}) -> {results}")

        def fake(x: torch.Tensor, shape: list[int], *_: Any) -> Any:
            return (x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)) if with_indices else x.new_empty(shape)

        def translation(*arguments: Any) -> Any:
            g = Emitter(_emit)
            result = build(g, *(_terms(g, argument) for argument in arguments))
            return result.value if isinstance(result, Term) else [term.value for term in result]

        torch.library.register_fake(f"pth2trt::{name}", fake, lib=_LIBRARY)
        return CustomOperator(getattr(torch.ops.pth2trt, name).default, translation)

    return declare


def translations(*operators: CustomOperator) -> dict[Any, Replacement]:
    return {operator.overload: operator.translation for operator in operators}


def _terms(g: Emitter, argument: Any) -> Any:
    if isinstance(argument, list | tuple):
        return [_terms(g, entry) for entry in argument]
    return g.term(argument) if isinstance(argument, ir.Value) else argument


def _emit(operator: str, inputs: list[Any], attributes: dict[str, Any]) -> Any:
    ops: Any = onnx_ops
    values = [ops.Constant(value=ir.tensor(x)) if isinstance(x, np.ndarray) else x for x in inputs]
    result = getattr(ops, operator)(*values, **attributes)
    return result if isinstance(result, ir.Value) else result[0]
