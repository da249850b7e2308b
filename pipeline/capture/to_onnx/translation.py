"""Translates an exported program to ONNX, on the inner steps of `torch.onnx.export`.

The public function takes no decompositions, stops at the first operator that it lacks, and drops source lines.
"""

from __future__ import annotations

import functools
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import onnx_ir as ir
import onnx_ir.passes.common as passes
import torch

from ...errors import ConversionError, Diagnostic, SourceLine
from ...graph import provenance
from .. import torch_compat
from ..diagnose.refusals import ExporterFault
from ..diagnose.source_lines import SourceFinder, causes_of, summary_of
from ..loops import markers
from ..loops.graphs import make_loops, skip_copies
from ..lowering import Lowering, Unsupported
from ..lowerings.custom_operators import is_custom
from ..sizes.space import SizeSpace
from ..tracing.trace import Trace, source_in
from . import size_arithmetic

_ADVICE = "compute it from other operators, or add a lowering for it under `export.lowerings`"


class Translator:
    def __init__(self, lowerings: Sequence[Lowering], opset: int, sources: SourceFinder, space: SizeSpace) -> None:
        self._lowerings, self._opset, self._sources, self._space = tuple(lowerings), opset, sources, space
        libraries = ("torchvision" in sys.modules, hasattr(torch.ops.quantized_decomposed, "quantize_per_tensor"))
        self._registry, self._stock_decompositions = _tables(self._lowerings, opset, libraries)
        self.narrowed: list[SourceLine | None] = []
        """The lines at which a lowering has put float32 in place of the model's float64."""

    def translate(self, trace: Trace) -> ir.Model:
        """Raises ExporterFault with every operator that has no translation."""
        try:
            with torch.no_grad(), torch_compat.symbolic_tracing():
                program = self._decompose(trace)
                size_arithmetic.make_sizes_exact(program, trace.log, self._space)
                model = self._to_onnx(program, trace)
        except ConversionError:
            raise
        except Exception as error:
            nodes = filter(None, map(torch_compat.interpreted_node, causes_of(error)))
            raise ExporterFault(self._failure(error, next(nodes, None))) from error
        passes.InlinePass()(model)
        passes.RemoveUnusedNodesPass()(model)
        make_loops(model)
        model.graph.metadata_props.clear()
        model.opset_imports[""] = self._opset
        return model

    def _decompose(self, trace: Trace) -> Any:
        program = trace.program
        own_casts = self._lines_of(node for node in _narrowing(program) if not any(map(is_custom, node.users)))
        for lowering in self._lowerings:
            if lowering.rewrite and (rewritten := lowering.rewrite(program)) is not program:
                program = rewritten
                trace.lowerings.add(lowering.name)
        table = dict(self._stock_decompositions)
        for lowering in reversed(self._lowerings):
            for overload, function in lowering.decompositions.items():
                table[overload] = _falling_back(function, table.get(overload), lowering.name, trace.lowerings)
        program = program.run_decompositions(table)
        self.narrowed += self._lines_of(_narrowing(program)) - own_casts
        torch_compat.insert_type_promotions(program.graph_module)
        torch_compat.remove_assertions(program.graph_module)
        skip_copies(program.graph)
        return program

    def _lines_of(self, nodes: Iterable[torch.fx.Node]) -> Counter[SourceLine | None]:
        return Counter(source_in(node.meta, self._sources) for node in nodes)

    def _to_onnx(self, program: Any, trace: Trace) -> ir.Model:
        blockers: list[Diagnostic] = []
        owners = {target: lowering.name for lowering in self._lowerings for target in lowering.translations}
        failed: set[torch.fx.Node] = set()

        def on_node(node: torch.fx.Node, error: Exception | None) -> None:
            if error:
                if failed.isdisjoint(node.all_input_nodes) or not self._registry.is_registered(node.target):
                    blockers.append(self._failure(error, node))
                failed.add(node)
            elif node.target in owners:
                trace.lowerings.add(owners[node.target])

        try:
            model: ir.Model = torch_compat.translate_program(program, self._registry, on_node, self._set_source)
        except Exception:
            if not blockers:
                raise
        if blockers:
            raise ExporterFault(*dict.fromkeys(blockers))
        return model

    def _set_source(self, fx_node: torch.fx.Node, node: ir.Node) -> None:
        if source := source_in(fx_node.meta, self._sources):
            node.metadata_props[provenance.SOURCE_KEY] = provenance.encode(source)

    def _failure(self, error: BaseException, node: torch.fx.Node | None) -> Diagnostic:
        refusal = next((cause for cause in causes_of(error) if isinstance(cause, Unsupported)), None)
        node = (refusal.node if refusal else None) or node
        where = source_in(node.meta, self._sources) if node else None
        if refusal:
            return Diagnostic(refusal.reason, where, help=refusal.help)
        name = getattr(node.target, "__name__", str(node.target)).removesuffix(".default") if node else "the model"
        if torch_compat.is_missing_translation(error):
            return Diagnostic(f"the operator {name} has no ONNX form", where, help=_ADVICE)
        return Diagnostic(f"{name} cannot be written as ONNX here", where, (summary_of(error),), _ADVICE)


def _narrowing(program: Any) -> Iterator[torch.fx.Node]:
    for node in program.graph.nodes:
        if _holds(node, torch.float32) and any(_holds(each, torch.float64) for each in node.all_input_nodes):
            yield node


def _holds(node: torch.fx.Node, dtype: torch.dtype) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and value.dtype.to_real() == dtype


@functools.lru_cache(maxsize=4)
def _tables(lowerings: tuple[Lowering, ...], opset: int, _libraries: tuple[bool, ...]) -> tuple[Any, dict[Any, Any]]:
    """PyTorch registers torchvision's operators, and those of quantisation, only once they have been imported."""
    registry = torch_compat.onnx_registry(opset)
    own = size_arithmetic.translations() | markers.TRANSLATIONS
    for translations in (own, *(lowering.translations for lowering in reversed(lowerings))):
        for target, function in translations.items():
            registry.register_op(target, function)
    return registry, torch_compat.onnx_decompositions(registry)


def _falling_back(
    function: Callable[..., Any], otherwise: Callable[..., Any] | None, name: str, used: set[str]
) -> Callable[..., Any]:
    def decomposition(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if result is not NotImplemented:
            used.add(name)
            return result
        return otherwise(*args, **kwargs) if otherwise else NotImplemented

    return decomposition
