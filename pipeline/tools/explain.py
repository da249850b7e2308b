"""Lists and describes the rules and lowerings."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import chain, groupby
from pathlib import Path
from typing import Literal

from ..capture.lowering import Lowering
from ..config import Config, load_config
from ..config.base import nearest
from ..config.user_code import resolve
from ..errors import Diagnostic, InputError, SourceLine
from ..surgery.registry import all_rules
from ..surgery.rule import GraphFunction, Rule
from ..surgery.rules import FAMILIES, RULES

_OWN = "Your own"


@dataclass(frozen=True)
class Entry:
    name: str
    kind: Literal["rule", "lowering"]
    family: str
    operators: tuple[str, ...]
    """The ONNX operators that a rule is tried on."""
    summary: str
    description: str


def explain(name: str | None = None, config: Path | None = None) -> list[Entry]:
    """Every rule and lowering, with those that the config adds; or the one that is named."""
    entries = _entries(load_config(config) if config else None)
    return [_find(name, entries)] if name else sorted(entries, key=lambda entry: entry.kind != "rule")


def check_disabled(config: Config) -> None:
    """Refuses a name in `fix.disable` that belongs to nothing."""
    for name in config.fix.disable:
        _find(name, _entries(config), "fix.disable: ", config.where("fix", "disable"))


def render(entries: Sequence[Entry]) -> str:
    """One entry in full, or a line for each of several."""
    if len(entries) == 1:
        (entry,) = entries
        tried = f", tried on {operators_of(entry)}" if entry.operators else ""
        return f"{textwrap.fill(f'{entry.name}: a {entry.kind}{tried}', 120)}\n\n{entry.description}"
    width, lines = max(len(entry.name) for entry in entries), []
    for family, members in groupby(entries, lambda entry: entry.family):
        lines += [family, *(f"  {entry.name:<{width}}  {entry.summary}" for entry in members), ""]
    return "\n".join([*lines, "`pth2trt explain NAME` describes one."])


def operators_of(entry: Entry) -> str:
    return "every operator" if "*" in entry.operators else ", ".join(dict.fromkeys(entry.operators))


def _find(name: str, entries: Iterable[Entry], lead: str = "", where: SourceLine | None = None) -> Entry:
    known = []
    for entry in entries:
        if entry.name == name:
            return entry
        known.append(entry.name)
    meant = nearest(name, known)
    advice = f"did you mean `{meant}`?" if meant else "`pth2trt explain` lists them"
    raise InputError(Diagnostic(f"{lead}there is no rule or lowering named `{name}`", where, help=advice))


def _entries(config: Config | None) -> Iterator[Entry]:
    """Lazily and cheapest first: lowerings import PyTorch, and the user's own run the user's code."""
    yield from (_of_rule(rule, family) for family, rules in FAMILIES.items() for rule in rules)
    if find_spec("torch"):
        from ..capture.lowerings import LOWERINGS

        yield from (_of_lowering(lowering, "Lowerings") for lowering in LOWERINGS)
    if config:
        own = (rule for rule in all_rules(config.fix, config.folder) if rule not in RULES)
        found = (resolve(spec, config.folder, config.where("export", "lowerings")) for spec in config.export.lowerings)
        yield from chain(
            (_of_rule(rule, f"{_OWN} rules") for rule in own),
            (_of_lowering(lowering, f"{_OWN} lowerings") for lowering in found if isinstance(lowering, Lowering)),
        )


def _of_rule(rule: Rule | GraphFunction, family: str) -> Entry:
    operators = rule.operators if isinstance(rule, Rule) else ()
    return Entry(rule.name, "rule", family, operators, _summary(rule.description), rule.description)


def _of_lowering(lowering: Lowering, family: str) -> Entry:
    description = inspect.cleandoc(lowering.description)
    return Entry(lowering.name, "lowering", family, (), _summary(description), description)


def _summary(description: str) -> str:
    return " ".join(description.partition("\n\n")[0].split())
