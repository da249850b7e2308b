"""Translates an exported program to ONNX, on the private steps of `torch.onnx.export`.

The public function takes no decompositions, stops at the first operator that it lacks, and drops source lines.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir
import onnx_ir.passes.common as passes
import torch
from torch.onnx._internal.exporter import _core, _decomp, _fx_passes, _registration, _tensors

from ...errors import ConversionError, Diagnostic
from ...graph import provenance
from ..diagnose.source_lines import SourceFinder, summary_of
from ..lowering import Lowering, Unsupported
from ..sizes.space import SizeSpace
from ..tracing.patching import replaced
from ..tracing.trace import Trace, source_in, symbolic_tracing
from . import size_arithmetic

_ADVICE = "compute it from other operators, or add a lowering for it under `export.lowerings`"


class NoTranslation(ConversionError):
    """The program holds operators that cannot be written as ONNX."""


class Translator:
    def __init__(self, lowerings: Sequence[Lowering], opset: int, sources: SourceFinder, space: SizeSpace) -> None:
        self._lowerings, self._opset, self._sources, self._space = tuple(lowerings), opset, sources, space
        self._registry, self._stock_decompositions = _tables(self._lowerings, opset, "torchvision" in sys.modules)

    def translate(self, trace: Trace) -> ir.Model:
        """Raises NoTranslation with every operator that has no translation."""
        try:
            with torch.no_grad(), symbolic_tracing():
                program = self._decompose(trace)
                size_arithmetic.make_sizes_exact(program, trace.log, self._space)
                model = self._to_onnx(program, trace)
        except ConversionError:
            raise
        except Exception as error:
            raise NoTranslation(self._failure(error, _node_behind(error))) from error
        passes.InlinePass()(model)
        passes.RemoveUnusedNodesPass()(model)
        model.graph.metadata_props.clear()
        model.opset_imports[""] = self._opset
        return model

    def _decompose(self, trace: Trace) -> Any:
        program = trace.program
        for lowering in self._lowerings:
            if lowering.rewrite and (rewritten := lowering.rewrite(program)) is not program:
                program = rewritten
                trace.lowerings.add(lowering.name)
        table = dict(self._stock_decompositions)
        for lowering in reversed(self._lowerings):
            for overload, function in lowering.decompositions.items():
                table[overload] = _falling_back(function, table.get(overload), lowering.name, trace.lowerings)
        program = program.run_decompositions(table)
        _fx_passes.insert_type_promotion_nodes(program.graph_module)
        _fx_passes.remove_assertion_nodes(program.graph_module)
        return program

    def _to_onnx(self, program: Any, trace: Trace) -> ir.Model:
        blockers: list[Diagnostic] = []
        stock = _core._handle_call_function_node_with_lowering
        owners = {target: lowering.name for lowering in self._lowerings for target in lowering.translations}
        failed: set[torch.fx.Node] = set()

        def translate_node(model: Any, node: torch.fx.Node, values: dict[str, Any], **options: Any) -> None:
            try:
                stock(model, node, values, **options)
                trace.lowerings.update(filter(None, [owners.get(node.target)]))
            except Exception as error:
                if failed.isdisjoint(node.all_input_nodes) or not self._registry.is_registered(node.target):
                    blockers.append(self._failure(error, node))
                failed.add(node)
                values[node.name] = _stand_in(node.meta.get("val"), options["opset"])

        with (
            replaced(_core, "_handle_call_function_node_with_lowering", translate_node),
            replaced(_core, "_set_node_metadata", self._set_source),
        ):
            try:
                model: ir.Model = _core._exported_program_to_onnx_program(program, registry=self._registry).model
            except Exception:
                if not blockers:
                    raise
        if blockers:
            raise NoTranslation(*dict.fromkeys(blockers))
        return model

    def _set_source(self, fx_node: torch.fx.Node, node: ir.Node) -> None:
        text = fx_node.meta.get("stack_trace") or ""
        if not text.startswith("{"):
            source = source_in(fx_node.meta, self._sources)
            text = provenance.encode(source) if source else ""
        if text:
            node.metadata_props[provenance.SOURCE_KEY] = text

    def _failure(self, error: BaseException, node: torch.fx.Node | None) -> Diagnostic:
        causes = [error]
        while causes[-1].__cause__:
            causes.append(causes[-1].__cause__)
        refusal = next((cause for cause in causes if isinstance(cause, Unsupported)), None)
        node = (refusal.node if refusal else None) or node
        where = source_in(node.meta, self._sources) if node else None
        if refusal:
            return Diagnostic(refusal.reason, where, help=refusal.help)
        name = getattr(node.target, "__name__", str(node.target)).removesuffix(".default") if node else "the model"
        if type(error).__name__ == "DispatchError":
            return Diagnostic(f"the operator {name} has no ONNX form", where, help=_ADVICE)
        return Diagnostic(f"{name} cannot be written as ONNX here", where, (summary_of(error),), _ADVICE)


@functools.lru_cache(maxsize=4)
def _tables(lowerings: tuple[Lowering, ...], opset: int, _has_torchvision: bool) -> tuple[Any, dict[Any, Any]]:
    """PyTorch registers torchvision's operators only once it has been imported."""
    registry = _registration.ONNXRegistry.from_torchlib(opset)
    for translations in (size_arithmetic.TRANSLATIONS, *(lowering.translations for lowering in reversed(lowerings))):
        for target, function in translations.items():
            registry.register_op(target, function)
    implemented = set(_decomp.get_onnx_implemented_overloads(registry))
    return registry, _decomp.create_onnx_friendly_decomposition_table(implemented)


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


def _stand_in(value: Any, opset: Any) -> Any:
    """Takes the place of a node that failed, so that the nodes after it can be tried too."""
    if isinstance(value, (list, tuple)):
        return [_stand_in(item, opset) for item in value]
    tensor = _tensors.SymbolicTensor(opset, name="untranslated")
    _core._set_shape_type(tensor, value, complex_to_float=True)
    return tensor


def _node_behind(error: BaseException | None) -> torch.fx.Node | None:
    """The FX node that an interpreter was running when it failed."""
    found = None
    while error is not None and found is None:
        traceback = error.__traceback__
        while traceback:
            frame = traceback.tb_frame
            if frame.f_code.co_name in ("run_node", "run"):
                node = frame.f_locals.get("n") or frame.f_locals.get("node")
                found = node if isinstance(node, torch.fx.Node) and node.meta.get("stack_trace") else found
            traceback = traceback.tb_next
        error = error.__cause__
    return found
