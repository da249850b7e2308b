"""Applies rules until none has anything left to do. Only this module edits the graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import onnx_graphsurgeon as gs

from ..errors import ConversionError, Diagnostic, Pth2trtError, SourceLine
from ..graph.builder import Builder, Context
from ..graph.ir import Body, Decline, Node, Value, remove_unused, replace_uses
from ..graph.protos import schema_of
from ..graph.shapes import refresh
from ..graph.shapes.analysis import best_of
from ..graph.surgeon import adopt_tensor
from . import capabilities
from .native import is_native
from .rule import PHASES, GraphFunction, Replacement, Rule

MAX_GENERATIONS = 2000
"""Rules that undo each other would otherwise run for ever."""


@dataclass(frozen=True)
class RuleStep:
    """One rewrite that was made, or one node that a function changed."""

    rule: Rule | GraphFunction
    node: str
    operator: str
    metadata: Mapping[str, str]
    is_native: bool = False
    """Whether classic TensorRT has a layer or a plugin for the node."""


class Driver:
    """Sweeps the graph in order. What a rule builds is visited next, so a chain of rewrites takes a single sweep."""

    def __init__(
        self,
        context: Context,
        rules: Sequence[Rule],
        max_steps: int | None = None,
        earlier: Sequence[RuleStep] = (),
        passed: Collection[tuple[str, str]] = (),
    ) -> None:
        self.context, self.rules, self.max_steps, self.passed = context, rules, max_steps, passed
        self.steps = list(earlier)
        self.declined: dict[Node, dict[str, Decline]] = defaultdict(dict)
        self._active: list[Rule] = []
        self._by_operator: dict[str, list[Rule]] = {}

    def run(self) -> None:
        self.context.graph.cleanup()
        for count in range(1, len(PHASES) + 1):
            self._active = [rule for rule in self.rules if rule.phase in PHASES[:count]]
            self._by_operator = {}
            changed = True
            while changed:
                self.context.memo.clear()
                changed = self._sweep(self.context.graph)

    def rejection(self, node: Node) -> str | None:
        reason = capabilities.rejection(node, self.context.settings.target)
        return None if (node.name, reason) in self.passed else reason

    def _sweep(self, body: Body) -> bool:
        before = len(self.steps)
        waiting, visited = body.nodes[::-1], []
        while waiting:
            node = waiting.pop()
            if node.removed:
                continue
            _drop_unused_outputs(node)
            refresh(node)
            if not _is_decided(node):
                for inner in node.bodies:
                    self._sweep(inner)
                refresh(node)
            built = self._rewrite(node)
            if built is not None:
                waiting += built[::-1]
            visited.append(node)
        body.nodes, body.builder = visited, None
        body.sort()
        return len(self.steps) > before

    def _rewrite(self, node: Node) -> list[Node] | None:
        operator = node.full_name
        if operator not in self._by_operator:
            self._by_operator[operator] = [r for r in self._active if operator in r.operators or "*" in r.operators]
        self.declined.pop(node, None)
        op, is_rejected = Builder(self.context, node), None
        for rule in self._by_operator[operator]:
            if self.max_steps is not None and len(self.steps) >= self.max_steps:
                break
            if rule.only_if_rejected:
                if is_rejected is None:
                    is_rejected = self.rejection(node) is not None
                if not is_rejected:
                    continue
            if pairs := self._attempt(rule, node, op):
                self._commit(node, op, pairs)
                self.steps.append(RuleStep(rule, node.name, node.op, node.metadata, is_native(node)))
                return op.nodes
            if op.nodes:
                op.discard()
                op = Builder(self.context, node)
        return None

    def _attempt(self, rule: Rule, node: Node, op: Builder) -> dict[Value, Value]:
        try:
            pairs = _pairs(node, _call(rule, node, op))
            for old, new in pairs.items():
                _require_same_kind(old, new, op)
        except Decline as decline:
            self.declined[node][rule.name] = decline.with_traceback(None)
            return {}
        except (Pth2trtError, MemoryError):
            raise
        except Exception as error:
            raise rule_fault(rule, node.source, f"failed on {node.op}: {type(error).__name__}: {error}") from error
        if pairs and node.generation > MAX_GENERATIONS:
            raise rule_fault(rule, node.source, f"keeps rewriting {node.op}: it matches what it or another rule builds")
        return pairs

    def _commit(self, node: Node, op: Builder, pairs: dict[Value, Value]) -> None:
        built = set(op.nodes)
        own_uses = [(user, list(user.inputs)) for user in op.nodes if any(value in pairs for value in user.inputs)]
        for old, new in pairs.items():
            if new.producer in built:
                new.name, new.declared = old.name, old.declared
                new.facts = best_of(new.facts, old.facts, op.region)
            replace_uses(old, new)
        for user, inputs in own_uses:
            user.inputs.clear()
            user.inputs.extend(inputs)
        op.discard()
        node.body.nodes += op.nodes
        remove_unused(old.producer for old in pairs)
        successor = next(iter(pairs.values())).producer
        # A copy of a node keeps that node's name; anything else that takes the root's place takes the root's.
        if successor and node.removed and successor in built and "~" in successor.name:
            successor.name = node.name


def rule_fault(rule: Rule | GraphFunction, where: SourceLine | None, problem: str, *notes: str) -> ConversionError:
    advice = f"switch it off with `fix: {{disable: [{rule.name}]}}`"
    return ConversionError(Diagnostic(f"the rule `{rule.name}` {problem}", where, notes, advice))


def _call(rule: Rule, node: Node, op: Builder) -> Replacement:
    try:
        return rule.rewrite(node, op)
    finally:
        if not isinstance(node.body.nodes[-1], Node):
            node.body.adopt_additions()


def _pairs(node: Node, replacement: Replacement) -> dict[Value, Value]:
    if replacement is None:
        return {}
    if isinstance(replacement, Mapping):
        return {old: new for old, new in replacement.items() if old is not new}
    returned = [replacement] if isinstance(replacement, gs.Tensor) else list(replacement)
    values = [adopt_tensor(value) if isinstance(value, gs.Tensor) else value for value in returned]
    pairs = {}
    for index, old in enumerate(node.outputs):
        new = values[index] if index < len(values) else None
        if old.users and not isinstance(new, Value):
            raise TypeError(f"it returned no tensor for output {index}")
        if old.users and new and new is not old:
            pairs[old] = new
    return pairs


def _require_same_kind(old: Value, new: Value, op: Builder) -> None:
    if old.facts.dtype is not None and new.facts.dtype is not None and old.dtype != new.dtype:
        raise TypeError(f"it returned {new.dtype} in place of {old.dtype}")
    if old.facts.shape is None or new.facts.shape is None or old.shape == new.shape:
        return
    if old.rank != new.rank or any(op.region.is_equal(a, b) == 0 for a, b in zip(old.shape, new.shape, strict=True)):
        raise TypeError(f"it returned the shape {list(new.shape)} in place of {list(old.shape)}")


def _is_decided(node: Node) -> bool:
    """An If that will be inlined: its other branch may make no sense at these sizes."""
    return node.op == "If" and node.inputs[0].ints is not None


def _drop_unused_outputs(node: Node) -> None:
    if (
        len(node.outputs) > 1
        and not node.domain
        and not node.attrs.get("training_mode")
        and (schema := schema_of(node.op, node.body.opset))
    ):
        optional = [formal.option == formal.option.Optional for formal in schema.outputs]
        while 1 < len(node.outputs) <= len(optional) and optional[len(node.outputs) - 1] and not node.outputs[-1].users:
            node.outputs.pop()
