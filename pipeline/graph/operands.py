"""Turns the arguments of `op.Something(...)` into a node's inputs and attributes, as its schema lays them out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .ir import DType, Value, constant
from .protos import onnx_type, schema_of
from .size_nodes import size_vector
from .sizes import Expr

if TYPE_CHECKING:
    from .builder import Builder

_PREFERRED = {"i": ("int64", "float", "bool"), "f": ("float",), "b": ("bool", "int64", "float")}
_TYPES = {"int64": np.int64, "float": np.float32, "bool": np.bool_}


def arrange(
    operator: str, opset: int, inputs: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """A keyword may name an input, since ONNX turns attributes into inputs from one opset to the next."""
    schema = schema_of(operator, opset)
    if schema is None and "::" not in operator:
        raise ValueError(f"opset {opset} has no operator {operator}")
    positions = {formal.name: index for index, formal in enumerate(schema.inputs)} if schema and keywords else {}
    operands, attributes = list(inputs), {}
    for name, value in keywords.items():
        if name in positions:
            operands += [None] * (positions[name] + 1 - len(operands))
            operands[positions[name]] = value
        elif schema and name not in schema.attributes:
            raise ValueError(f"{operator} has no attribute {name!r} in opset {opset}")
        elif value is not None:
            attributes[name] = normal_attribute(value)
    while operands and operands[-1] is None:
        operands.pop()
    return operands, attributes


def normal_attribute(attribute: Any) -> Any:
    if isinstance(attribute, (type, np.dtype)):
        return onnx_type(attribute)
    if isinstance(attribute, (tuple, range, list)):
        return [*map(normal_attribute, attribute)]
    if isinstance(attribute, Expr):
        raise ValueError(f"an attribute must be constant, and {attribute} is not")
    return attribute.item() if isinstance(attribute, np.generic) else attribute


def as_values(op: Builder, operator: str, operands: Sequence[Any]) -> list[Value]:
    if all(isinstance(operand, Value) for operand in operands):
        return list(operands)
    schema = schema_of(operator, op.opset)
    formals = schema.inputs if schema else []
    slots = [formals[min(index, len(formals) - 1)] if formals else None for index in range(len(operands))]
    groups = [slot.type_str if slot and slot.is_homogeneous else index for index, slot in enumerate(slots)]
    types: dict[object, DType] = {}
    # A tensor decides the type of its group; failing that an array, then a float, then an integer.
    for index in sorted(range(len(operands)), key=lambda index: _precedence(operands[index])):
        slot = slots[index]
        if groups[index] not in types and (dtype := _own_type(operands[index], slot.types if slot else set())):
            types[groups[index]] = dtype
    return [_as_value(op, operand, types.get(group)) for operand, group in zip(operands, groups, strict=True)]


def _precedence(operand: Any) -> int:
    kinds: tuple[Any, ...] = (Value, (np.ndarray, np.generic), float, object)
    return next(rank for rank, kind in enumerate(kinds) if isinstance(operand, kind))


def _is_symbolic(operand: Any) -> bool:
    parts = operand if isinstance(operand, (list, tuple)) else [operand]
    return any(isinstance(part, (Expr, Value)) for part in parts)


def _own_type(operand: Any, allowed: set[str]) -> DType | None:
    if operand is None:
        return None
    if isinstance(operand, Value):
        return operand.facts.dtype
    if isinstance(operand, (np.ndarray, np.generic)) and len(allowed) != 1:
        return operand.dtype
    array = np.asarray(0 if _is_symbolic(operand) else operand)
    choices = _PREFERRED.get(array.dtype.kind if array.size else "i", _PREFERRED["i"])
    return np.dtype(_TYPES[next((name for name in choices if f"tensor({name})" in allowed), choices[0])])


def _as_value(op: Builder, operand: Any, dtype: DType | None) -> Value:
    if operand is None or isinstance(operand, Value):
        return operand or Value("")
    if _is_symbolic(operand):
        return op.cast(op.size(operand) if isinstance(operand, Expr) else size_vector(op, operand), dtype)
    return constant(np.asarray(operand, dtype))
