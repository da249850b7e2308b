"""Tells the user of every node that the target rejects and that no rule could mend."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ..errors import Diagnostic
from ..graph.builder import Context
from ..graph.ir import Body, Node
from .capabilities import rejection
from .driver import Driver
from .rule import GraphFunction, Rule
from .rules import RULES


def rejections(graph: Body, target: str) -> set[tuple[str, str]]:
    """The name of each node that the target rejects, with the reason."""
    return {(node.name, reason) for node in graph.walk() if (reason := rejection(node, target))}


def mend_rejected(context: Context, passed: Collection[tuple[str, str]] = ()) -> list[Diagnostic]:
    """Holds a graph that was changed after `fix` to the capability table, editing it in place.

    The built-in rules for rejected nodes are applied, and no others, which would undo casts that were put in on
    purpose. Returns a diagnostic at the model's line for whatever is still rejected, but for the `passed` rejections.
    """
    rules, off = [rule for rule in RULES if rule.only_if_rejected], context.settings.disable
    driver = Driver(context, [rule for rule in rules if rule.name not in off], passed=passed)
    driver.run()
    return find_blockers(driver, [rule for rule in rules if rule.name in off])


def find_blockers(driver: Driver, disabled: Sequence[Rule]) -> list[Diagnostic]:
    """One for each line of the model and reason, however many nodes that line made."""
    found: dict[object, Diagnostic] = {}
    for node in driver.context.graph.walk():
        if reason := driver.rejection(node):
            source = node.source
            place = (source.file, source.line, str(source.caller)) if source else node.name.partition("~")[0]
            found.setdefault((reason, place), _describe(node, reason, driver, disabled))
    return list(found.values())


def _describe(node: Node, reason: str, driver: Driver, disabled: Sequence[Rule]) -> Diagnostic:
    declined = driver.declined.get(node, {})
    meant = {rule.name for rule in driver.rules if rule.phase == "lower"}
    reasons = {name: decline for name, decline in declined.items() if name in meant}
    notes = [f"the rule `{name}` does not apply: {decline.reason}" for name, decline in reasons.items()]
    notes += [
        f"the rule `{rule.name}` is switched off by fix.disable"
        for rule in disabled
        if node.full_name in rule.operators
    ]
    changers = (step.rule for step in driver.steps if isinstance(step.rule, GraphFunction) and step.node == node.name)
    notes += [f"the rule `{rule.name}` made or changed this node" for rule in changers]
    if node.source is None:
        notes.append(f"the node is {node.name!r}")
    advice = next((decline.help for decline in reasons.values() if decline.help), "")
    general = "write this line with other operators, or add a rule of your own under fix.rules"
    return Diagnostic(reason, node.source, tuple(notes), advice or general)
