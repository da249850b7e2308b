"""Makes one ONNX graph out of variants: each translated once, their paths and regions joined."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from ...config.profile import Sizes
from ...errors import ConversionError, Diagnostic, SourceLine
from ...progress import note
from ..diagnose.causes import blame_obstacle
from ..diagnose.refusals import ExporterFault
from ..model.wrapped import WrappedModel
from ..sizes.formula import Formula, all_of, any_of, negation
from ..sizes.integer_form import NoIntegerForm
from ..sizes.space import SizeSpace
from ..to_onnx.interface import forget_inner_shapes, name_interface
from ..to_onnx.translation import Translator
from ..tracing.trace import Trace
from .assembly import assemble, assemble_with_scope
from .exprs import Exprs, OnnxExpr
from .gating import ExprBuilder
from .idle_nodes import MergedModel
from .joining import join, require_alike
from .merging import merge
from .variant import Variant


@dataclass(frozen=True)
class Case:
    condition: Formula
    variant: Variant
    source: SourceLine | None
    """The line that branches."""
    smallest: Sizes
    """The cheapest size at which the variant is known to run."""


class Composer:
    def __init__(self, wrapped: WrappedModel, translator: Translator, space: SizeSpace) -> None:
        self._wrapped, self._translator, self._space = wrapped, translator, space
        self._exprs = Exprs()
        self._translated: dict[int, ir.Model] = {}
        self._read: dict[tuple[Any, ...], list[OnnxExpr]] = {}

    def translate(self, trace: Trace) -> ir.Model:
        if id(trace) not in self._translated:
            note("translating to ONNX")
            try:
                self._translated[id(trace)] = self._translator.translate(trace)
            except ExporterFault as fault:
                placed = (
                    d if d.where else blame_obstacle(trace.obstacles, str(d), d.notes) or d for d in fault.diagnostics
                )
                raise ExporterFault(*placed) from fault
        return self._translated[id(trace)]

    def graph(self, variant: Variant) -> ir.Model:
        like, names = self.translate(variant.traces[0]), list(self._wrapped.outputs.values())
        if not variant.decisions:
            return self._finished(like.clone(), names)
        return self._finished(assemble(self._paths_joined(variant.traces, 0, self._outputs), like), names)

    def joined(self, cases: Sequence[Case], shapes: list[list[Formula]] | None, gated: bool) -> ir.Model:
        """The cases divide the profile. `shapes` are the outputs', unless one depends on values.

        An If on a size can build on TensorRT-RTX and then fail to run, so there is one only where nothing else works.
        """
        like, where = self.translate(cases[0].variant.traces[0]), cases[0].source
        build = ExprBuilder(self._exprs, self._space, like.graph.inputs, where)
        try:
            outputs = (
                self._gated(cases, shapes, build) if shapes and gated else self._nested(cases, build, bool(shapes))
            )
        except (NoIntegerForm, KeyError):
            message = f"this branch depends on {cases[0].condition}, which a graph cannot compute exactly"
            raise ConversionError(Diagnostic(message, where, help="compare integers, or narrow `dims`")) from None
        return self._finished(assemble(outputs, like), list(self._wrapped.outputs.values()))

    def merged(self, cases: Sequence[Case]) -> MergedModel | None:
        """One copy of the layers for all cases, if they have the same. It still has to be shown to run everywhere."""
        if any(case.variant.decisions for case in cases):
            return None
        like = self.translate(cases[0].variant.traces[0])
        build = ExprBuilder(self._exprs, self._space, like.graph.inputs, cases[0].source)
        variants = [self._outputs(case.variant.traces[0]) for case in cases]
        for case, outputs in zip(cases, variants, strict=True):
            require_alike(variants[0], outputs, case.source)

        def choose(ours: list[int], theirs: list[int], then: OnnxExpr, other: OnnxExpr) -> OnnxExpr:
            return build.either(self._telling_apart([cases[i] for i in ours], [cases[i] for i in theirs]), then, other)

        try:
            merged = merge(self._exprs, variants, choose)
        except (NoIntegerForm, KeyError):
            return None  # `joined` reports it
        if merged is None:
            return None
        model, made = assemble_with_scope(merged.outputs, like)
        self._finished(model, list(self._wrapped.outputs.values()))
        choices = [(made[then].name, made[other].name) for then, other in merged.choices]
        return MergedModel(model, {made[expr].name for expr in merged.idle if expr in made}, choices)

    def _telling_apart(self, ours: Sequence[Case], theirs: Sequence[Case]) -> Formula:
        """The test of one `if` where that is enough: with fewer dimensions in it, `fix` can prove more."""
        here, there = (any_of(case.condition for case in cases) for cases in (ours, theirs))
        for test in (guard.condition for guard in ours[0].variant.guards if guard.kind == "branch"):
            if self._space.always(negation(any_of([all_of([here, negation(test)]), all_of([there, test])]))):
                return test
        return here

    def path_finder(self, variant: Variant) -> ir.Model:
        """A graph whose one output is the index of the trace that its inputs take."""
        like, count = self.translate(variant.traces[0]), len(self._wrapped.outputs)
        build = ExprBuilder(self._exprs, self._space, like.graph.inputs, None)
        numbers = {id(trace): build.constant(np.int64(index)) for index, trace in enumerate(variant.traces)}

        def numbered(trace: Trace) -> list[OnnxExpr]:
            """The trace's number in place of each output, then the conditions."""
            return [numbers[id(trace)]] * count + self._outputs(trace)[count:]

        outputs = self._paths_joined(variant.traces, 0, numbered)
        return self._finished(assemble(outputs[:1], like), ["path"])

    def _nested(self, cases: Sequence[Case], build: ExprBuilder, run_both: bool) -> list[OnnxExpr]:
        outputs = self._paths_joined(cases[-1].variant.traces, 0, self._outputs)
        for case in reversed(cases[:-1]):
            then = self._paths_joined(case.variant.traces, 0, self._outputs)
            outputs = join(self._exprs, build.formula(case.condition), then, outputs, case.source, run_both)
        return outputs

    def _gated(self, cases: Sequence[Case], shapes: list[list[Formula]], build: ExprBuilder) -> list[OnnxExpr]:
        own = [self._outputs(case.variant.traces[0])[: len(shapes)] for case in cases]
        for case, results in zip(cases, own, strict=True):
            require_alike(own[0], results, case.source)
        outputs: list[OnnxExpr] = []
        for case in cases:
            read = functools.partial(self._outputs, inputs=build.gated_inputs(case.condition, case.smallest))
            results = self._paths_joined(case.variant.traces, 0, read)
            results = [build.fitted(*pair) for pair in zip(results, shapes, strict=True)]
            outputs = [build.either(case.condition, *pair) for pair in zip(results, outputs, strict=False)] or results
        return outputs

    def single_path(self, trace: Trace) -> ir.Model:
        names = list(self._wrapped.outputs.values())
        return self._finished(assemble(self._outputs(trace)[: len(names)], self.translate(trace)), names)

    def _finished(self, model: ir.Model, outputs: list[str]) -> ir.Model:
        name_interface(model, self._wrapped.profile, outputs)
        forget_inner_shapes(model)
        return model

    def _outputs(self, trace: Trace, inputs: Sequence[OnnxExpr] = ()) -> list[OnnxExpr]:
        """The model's outputs on one path, then the condition of each decision."""
        key = (id(trace), *inputs)
        if key not in self._read:
            graph = self.translate(trace).graph
            symbols = {
                str(actual): f"({declared})"
                for spec, value in zip(self._wrapped.profile.inputs, graph.inputs, strict=True)
                for declared, actual in zip(spec.shape, value.shape or (), strict=True)
                if not isinstance(actual, int)
            }
            self._read[key] = self._exprs.read(graph, lambda value: _shape_in(symbols, value), inputs)
        return self._read[key]

    def _paths_joined(self, traces: list[Trace], depth: int, read: Callable[[Trace], list[OnnxExpr]]) -> list[OnnxExpr]:
        first, count = traces[0], len(self._wrapped.outputs)
        if len(traces) == 1:
            return read(first)[:count]
        sides = [[trace for trace in traces if trace.decisions[depth].side == side] for side in (True, False)]
        results = [self._paths_joined(side, depth + 1, read) for side in sides if side]
        if len(results) == 1:
            return results[0]
        return join(self._exprs, read(first)[count + depth], results[0], results[1], first.decisions[depth].source)


def _shape_in(symbols: dict[str, str], value: ir.Value) -> tuple[str, ...] | None:
    """The shape in the profile's names, or None where it is unknown or depends on values."""
    if value.shape is None or any(re.search(r"\bu\d|None", str(size)) for size in value.shape):
        return None
    return tuple(re.sub(r"\bs\d+", lambda name: symbols.get(name[0], name[0]), str(size)) for size in value.shape)
