"""What a rule is, and everything that one needs to import."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from ..graph.builder import Builder
from ..graph.ir import Body, Decline, Node, Shape, Value
from ..graph.sizes import Expr, Size

__all__ = ["Body", "Builder", "Decline", "Expr", "Node", "Replacement", "Rule", "Shape", "Size", "Value", "rule"]

Replacement: TypeAlias = "Value | Sequence[Value | None] | Mapping[Value, Value] | None"
"""What replaces the outputs (or, in a mapping, any tensors); None where the pattern is not there."""
Rewrite = Callable[[Node, Builder], Replacement]
Phase = Literal["simplify", "lower", "finish"]
PHASES: tuple[Phase, ...] = ("simplify", "lower", "finish")


@dataclass(frozen=True)
class Rule:
    """One rewrite of the ONNX graph. Make it with `@rule`."""

    name: str
    operators: tuple[str, ...]
    """The operators that it is tried on; `*` means all. One outside the standard domain is `domain::Name`."""
    rewrite: Rewrite
    description: str
    phase: Phase = "lower"
    """A phase starts once the earlier ones have nothing left to do, and their rules stay on."""
    only_if_rejected: bool = False
    """Tried only on nodes that the capability table says the target rejects."""


@dataclass(frozen=True)
class GraphFunction:
    """A plain function of one `gs.Graph`, named under `fix.rules`. It is called once for a graph, before any Rule."""

    name: str
    function: Callable[[Any], object]
    description: str


def kebab_case(identifier: str) -> str:
    return identifier.strip("_").replace("_", "-")


def rule(
    *operators: str, name: str = "", phase: Phase = "lower", only_if_rejected: bool = False
) -> Callable[[Rewrite], Rule]:
    """Makes a rule of a function, which reads the node, edits nothing, and builds a replacement or raises Decline."""
    if phase not in PHASES or not operators or not all(isinstance(operator, str) for operator in operators):
        raise TypeError(f'write @rule("Operator", ...), with a phase out of {", ".join(PHASES)} if any')

    def decorate(rewrite: Rewrite) -> Rule:
        label = name or kebab_case(rewrite.__name__)
        return Rule(label, operators, rewrite, inspect.getdoc(rewrite) or "", phase, only_if_rejected)

    return decorate
