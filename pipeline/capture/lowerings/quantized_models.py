"""Models that PyTorch's own quantisation has converted to int8."""

from __future__ import annotations

from typing import Any

import torch

from ...errors import Diagnostic, SourceLine
from ..lowering import Lowering

_INT8_LAYERS = ("torch.ao.nn.quantized", "torch.ao.nn.intrinsic.quantized")


def refusal_of_int8_layers(model: torch.nn.Module, where: SourceLine | None) -> Diagnostic | None:
    """Their weights are packed for PyTorch's CPU kernels, and their activations are tensors that cannot be traced."""
    layers = {path: type(m) for path, m in model.named_modules() if type(m).__module__.startswith(_INT8_LAYERS)}
    if not layers:
        return None
    named = ", ".join(f"{path or 'the model'} ({kind.__name__})" for path, kind in list(layers.items())[:3])
    return Diagnostic(
        "torch.ao has converted this model to PyTorch's own int8 kernels, which cannot be exported",
        where,
        (f"{len(layers)} of its layers are quantised, such as {named}",),
        "give the float model with `precision: int8` and `data`; or, to keep scales that were trained, give the model "
        "from before `convert`, after `model.apply(torch.ao.quantization.disable_observer)`",
    )


def _clamping_first(program: Any) -> Any:
    graph = program.graph_module.graph
    narrow = [node for node in graph.nodes if _quantizes_to_part_of_its_type(node)]
    for node in narrow:
        x, scale, zero, low, high, _ = node.args
        with graph.inserting_before(node):
            clamped = graph.call_function(
                torch.ops.aten.clamp.default, (x, (low - zero) * scale, (high - zero) * scale)
            )
        clamped.meta = node.meta | {"val": x.meta["val"]}
        node.update_arg(0, clamped)
    if not narrow:
        return program
    program.graph_module.recompile()
    return program.run_decompositions({})


def _quantizes_to_part_of_its_type(node: Any) -> bool:
    if str(node.target) != "quantized_decomposed.quantize_per_tensor.default" or node.args[5].is_floating_point:
        return False
    limits = torch.iinfo(node.args[5])
    return bool(node.args[3:5] != (limits.min, limits.max))


QUANTIZED_RANGES = Lowering(
    "quantized-ranges",
    """Keeps the range of a model from `convert_pt2e` that quantises to fewer levels than its type has.

    Such a model exports as Q/DQ. QuantizeLinear saturates only at its type's limits, so the input is clamped first.
    """,
    rewrite=_clamping_first,
)
