"""Formulas that are written once, with the portable emitter, and serve both of PyTorch's exporters."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from ...graph.spatial.emitter import Emitter, Term
from .. import torch_compat
from ..lowering import Replacement
from . import onnx_script
from .vision import torchscript

_TYPES = {
    "Bool": torch.bool,
    "Byte": torch.uint8,
    "Char": torch.int8,
    "Short": torch.int16,
    "Int": torch.int32,
    "Long": torch.int64,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Float": torch.float32,
    "Double": torch.float64,
}
"""By TorchScript's names."""


@dataclass(frozen=True, eq=False)
class Operand(Term):
    """A tensor that an operator was given."""

    dtype: torch.dtype
    rank: int | None
    """None where TorchScript does not know it."""


Formula = Callable[..., Term]
"""`formula(g, *arguments)`, where each argument of the operator is an Operand or a Python value."""


def cast(g: Emitter, x: Term, dtype: torch.dtype) -> Term:
    return x if isinstance(x, Operand) and x.dtype == dtype else g.Cast(x, to=int(torch_compat.onnx_dtype(dtype)))


def constant(g: Emitter, value: float, dtype: torch.dtype) -> Term:
    if dtype == torch.bfloat16:  # NumPy has none.
        return cast(g, g.Identity(np.float32(value)), dtype)
    return g.Identity(np.asarray(value).astype(torch_compat.onnx_dtype(dtype).numpy()))


def pointwise(formula: Callable[..., Term], to_float: bool = False) -> Formula:
    """Promotes the operands as PyTorch does. The formula gets the type that it computes in, and then the terms."""

    def promoted(g: Emitter, *operands: Operand | float) -> Term:
        examples = [
            torch.empty(() if x.rank == 0 else 0, dtype=x.dtype) if isinstance(x, Operand) else x for x in operands
        ]
        result = torch.result_type(examples[0], examples[-1])
        result = torch.float32 if to_float and not result.is_floating_point else result
        dtype = result if result.itemsize >= 4 else torch.float32 if result.is_floating_point else torch.int32
        terms = [cast(g, x, dtype) if isinstance(x, Operand) else constant(g, x, dtype) for x in operands]
        value = formula(g, dtype, *terms)
        return value if dtype == result else cast(g, value, result)

    return promoted


def translation(formula: Formula) -> Replacement:
    def translate(*arguments: Any, **keywords: Any) -> Any:
        g = onnx_script.emitter()

        def read(x: Any) -> Any:
            if not isinstance(x, ir.Value):
                return x
            dtype = next(dtype for dtype in _TYPES.values() if torch_compat.onnx_dtype(dtype) == x.dtype)
            return Operand(g, x, dtype, len(x.shape or ()))

        return formula(g, *map(read, arguments), **{name: read(x) for name, x in keywords.items()}).value

    return translate


def symbolic(formula: Formula) -> Replacement:
    def translate(context: Any, *arguments: Any) -> Any:
        g = torchscript.emitter(context)
        pairs = zip(arguments, context.original_node.inputs(), strict=True)
        return formula(g, *(_read_torchscript(g, x, traced) for x, traced in pairs)).value

    return translate


def _read_torchscript(g: Emitter, x: Any, traced: Any) -> Any:
    """`traced` is the same value before translation. Its type stands in where the exporter has lost it."""
    node = x.node()
    if node.mustBeNone():
        return None
    if node.kind() == "onnx::Constant" and node.kindOf("value") == "s":
        return node.s("value")
    if node.kind() == "onnx::Constant" and node.t("value").dim() == 0:
        return node.t("value").item()
    if not isinstance(traced.type(), torch.TensorType):
        return Operand(g, x, torch.int64 if isinstance(traced.type(), torch.IntType) else torch.float32, 0)
    kinds = [value.type() for value in (x, traced) if isinstance(value.type(), torch.TensorType)]
    dtype = next((kind.scalarType() for kind in kinds if kind.scalarType()), "Float")
    return Operand(g, x, _TYPES[dtype], next((kind.dim() for kind in kinds if kind.dim() is not None), None))


def for_both(formulas: dict[str, Formula]) -> dict[str, Any]:
    """The `translations` and `symbolics` of a Lowering. A key is an ATen name, with the overloads after it."""
    translations, symbolics = {}, {}
    for key, formula in formulas.items():
        name, *overloads = key.split()
        symbolics[f"aten::{name}"] = symbolic(formula)
        for overload in overloads or ["default"]:
            translations[getattr(getattr(torch.ops.aten, name), overload)] = translation(formula)
    return {"translations": translations, "symbolics": symbolics}
