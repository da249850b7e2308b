"""Joins variants that cannot all be shaped at every size, or whose outputs differ in shape.

TensorRT works out the shapes of both sides of an If, whichever is taken, and before 10.11 needs them equal; and
TensorRT-RTX crashes on such size arithmetic inside one. So there is no If: every variant runs. While one is not chosen,
its inputs are padded or cut to the smallest size that it takes, and its outputs to the size of the chosen one's.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ...config.profile import Sizes, evaluate
from ...errors import SourceLine
from ...graph import provenance
from ...graph.spatial.emitter import Emitter
from ..sizes.emit import FormulaWriter
from ..sizes.formula import Formula, apply, size
from ..sizes.integer_form import integer_form
from ..sizes.space import SizeSpace
from .exprs import Exprs, OnnxExpr


class ExprBuilder:
    """Makes the nodes that join variants, all at the line that branches."""

    def __init__(self, exprs: Exprs, space: SizeSpace, inputs: Sequence[ir.Value], at: SourceLine | None) -> None:
        self._exprs, self._space = exprs, space
        self._metadata = {provenance.SOURCE_KEY: provenance.encode(at)} if at else {}
        self.inputs = [exprs.make("input", index, original=value) for index, value in enumerate(inputs)]
        self._g = Emitter(self._node)
        self._write = FormulaWriter(self._g, space, self.inputs)

    def constant(self, array: Any) -> OnnxExpr:
        return self._exprs.constant(ir.val("size", const_value=ir.tensor(np.asarray(array))))

    def formula(self, formula: Formula) -> OnnxExpr:
        written = self._write(integer_form(formula, self._space))
        return self.constant(written) if isinstance(written, np.ndarray) else written.value

    def gated_inputs(self, chosen: Formula, idle: Sizes) -> list[OnnxExpr]:
        gated = []
        for spec, expr in zip(self._space.profile.inputs, self.inputs, strict=True):
            condition = integer_form(chosen, self._space)
            shape = [
                size(each) if isinstance(each, int) else apply("where", condition, size(each), evaluate(each, idle))
                for each in spec.shape
            ]
            gated.append(self.fitted(expr, shape) if any(each.names for each in shape) else expr)
        return gated

    def fitted(self, expr: OnnxExpr, shape: Sequence[Formula]) -> OnnxExpr:
        """The tensor, padded with zeros or cut to a shape."""
        if not shape:
            return expr
        g, x, origin = self._g, self._g.term(expr), [0] * len(shape)
        wanted = [g.term(self.formula(each)) for each in shape]
        lacking = g.Max(g.Sub(wanted, g.Shape(x)), origin)
        padded = g.Pad(x, g.Concat(origin, lacking, axis=0))
        return _typed_as(expr, g.Slice(padded, origin, wanted, list(range(len(shape)))).value)

    def either(self, chosen: Formula, then: OnnxExpr, other: OnnxExpr) -> OnnxExpr:
        g = self._g
        condition, first, second = map(g.term, (self.formula(chosen), then, other))
        if then.original.dtype != ir.DataType.BOOL:
            return _typed_as(then, g.Where(condition, first, second).value)
        # ONNX Runtime has no Where for booleans.
        return _typed_as(then, g.Or(condition & first, g.Not(condition) & second).value)

    def _node(self, operator: str, inputs: list[Any], attributes: dict[str, Any]) -> OnnxExpr:
        made = ir.node(operator, [], attributes, name=f"branch_{operator}", metadata_props=self._metadata)
        made.outputs[0].name = "branch"
        return self._exprs.node(made, [self.constant(x) if isinstance(x, np.ndarray) else x for x in inputs])[0]


def _typed_as(like: OnnxExpr, expr: OnnxExpr) -> OnnxExpr:
    expr.original.type, expr.original.shape = like.original.type, like.original.shape
    return expr
