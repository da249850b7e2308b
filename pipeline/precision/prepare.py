"""Readies the fixed graph for a lower precision."""

from __future__ import annotations

from collections.abc import Mapping

from ..config import Precision
from ..errors import ConversionError, Diagnostic
from ..graph.builder import Builder, Context
from ..graph.ir import Body, Node
from ..graph.passes import make_names_unique
from ..graph.walking import all_bodies
from ..surgery.driver import Driver
from ..surgery.rule import Replacement, rule
from ..surgery.rules.fusion.fold_batch_norm import fold_into_convolution, folded

_OPSETS = {"fp16": 0, "bf16": 22, "int8": 19, "fp8": 19}
"""Conv takes bf16 from opset 22, and Q/DQ take fp16 and fp8 from 19."""
_REDEFINED_IN = {"DFT": 20, "GroupNormalization": 21}


def fold_remaining_norms(context: Context, kept: Mapping[str, Precision]) -> None:
    """Folds the norms that `fix` left, after weights that are shared. The analysis is brought up to date on the way.

    TensorRT would fold them itself in fp32. In 16 bits it would first see each variance rounded, and in 8 bits a norm
    between a convolution and its residual Add hides the block from the placement rules and from equalisation.
    """

    @rule(*fold_into_convolution.operators, name=fold_into_convolution.name)
    def fold(node: Node, op: Builder) -> Replacement:
        convs = [conv for value in node.inputs if (conv := value.made_by("Conv", "ConvTranspose"))]
        if node.name in kept and any(kept.get(conv.name) != kept[node.name] for conv in convs):
            return None
        return folded(node, op, copy_shared_weights=True)

    Driver(context, [fold]).run()
    make_names_unique(context.graph)


def raise_opset(graph: Body, precision: Precision) -> None:
    """From opset 18 to 22 operators only gain types and options, but for the three that are handled here."""
    old, new = graph.opset, max(graph.opset, _OPSETS[precision])
    for node in graph.walk():
        if old < _REDEFINED_IN.get(node.op, 0) <= new:
            problem = f"{precision} needs opset {new}, and this {node.op} cannot be raised from {old}"
            raise ConversionError(Diagnostic(problem, node.source, help=f"set `export.opset: {new}`"))
        if node.op == "GridSample" and "mode" in node.attrs and old < 20 <= new:
            node.attrs["mode"] = node.attrs["mode"].removeprefix("bi")
    for body in all_bodies(graph):
        body.opset = new
