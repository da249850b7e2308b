"""The summary, and diagnostics in the style of a compiler."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..errors import Diagnostic, SourceLine, call_chain
from . import facts
from .result import Result

_COLOURS = {"error": "1;31", "failed": "1;31", "warning": "1;33", "not_run": "33", "passed": "32", "title": "1"}
_MOST_ROWS = 8


def _painted(text: str, meaning: str, colour: bool) -> str:
    return f"\x1b[{_COLOURS[meaning]}m{text}\x1b[0m" if colour else text


def render_diagnostic(diagnostic: Diagnostic, level: str, colour: bool = False) -> str:
    places = call_chain(diagnostic.where)
    margin = " " * max((len(str(place.line)) for place in places), default=1)
    first, *rest = facts.without_traceback(diagnostic.message).splitlines() or [""]
    lines = [f"{margin} | {line}" for line in rest]
    for index, place in enumerate(places):
        module = f", in module {place.module}" if place.module else ""
        lead = "called from " if index else ""
        lines.append(f"{margin}--> {lead}{place}{module}")
        if text := place.text.strip().partition("\n")[0][:200]:
            lines += [f"{place.line:>{len(margin)}} | {text}", f"{margin} | {'^' * len(text)}"]
    remarks = [*(("note", note) for note in diagnostic.notes), ("help", diagnostic.help)]
    for kind, remark in remarks:
        if remark := facts.without_traceback(remark):
            lines.append(f"{margin} = {kind}: " + remark.replace("\n", f"\n{margin} |       "))
    return "\n".join([f"{_painted(level, level, colour)}: {facts.printable(first)}", *map(facts.printable, lines)])


def render_summary(result: Result, colour: bool = False) -> str:
    title = _painted(facts.printable(result.name), "title", colour)
    lines = [f"{title}: {_painted(facts.verdict(result), 'failed' if result.error else 'title', colour)}"]
    stages = [(s.stage.replace(".", " "), s.action, f"{s.seconds:.1f} s" if s.seconds else "") for s in result.steps]
    lowerings = [(name, "", "while exporting") for name in facts.details(result, "export").get("lowerings", ())]
    rules = [(rule.name, f"x{rule.count}", _some(rule.lines)) for rule in facts.fired_rules(result)]
    if native := facts.details(result, "fix").get("native"):
        rules.append(("kept for classic TensorRT", "", ", ".join(native)))
    checks = [(c.name, c.precision, facts.STATUS_WORDS[c.status], c.summary) for c in result.checks]
    lines += _section("stages", stages)
    lines += _section("stand-ins", facts.stand_ins(result))
    lines += _section("state and noise", _abridged(facts.state_and_noise(result)))
    lines += _section("rules", lowerings + rules)
    for check, line in zip((None, *result.checks), _section("checks", checks), strict=False):
        word = facts.STATUS_WORDS[check.status] if check else ""
        lines.append(line.replace(word, _painted(word, check.status, colour), 1) if check else line)
    for precision in facts.precisions(result, "precision"):
        pinned = facts.details(result, "precision", precision).get("pinned", ())
        lines += _section(f"config lines that pin the choice of layers at {precision}", [(line,) for line in pinned])
    if not result.error:
        lines += _section("engines", list(_engine_rows(result)))
    if result.folder and not (result.error and result.command == "verify"):
        lines.append(f"  {'kept for debugging in' if result.error else 'files in'} {shown_path(result.folder)}")
    return "\n".join(lines)


def _engine_rows(result: Result) -> Iterator[tuple[str]]:
    for engine in facts.built_engines(result):
        figures = [facts.size_text(engine.bytes)]
        if engine.kernels is not None:
            figures.append(f"{engine.kernels} kernels after fusion")
        if engine.activation_bytes is not None:
            figures.append(f"{facts.size_text(engine.activation_bytes)} of activations")
        if engine.placement:
            figures.append(f"{engine.placement['dla']} layers on DLA and {engine.placement['gpu']} on the GPU")
        yield (f"{engine.file}: {', '.join(figures)}",)
        yield (f"  for {engine.runtime}" + (f", from {engine.graph}" if engine.graph else ""),)
        yield from ((f"  {cure}",) for cure in engine.cures)


def _abridged(rows: list[tuple[str, str, str]]) -> list[tuple[str, str, str]]:
    """A streaming model can have several pairs in each layer."""
    if len(rows) <= _MOST_ROWS:
        return rows
    return [*rows[: _MOST_ROWS - 1], (f"and {len(rows) - _MOST_ROWS + 1} more", "", "")]


def _some(lines: Sequence[SourceLine]) -> str:
    places = list(dict.fromkeys(str(call_chain(line)[-1]) for line in lines))
    return ", ".join(places[:3]) + (f" and {len(places) - 3} more" if len(places) > 3 else "")


def _section(title: str, rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [
        [facts.printable(facts.without_traceback(f"|{cell}")[1:]).replace("\n", " ") for cell in row] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    table = ["    " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    return [f"  {title}", *table] if table else []


def shown_path(path: Path) -> str:
    here = Path(os.getcwd())
    return facts.printable(str(path.relative_to(here) if path.is_relative_to(here) else path))
