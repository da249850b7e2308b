"""Questions about the nodes of an FX graph that is still being traced."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import torch
from torch.fx import Node

COPYING = frozenset({"to", "to_copy", "type_as", "clone", "detach", "contiguous", "alias"})
RESHAPING = frozenset(
    {"view", "reshape", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "t", "expand", "expand_as", "slice"}
)


def name_of(node: Node) -> str:
    """The operator's, the same for all its overloads and for its in-place form."""
    return str(getattr(node.target, "__name__", node.op)).partition(".")[0].strip("_")


def value_of(node: Any) -> Any:
    return node.meta.get("val") if isinstance(node, Node) else node


def is_tensor(node: Any) -> bool:
    return isinstance(value_of(node), torch.Tensor)


def operand(node: Node, position: int = 0) -> Any:
    return node.args[position] if position < len(node.args) else None


def before(node: Node, names: Collection[str]) -> Node:
    """The node that this one comes from through those operators, by their first operands."""
    while name_of(node) in names and isinstance(operand(node), Node):
        node = operand(node)
    return node
