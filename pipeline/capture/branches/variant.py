"""The model as traced at one size, down every side of its branches on tensor values."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from ...config.profile import Sizes, describe
from ...errors import ConversionError, Diagnostic
from ...progress import note
from ..evidence.budget import Footprint
from ..sizes.formula import Formula, apply
from ..tracing.guards import Guard, NotAFormula
from ..tracing.handlers import raised_on_purpose
from ..tracing.interception import Decision
from ..tracing.trace import Trace, Tracer

_RAISING_SIDES = 64


@dataclass(eq=False)
class Variant:
    example: Sizes
    traces: list[Trace]
    """One for each path that returns."""
    raising: list[Trace]
    """Paths on which the model's own code raises: checks of its inputs."""
    failed: Trace | None = None
    """A path that PyTorch could not trace."""

    @property
    def guards(self) -> list[Guard]:
        every = [*self.traces, *self.raising, *filter(None, [self.failed])]
        return list(dict.fromkeys(guard for trace in every for guard in trace.log.guards()))

    @property
    def decisions(self) -> list[Decision]:
        return list(dict.fromkeys(decision for trace in self.traces for decision in trace.decisions))

    def nodes(self) -> Iterator[tuple[Trace, torch.fx.Node]]:
        return ((t, node) for t in self.traces for node in t.program.graph.nodes if node.op == "call_function")

    def operators(self) -> list[str]:
        return [str(node.target) for _, node in self.nodes() if isinstance(node.meta.get("val"), torch.Tensor)]

    def output_formulas(self) -> list[list[Formula | None]]:
        """Each output's shape where the guards hold. A size that depends on values, or on the path, is None."""
        paths = [[_shape(trace, tensor) for tensor in _outputs(trace)] for trace in self.traces]
        return [
            [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=False)]
            for shapes in zip(*paths, strict=True)
        ]

    def output_shapes(self, sizes: Sizes) -> list[tuple[int, ...]]:
        return [tuple(int(size.at(sizes)) if size else -1 for size in shape) for shape in self.output_formulas()]

    def varying_axes(self) -> list[tuple[int, int]]:
        """The outputs and axes whose size is not a constant."""
        shapes = enumerate(tensor.shape for tensor in _outputs(self.traces[0]))
        return [
            (index, axis) for index, shape in shapes for axis, size in enumerate(shape) if not isinstance(size, int)
        ]

    def footprint_model(self) -> Callable[[Sizes], Footprint]:
        """A function from sizes to what one call takes there."""
        trace = self.traces[0]
        values = (node.meta.get("val") for each in self.traces for node in _activations(each))
        inner = [_bytes(trace, value) for value in values if isinstance(value, torch.Tensor)]
        outputs = [_bytes(trace, tensor) for tensor in _outputs(trace)]

        def footprint(sizes: Sizes) -> Footprint:
            measured = {formula: int(formula.at(sizes)) for formula in {*inner, *outputs}}
            each = [measured[formula] for formula in inner]
            return Footprint(max(each, default=0), sum(each), sum(measured[formula] for formula in outputs))

        return footprint


def _activations(trace: Trace) -> Iterator[torch.fx.Node]:
    """Neither views, nor what is worked out from weights alone, such as a cast or a normalised copy of one."""
    graph, given = trace.program.graph, trace.program.graph_signature.user_inputs
    weights = {node for node in graph.nodes if node.op == "placeholder" and node.name not in given}
    for node in (node for node in graph.nodes if node.op == "call_function"):
        if node.all_input_nodes and weights.issuperset(node.all_input_nodes):
            weights.add(node)
        elif not getattr(node.target, "is_view", False):
            yield node


def _outputs(trace: Trace) -> list[torch.Tensor]:
    returned = trace.program.graph.output_node().args[0]
    return [node.meta["val"] for node in returned[: len(returned) - len(trace.decisions)]]


def _shape(trace: Trace, tensor: torch.Tensor) -> list[Formula | None]:
    shape: list[Formula | None] = []
    for size in tensor.shape:
        shape.append(None)
        with contextlib.suppress(NotAFormula):
            shape[-1] = trace.log.formula(size)
    return shape


def _bytes(trace: Trace, tensor: torch.Tensor) -> Formula:
    return apply("*", float(tensor.element_size()), *filter(None, _shape(trace, tensor)))


def trace_variant(tracer: Tracer, example: Sizes, max_paths: int) -> Variant:
    variant, pending = Variant(example, [], []), [list[bool]()]
    while pending:
        sides = pending.pop()
        note(f"tracing at {describe(example)}" + (f", path {len(variant.traces) + 1}" if sides else ""))
        trace = tracer.trace(example, sides)
        if trace.error is None:
            variant.traces.append(trace)
        elif trace.decisions and raised_on_purpose(trace.error, tracer.wrapped.sources):
            variant.raising.append(trace)
        else:
            variant.failed = trace
            return variant
        taken = [decision.side for decision in trace.decisions]
        pending += [[*taken[:index], not taken[index]] for index in range(len(sides), len(taken))]
        if len(variant.traces) > max_paths or len(variant.raising) > _RAISING_SIDES:
            raise _too_many_paths(variant, max_paths)
    if not variant.traces:
        variant.failed = variant.raising.pop()
    return variant


def _too_many_paths(variant: Variant, max_paths: int) -> ConversionError:
    lines = dict.fromkeys(decision.source for trace in variant.traces for decision in trace.decisions)
    return ConversionError(
        *(
            Diagnostic(
                f"Python branches on a tensor's value here, and the model has more than {max_paths} such paths",
                where,
                help="compute both sides and choose with torch.where, use torch.cond, or raise export.max_variants",
            )
            for where in lines or [None]
        )
    )
