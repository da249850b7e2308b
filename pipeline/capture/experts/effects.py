"""Whether an expert's pass changes anything when it has no tokens."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch.fx import Node

from .. import torch_compat
from .nodes import COPYING, RESHAPING, before, is_tensor, name_of, operand, value_of

_PLACE_OF_SELECTION = {
    **dict.fromkeys(("index_put", "masked_fill", "masked_scatter"), 1),
    **dict.fromkeys(("index_add", "index_copy", "index_fill", "index_reduce"), 2),
    **dict.fromkeys(("scatter", "scatter_add", "scatter_reduce"), 2),
}
_KEEPING_ZEROS = COPYING | RESHAPING | {"sum", "any", "amax", "div", "neg"}
_PICKING_AN_EXPERT = frozenset({"eq", "ne", "gt", "ge", "select", "index"})


def change_nothing_when_idle(passes: Sequence[Sequence[Node]], results: Sequence[Node]) -> bool:
    """Given the nodes of each pass through one piece of the model, and those of the model's results."""
    read = [{each for node in nodes for each in (node, *node.all_input_nodes)} for nodes in passes]
    sizes = [{size for node in nodes for size in _data_sizes(node)} for nodes in read]
    shared_nodes, shared_sizes = _in_several(read), _in_several(sizes)
    judged = [_Pass(set(nodes), own - shared_sizes, shared_nodes) for nodes, own in zip(passes, sizes, strict=True)]
    verdicts = [verdict for each in judged for verdict in each.harmless_effects(results)]
    return bool(verdicts) and all(verdicts)


@dataclass(frozen=True)
class _Pass:
    nodes: set[Node]
    own_sizes: set[Any]
    """Those that depend on the data and belong to no other pass, and so count this expert's tokens."""
    shared: set[Node]

    def harmless_effects(self, results: Sequence[Node]) -> Iterator[bool]:
        """A verdict on each write to an older tensor, and on each tensor that outlives the pass."""
        for node in self.nodes:
            if node.op != "call_function" or not is_tensor(node):
                continue
            readers = [user for user in node.users if user not in self.nodes and is_tensor(user)]
            if _writes(node) and _storage_of(node) not in self.nodes:
                yield self._is_empty(node) or self._leaves_as_it_was(node)
            elif self._is_empty(node) and (readers or node in results):
                yield node not in results and all(map(self._may_read_nothing, readers))
            elif readers or node in results:
                yield self._leaves_as_it_was(node)

    def _may_read_nothing(self, reader: Node) -> bool:
        return self._is_empty(reader) or name_of(reader) in ("cat", "concat", *_PLACE_OF_SELECTION)

    def _is_empty(self, node: Any) -> bool:
        return not self.own_sizes.isdisjoint(_data_sizes(node))

    def _vanishes(self, node: Any) -> bool:
        """Whether it is empty or all zeros, as this expert's mask is, and any product with that."""
        if isinstance(node, (list, tuple)):
            return any(map(self._vanishes, node))
        if not (isinstance(node, Node) and is_tensor(node)) or node in self.shared:
            return False
        name = name_of(node)
        if self._is_empty(node):
            return True
        if name in ("mul", "and", "bitwise_and", "logical_and"):
            return self._vanishes(node.args)
        if name in _KEEPING_ZEROS:
            return self._vanishes(operand(node))
        return name in _PICKING_AN_EXPERT and before(operand(node), COPYING | RESHAPING).op == "call_function"

    def _leaves_as_it_was(self, node: Any) -> bool:
        """Whether it is then a tensor from before the pass."""
        if node not in self.nodes:
            return isinstance(node, Node)
        name, first, second = name_of(node), operand(node), operand(node, 1)
        if name in _PLACE_OF_SELECTION:
            return self._vanishes(operand(node, _PLACE_OF_SELECTION[name])) and self._leaves_as_it_was(first)
        if name == "where":
            return self._vanishes(first) and self._leaves_as_it_was(operand(node, 2))
        if name in ("add", "sub") and self._vanishes(second) and self._leaves_as_it_was(first):
            return True
        if name == "add":
            return self._vanishes(first) and self._leaves_as_it_was(second)
        return name in COPYING | RESHAPING | {"select"} and self._leaves_as_it_was(first)


def _data_sizes(node: Any) -> set[Any]:
    sizes = value_of(node).shape if is_tensor(node) else ()
    return {torch_compat.expression_of(size) for size in sizes if torch_compat.depends_on_values(size)}


def _in_several(sets: Sequence[set[Any]]) -> set[Any]:
    return {member for member, count in Counter(each for members in sets for each in members).items() if count > 1}


def _writes(node: Node) -> bool:
    return torch_compat.is_overload(node.target) and torch_compat.writes_to_an_argument(node.target)


def _storage_of(node: Node) -> Node:
    """The node that made the memory which this one views or writes to."""
    while _writes(node) or getattr(node.target, "is_view", False) or name_of(node) == "getitem":
        node = operand(node)
    return node
