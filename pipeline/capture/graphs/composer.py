"""Makes one ONNX graph out of variants: each translated once, their paths and regions joined."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ...errors import ConversionError, Diagnostic, SourceLine
from ...progress import note
from ..sizes.emit import Emitter
from ..sizes.formula import Formula
from ..sizes.integer_form import NoIntegerForm, integer_form
from ..sizes.space import SizeSpace
from ..subject import Subject
from ..tracing.trace import Trace
from ..variant import Variant
from .assembly import assemble
from .interface import forget_inner_shapes, name_interface
from .joining import join
from .terms import Term, Terms
from .translation import Translator

Case = tuple[Formula, Variant, SourceLine | None]
"""Where a variant applies, and the line that branches."""


class Composer:
    def __init__(self, subject: Subject, translator: Translator, space: SizeSpace) -> None:
        self._subject, self._translator, self._space = subject, translator, space
        self._terms = Terms()
        self._translated: dict[int, ir.Model] = {}
        self._read: dict[int, list[Term]] = {}

    def translate(self, trace: Trace) -> ir.Model:
        if id(trace) not in self._translated:
            note("translating to ONNX")
            self._translated[id(trace)] = self._translator.translate(trace)
        return self._translated[id(trace)]

    def graph(self, cases: Sequence[Case]) -> ir.Model:
        """The first case whose condition holds is taken; the last takes all the rest."""
        *guarded, (_, last, _) = cases
        like = self.translate(last.traces[0])
        if not guarded and not last.decisions:
            return self._finished(like.clone(), list(self._subject.outputs.values()))
        outputs = self._paths_joined(last.traces, 0)
        for condition, variant, where in reversed(guarded):
            test = self._condition(condition, like, where)
            outputs = join(self._terms, test, self._paths_joined(variant.traces, 0), outputs, where)
        return self._finished(assemble(outputs, like), list(self._subject.outputs.values()))

    def path_finder(self, variant: Variant) -> ir.Model:
        """A graph whose one output is the index of the trace that its inputs take."""
        numbers = {id(trace): [self._constant(np.array(index, np.int64))] for index, trace in enumerate(variant.traces)}
        outputs = self._paths_joined(variant.traces, 0, numbers)
        return self._finished(assemble(outputs, self.translate(variant.traces[0])), ["path"])

    def single_path(self, trace: Trace) -> ir.Model:
        names = list(self._subject.outputs.values())
        return self._finished(assemble(self._outputs(trace)[: len(names)], self.translate(trace)), names)

    def _finished(self, model: ir.Model, outputs: list[str]) -> ir.Model:
        name_interface(model, self._subject.profile, outputs)
        forget_inner_shapes(model)
        return model

    def _outputs(self, trace: Trace) -> list[Term]:
        if id(trace) not in self._read:
            graph = self.translate(trace).graph
            symbols = {
                str(actual): f"({declared})"
                for spec, value in zip(self._subject.profile.inputs, graph.inputs, strict=True)
                for declared, actual in zip(spec.shape, value.shape or (), strict=True)
                if not isinstance(actual, int)
            }
            self._read[id(trace)] = self._terms.read(graph, lambda value: _shape_in(symbols, value))
        return self._read[id(trace)]

    def _paths_joined(self, traces: list[Trace], depth: int, leaves: dict[int, list[Term]] | None = None) -> list[Term]:
        first, count = traces[0], len(self._subject.outputs)
        if len(traces) == 1:
            return leaves[id(first)] if leaves else self._outputs(first)[:count]
        sides = [[trace for trace in traces if trace.decisions[depth].side == side] for side in (True, False)]
        results = [self._paths_joined(side, depth + 1, leaves) for side in sides if side]
        if len(results) == 1:
            return results[0]
        condition = self._outputs(first)[count + depth]
        return join(self._terms, condition, results[0], results[1], first.decisions[depth].source)

    def _constant(self, array: Any) -> Term:
        return self._terms.constant(ir.val("size", const_value=ir.tensor(array)))

    def _condition(self, condition: Formula, like: ir.Model, where: SourceLine | None) -> Term:
        def node(op_type: str, *operands: Term) -> Term:
            made = ir.node(op_type, [], name=f"branch_{op_type}")
            made.outputs[0].name = "branch"
            return self._terms.node(made, operands)[0]

        inputs = [self._terms.make("input", index, original=value) for index, value in enumerate(like.graph.inputs)]
        try:
            return Emitter(self._space, inputs, node, self._constant)(integer_form(condition, self._space))
        except (NoIntegerForm, KeyError):
            message = f"this branch depends on {condition}, which a graph cannot compute exactly over the profile"
            raise ConversionError(Diagnostic(message, where, help="compare integers, or narrow `dims`")) from None


def _shape_in(symbols: dict[str, str], value: ir.Value) -> tuple[str, ...] | None:
    """The shape in the profile's names, or None where it is unknown or depends on values."""
    if value.shape is None or any(re.search(r"\bu\d|None", str(size)) for size in value.shape):
        return None
    return tuple(re.sub(r"\bs\d+", lambda name: symbols.get(name[0], name[0]), str(size)) for size in value.shape)
