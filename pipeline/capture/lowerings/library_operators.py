"""Operators that a model defines in Python, with `torch.library`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from .. import torch_compat
from ..libraries import GROUPED_PRODUCT_OPERATORS
from ..lowering import Lowering
from .grouped_product import grouped_product

_TRANSLATED = ("aten", "prims", "export", "onnx", "onnx_symbolic", "quantized_decomposed", "torchvision", "pth2trt")
"""The exporter knows these namespaces. Some of their kernels are mere placeholders."""

LIBRARY_OPERATORS = Lowering(
    "library-operators",
    """Traces an operator that was defined with `torch.library` through its CPU kernel.

    The exporter keeps such an operator whole, and has no ONNX form for it. The kernel must be written in Python, with
    torch operators; it needs no fake kernel. An operator that another lowering names is left to that one.
    """,
)


def with_library_operators(lowerings: Sequence[Lowering]) -> list[Lowering]:
    """Fills that lowering with the operators that are defined by now."""
    taken = {target for each in lowerings for target in (*each.calls, *each.decompositions, *each.translations)}
    named = {name for each in lowerings for name in each.symbolics}
    operators = tuple(
        operator
        for operator in torch_compat.python_operators(_TRANSLATED)
        if taken.isdisjoint((operator, operator.overloadpacket)) and operator.name() not in named
    )
    return [_through_kernels(operators) if each is LIBRARY_OPERATORS else each for each in lowerings]


@functools.lru_cache(maxsize=1)
def _through_kernels(operators: tuple[Any, ...]) -> Lowering:
    """Cached, since the exporter's tables are built again for each new lowering."""
    calls: dict[Any, Any] = {}
    for operator in operators:
        kernel = functools.partial(operator.redispatch, torch.DispatchKeySet(torch.DispatchKey.CPU))
        calls[operator] = grouped_product if operator.name() in GROUPED_PRODUCT_OPERATORS else kernel
        if len(operator.overloadpacket.overloads()) == 1:
            calls[operator.overloadpacket] = calls[operator]
    return replace(LIBRARY_OPERATORS, calls=calls)
