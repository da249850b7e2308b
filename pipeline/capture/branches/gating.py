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
from ..sizes.emit import Emitter
from ..sizes.formula import Formula, apply, size
from ..sizes.integer_form import integer_form
from ..sizes.space import SizeSpace
from .terms import Term, Terms


class TermBuilder:
    """Makes the nodes that join variants, all at the line that branches."""

    def __init__(self, terms: Terms, space: SizeSpace, inputs: Sequence[ir.Value], at: SourceLine | None) -> None:
        self._terms, self._space = terms, space
        self._metadata = {provenance.SOURCE_KEY: provenance.encode(at)} if at else {}
        self.inputs = [terms.make("input", index, original=value) for index, value in enumerate(inputs)]
        self._emit = Emitter(space, self.inputs, self.node, self.constant)

    def constant(self, array: Any) -> Term:
        return self._terms.constant(ir.val("size", const_value=ir.tensor(np.asarray(array))))

    def node(self, op_type: str, *operands: Term, like: Term | None = None, **attributes: Any) -> Term:
        made = ir.node(op_type, [], attributes, name=f"branch_{op_type}", metadata_props=self._metadata)
        made.outputs[0].name = "branch"
        if like:
            made.outputs[0].type, made.outputs[0].shape = like.original.type, like.original.shape
        return self._terms.node(made, operands)[0]

    def formula(self, formula: Formula) -> Term:
        return self._emit(integer_form(formula, self._space))

    def gated_inputs(self, chosen: Formula, idle: Sizes) -> list[Term]:
        gated = []
        for spec, term in zip(self._space.profile.inputs, self.inputs, strict=True):
            condition = integer_form(chosen, self._space)
            shape = [
                size(each) if isinstance(each, int) else apply("where", condition, size(each), evaluate(each, idle))
                for each in spec.shape
            ]
            gated.append(self.fitted(term, shape) if any(each.names for each in shape) else term)
        return gated

    def fitted(self, term: Term, shape: Sequence[Formula]) -> Term:
        """The tensor, padded with zeros or cut to a shape."""
        if not shape:
            return term
        wanted, origin = self._vector(shape), self.constant(np.zeros(len(shape), np.int64))
        lacking = self.node("Max", self.node("Sub", wanted, self.node("Shape", term)), origin)
        padded = self.node("Pad", term, self.node("Concat", origin, lacking, axis=0))
        return self.node("Slice", padded, origin, wanted, self.constant(np.arange(len(shape))), like=term)

    def either(self, chosen: Formula, then: Term, other: Term) -> Term:
        condition = self.formula(chosen)
        if then.original.dtype != ir.DataType.BOOL:
            return self.node("Where", condition, then, other, like=then)
        # ONNX Runtime has no Where for booleans.
        sides = self.node("And", condition, then), self.node("And", self.node("Not", condition), other)
        return self.node("Or", *sides, like=then)

    def _vector(self, shape: Sequence[Formula]) -> Term:
        axis = self.constant(np.zeros(1, np.int64))
        entries = [self.node("Unsqueeze", self.formula(each), axis) for each in shape]
        return self.node("Concat", *entries, axis=0)
