"""The TorchScript exporter: for TorchScript files, and for what torch.export cannot take.

It keeps no guards. Its warnings about tensors that were turned into Python values are the only sign of a frozen
branch or size, so each is a blocker unless its line is a mere check.
"""

from __future__ import annotations

import contextlib
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

import onnx_ir as ir
import onnx_ir.passes.common as passes
import torch
from torch.overrides import TorchFunctionMode

from ...config.code_files import owner_of
from ...errors import ConversionError, Diagnostic, SourceLine
from ...graph import provenance
from .. import torch_compat
from ..diagnose.refusals import ExporterFault
from ..diagnose.source_lines import is_model_file, model_stack, summary_of
from ..diagnose.source_reading import is_check
from ..evidence.probing import Probe
from ..loading import without_gpu
from ..lowering import Lowering
from ..model.wrapped import WrappedModel, to_tensor
from ..to_onnx.interface import forget_inner_shapes, name_interface
from ..tracing.trace import Entry, is_dynamic

MAX_OPSET = 20
_FRAME = re.compile(r"^(.+)\((\d+)\): \S+$", re.MULTILINE)
_FROZEN = re.compile(r"Converting a tensor to|Iterating over a tensor|Using len to get")


def export_torchscript(wrapped: WrappedModel, example: Probe, lowerings: Sequence[Lowering], scratch: Path) -> ir.Model:
    profile, outputs = wrapped.profile, list(wrapped.outputs.values())
    opset = min(wrapped.config.export.opset, MAX_OPSET)
    axes = {
        spec.name: {axis: str(size) for axis, size in enumerate(spec.shape) if is_dynamic(size, profile)}
        for spec in profile.inputs
    }
    file = Path(tempfile.mkdtemp(dir=scratch)) / "traced.onnx"
    tensors = tuple(map(to_tensor, example.inputs.values()))
    blockers: list[Diagnostic] = []
    try:
        with torch.no_grad(), without_gpu(), _quiet(), _symbolics(lowerings, opset), _frozen_values(wrapped, blockers):
            entry: Any = Entry(wrapped.model, lambda inputs: tuple(wrapped.select(wrapped.call_model(inputs)))).eval()
            if any(torch_compat.is_torchscript(module) for module in wrapped.model.modules()):
                entry = torch_compat.trace_torchscript(entry, tensors)
            torch.onnx.export(
                entry,
                tensors,
                str(file),
                dynamo=False,
                verbose=True,  # the only way to keep each node's stack
                opset_version=opset,
                input_names=list(axes),
                dynamic_axes=axes,
                operator_export_type=torch.onnx.OperatorExportTypes.ONNX,
            )
    except Exception as error:
        where = _source(wrapped, str(error)) or wrapped.sources.raised(error) or wrapped.definition
        failure = Diagnostic("the TorchScript exporter cannot export this", where, (summary_of(error),))
        if not blockers:
            raise ExporterFault(failure) from error
        blockers.append(failure)
    finally:
        wrapped.state.restore()
    if blockers:
        raise ConversionError(*dict.fromkeys(blockers))
    model = ir.load(file)
    ir.external_data.load_to_model(model)
    return _tidied(model, wrapped, outputs)


def _tidied(model: ir.Model, wrapped: WrappedModel, outputs: list[str]) -> ir.Model:
    graph = model.graph
    for node in graph.all_nodes():
        if source := _source(wrapped, node.doc_string or "", node.name or ""):
            node.metadata_props[provenance.SOURCE_KEY] = provenance.encode(source)
        node.doc_string = None
    graph.doc_string = None
    # The exporter drops an input that nothing reads.
    present = {value.name: value for value in graph.inputs}
    graph.inputs.clear()
    for spec in wrapped.profile.inputs:
        dtype = ir.tensor(torch.empty(0, dtype=getattr(torch, spec.dtype))).dtype
        graph.inputs.append(present.get(spec.name) or ir.val(spec.name, dtype))
    passes.InlinePass()(model)
    name_interface(model, wrapped.profile, outputs)
    forget_inner_shapes(model)
    return model


def _source(wrapped: WrappedModel, stack: str, node_name: str = "") -> SourceLine | None:
    found = wrapped.sources.among((file.strip(), int(line)) for file, line in _FRAME.findall(stack))
    found = found or wrapped.sources.in_traceback(stack)
    # A scope such as `body.1` repeats the name of the container before it.
    scopes = node_name.split("/")[2:-1]
    module = ".".join(scope.removeprefix(f"{outer}.") for outer, scope in zip(["", *scopes], scopes, strict=False))
    return SourceLine(found.file, found.line, found.text, module, found.caller) if found else None


@contextlib.contextmanager
def _symbolics(lowerings: Sequence[Lowering], opset: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name, symbolic in {k: v for lowering in reversed(lowerings) for k, v in lowering.symbolics.items()}.items():
            torch.onnx.utils.register_custom_op_symbolic(name, symbolic, opset)
            stack.callback(torch.onnx.utils.unregister_custom_op_symbolic, name, opset)
        yield


@contextlib.contextmanager
def _frozen_values(wrapped: WrappedModel, blockers: list[Diagnostic]) -> Iterator[None]:
    def on_warning(message: Warning | str, category: type[Warning], *_: Any) -> None:
        if torch_compat.is_tracer_warning(category) and _FROZEN.search(str(message)):
            record(str(message))

    def record(message: str) -> None:
        # The warning's own place may be a method of Tensor, or a wrapper of ours, that the model called.
        frames = (frame for frame in model_stack(sys._getframe()) if not _is_relay(frame))
        if (caller := next(frames, None)) is None:
            return
        file, line = caller.f_code.co_filename, caller.f_lineno
        if is_model_file(file) and not is_check(file, line):
            blockers.append(
                Diagnostic(
                    "the TorchScript tracer would freeze a tensor's value or size here, for every other input",
                    wrapped.sources.here() or wrapped.sources.line(file, line),
                    (message.split(". ")[0],),
                    "keep the value a tensor, or use `export.exporter: auto`, which exports each side of a branch",
                )
            )

    class SilentTests(TorchFunctionMode):
        """These return a Python bool, and the tracer says nothing."""

        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if getattr(func, "__name__", "") in ("equal", "allclose"):
                record("Converting a tensor to a Python boolean")
            return func(*args, **(kwargs or {}))

    with warnings.catch_warnings(), SilentTests():
        warnings.simplefilter("always")
        warnings.showwarning = on_warning  # type: ignore[assignment]
        yield


def _is_relay(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__", "")
    is_ours_or_pythons = owner_of(frame.f_code.co_filename) in ("pth2trt", "python")
    return is_ours_or_pythons or module in (torch_compat.TENSOR_METHODS_MODULE, "torch.overrides")


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter prints its graph from C++, past `sys.stdout`."""
    sys.stdout.flush()
    saved = os.dup(1)
    try:
        with open(os.devnull, "w") as sink:
            os.dup2(sink.fileno(), 1)
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
