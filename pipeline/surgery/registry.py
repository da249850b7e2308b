"""Gathers the rules of one run: the built-in ones and the user's own."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ..config.fix_section import FixSettings
from ..config.user_code import resolve
from ..errors import Diagnostic, InputError
from .rule import GraphFunction, Rule, kebab_case
from .rules import RULES


def all_rules(settings: FixSettings, folder: Path) -> list[Rule | GraphFunction]:
    """The user's come first, so that they are tried before a built-in rule of the same phase."""
    rules = [*(rule for spec in settings.rules for rule in _load(spec, folder)), *RULES]
    if repeated := [name for name, count in Counter(rule.name for rule in rules).items() if count > 1]:
        advice = 'rename your function, or give it another name as in @rule(..., name="my-rule")'
        raise InputError(Diagnostic(f"fix.rules: two rules are named `{repeated[0]}`", help=advice))
    return rules


def _load(spec: str, folder: Path) -> list[Rule | GraphFunction]:
    found = resolve(spec, folder)
    if isinstance(found, (tuple, list)):
        return [_as_rule(item, spec, f"{spec}_{number}") for number, item in enumerate(found, 1)]
    return [_as_rule(found, spec, spec)]


def _as_rule(item: object, spec: str, place: str) -> Rule | GraphFunction:
    """A function that has no name of its own, such as a lambda, is named after its place."""
    if isinstance(item, Rule):
        return item
    if not callable(item) or inspect.isclass(item) or not _takes_one_argument(item):
        advice = 'give a function of one gs.Graph, or put @rule("Operator") from pth2trt above a function of (node, op)'
        problem = f"fix.rules: `{spec}` is not a rule, a function of the graph, or a list of those"
        raise InputError(Diagnostic(problem, help=advice))
    name = getattr(item, "__name__", "")
    if not name.isidentifier():
        name = place.rpartition(":")[2]
    documented = item.func if isinstance(item, partial) else item
    return GraphFunction(kebab_case(name), item, inspect.getdoc(documented) or f"A function of the graph, from {spec}.")


def _takes_one_argument(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        return False
    return True
