"""Chooses the rules of one run: the built-in ones and the user's own, less those switched off."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from ..config.fix_section import FixSettings
from ..config.user_code import resolve
from ..errors import Diagnostic, InputError
from .rule import Rule
from .rules import RULES


def all_rules(settings: FixSettings, folder: Path) -> list[Rule]:
    """The user's come first, so that they are tried before a built-in rule of the same phase."""
    rules = [*(rule for spec in settings.rules for rule in _load(spec, folder)), *RULES]
    if repeated := [name for name, count in Counter(rule.name for rule in rules).items() if count > 1]:
        advice = 'give yours another name, as in @rule(..., name="my-rule")'
        raise InputError(Diagnostic(f"fix.rules: two rules are named `{repeated[0]}`", help=advice))
    return rules


def choose_rules(settings: FixSettings, folder: Path) -> tuple[list[Rule], list[Rule]]:
    """The rules that are on, and those that are off."""
    rules = all_rules(settings, folder)
    return [r for r in rules if r.name not in settings.disable], [r for r in rules if r.name in settings.disable]


def _load(spec: str, folder: Path) -> list[Rule]:
    found = resolve(spec, folder)
    rules = list(found) if isinstance(found, (tuple, list)) else [found]
    if not all(isinstance(rule, Rule) for rule in rules):
        advice = 'put @rule("Operator") above the function; `rule` comes from pth2trt'
        raise InputError(Diagnostic(f"fix.rules: `{spec}` is not a rule or a list of rules", help=advice))
    return rules
