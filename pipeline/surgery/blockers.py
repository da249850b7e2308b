"""Tells the user of every node that the target rejects and that no rule could mend."""

from __future__ import annotations

from collections.abc import Sequence

from ..errors import Diagnostic
from ..graph.ir import Node
from .driver import Driver
from .rule import Rule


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
    if node.source is None:
        notes.append(f"the node is {node.name!r}")
    advice = next((decline.help for decline in reasons.values() if decline.help), "")
    general = "write this line with other operators, or add a rule of your own under fix.rules"
    return Diagnostic(reason, node.source, tuple(notes), advice or general)
