"""Makes a program's arithmetic on sizes give the integers that Python gives."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import onnx_ir as ir
import torch

from .. import torch_compat
from ..loops.graphs import nodes_in_loops
from ..lowering import Unsupported
from ..lowerings.onnx_script import emitter, op
from ..sizes.emit import FormulaWriter, input_axes
from ..sizes.formula import Formula, apply
from ..sizes.integer_form import NoIntegerForm, integer_form
from ..sizes.space import SizeSpace
from ..tracing.guards import GuardLog, NotAFormula
from ..tracing.symbolic_math import PRIMITIVES

_UNARY = {name: name.capitalize() for name in PRIMITIVES if name != "log2"}
PYTHON_OPERATORS: dict[Any, str] = {
    operator.add: "+",
    operator.sub: "-",
    operator.mul: "*",
    operator.truediv: "/",
    operator.floordiv: "//",
    operator.mod: "%",
    operator.pow: "**",
    operator.eq: "==",
    operator.ne: "!=",
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
    math.trunc: "int",
    math.floor: "floor",
    math.ceil: "ceil",
    round: "round",
    torch.sym_float: "float",
    torch.sym_int: "int",
    torch.sym_min: "min",
    torch.sym_max: "max",
}
_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float)


def exact_size(*inputs: Any, formula: Formula, space: SizeSpace) -> Any:
    """The FX target, and its own translation, of a size that is computed from the inputs' shapes."""
    g = emitter()
    return g.Identity(FormulaWriter(g, space, inputs)(formula)).value


def floor_division(numerator: Any, denominator: Any) -> Any:
    """The stock translation rounds towards zero, which breaks `-(-n // k)`."""
    return op.Div(op.Sub(numerator, op.Mod(numerator, denominator)), denominator)


def _as_float(value: Any) -> Any:
    if isinstance(value, ir.Value):
        return op.Cast(value, to=ir.DataType.FLOAT)
    return op.Constant(value_float=float(value))


def _on_floats(op_type: str) -> Callable[..., Any]:
    return lambda *values: getattr(op, op_type)(*map(_as_float, values))


def _to_integer(op_type: str) -> Callable[..., Any]:
    return lambda value: op.Cast(_on_floats(op_type)(value), to=ir.DataType.INT64)


def translations() -> dict[Any, Callable[..., Any]]:
    by_name = {name: _on_floats(op_type) for name, op_type in _UNARY.items()}
    by_name["log2"] = lambda value: op.Div(_on_floats("Log")(value), _as_float(math.log(2)))
    return {
        exact_size: exact_size,
        floor_division: floor_division,
        math.floor: _to_integer("Floor"),
        math.ceil: _to_integer("Ceil"),
        round: _to_integer("Round"),
        math.trunc: _to_integer("Identity"),
        torch.sym_int: _to_integer("Identity"),
        **{function: by_name[name] for function, name in torch_compat.symbolic_math(*by_name).items()},
    }


def make_sizes_exact(program: Any, log: GuardLog, space: SizeSpace) -> None:
    graph = program.graph_module.graph
    placeholders = {node.name: node for node in graph.find_nodes(op="placeholder")}
    inputs = tuple(placeholders[name] for name in program.graph_signature.user_inputs)
    formulas: dict[torch.fx.Node, Formula | None] = {}
    looped = nodes_in_loops(graph)
    for node in list(graph.nodes):
        if node.op != "call_function" or not isinstance(node.meta.get("val"), _NUMBERS):
            continue
        formula = formulas[node] = _formula_of(node, formulas, log)
        from_floats = not _is_float(node) and any(map(_is_float, node.args))
        # A size that is read off a tensor of one pass may be used after the loop.
        from_a_pass = node in looped and node.target is torch.ops.aten.sym_size.int
        if (from_floats or from_a_pass) and formula and formula.names <= input_axes(space.profile).keys():
            node.target, node.args = exact_size, inputs
            node.kwargs = {"formula": _exact(formula, space, node), "space": space}
        elif node.target is operator.floordiv and not _is_float(node) and not all(map(_is_natural, node.args)):
            node.target = floor_division
    for node in reversed(graph.nodes):
        if node in formulas and not node.users:
            graph.erase_node(node)


def _exact(formula: Formula, space: SizeSpace, node: torch.fx.Node) -> Formula:
    try:
        return integer_form(formula, space)
    except NoIntegerForm:
        raise Unsupported(
            f"Python computes the size {formula} in float64, which TensorRT lacks, and its rounding cannot be "
            f"tabulated over {space.combinations(formula.names):,} sizes",
            "use integer arithmetic, such as `h * 800 // w`, or declare a `step` or a narrower range",
            node,
        ) from None


def _formula_of(node: torch.fx.Node, known: dict[torch.fx.Node, Formula | None], log: GuardLog) -> Formula | None:
    """Floats follow the program step by step: SymPy regroups their terms, which changes the rounding."""
    operation = (PYTHON_OPERATORS | torch_compat.symbolic_math(*_UNARY, "log2")).get(node.target)
    args = [known.get(arg) if isinstance(arg, torch.fx.Node) else arg for arg in node.args]
    if operation and None not in args and not (operation == "round" and len(args) > 1):
        return apply(operation, *args)
    try:
        return log.formula(node.meta["val"])
    except NotAFormula:
        return None


def _value(arg: Any) -> Any:
    return arg.meta.get("val") if isinstance(arg, torch.fx.Node) else arg


def _is_float(arg: Any) -> bool:
    return isinstance(_value(arg), (torch.SymFloat, float))


def _is_natural(arg: Any) -> bool:
    return bool(torch_compat.statically_known_true(_value(arg) >= 0))
