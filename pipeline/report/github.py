"""The job summary and the source-line annotations of GitHub Actions."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import Diagnostic, call_chain
from . import facts
from .result import Result

_MARKS = {"passed": "✅ passed", "failed": "❌ failed", "not_run": "⏭️ not run"}


def render_annotations(result: Result, workspace: Path) -> Iterator[str]:
    for level, diagnostics in (("error", result.errors), ("warning", result.warnings)):
        for diagnostic in diagnostics:
            properties = {**_place(diagnostic, result.source_folder, workspace), "title": f"pth2trt: {result.name}"}
            listed = ",".join(f"{key}={_escaped(value, ':,')}" for key, value in properties.items())
            message = replace(diagnostic, where=None) if "file" in properties else diagnostic
            yield f"::{level} {listed}::{_escaped(facts.plain_diagnostic(message))}"


def _place(diagnostic: Diagnostic, folder: Path | None, workspace: Path) -> dict[str, str]:
    """The innermost line that is in the repository."""
    if folder is None:
        return {}
    for where in call_chain(diagnostic.where):
        path = (folder / where.file).resolve()
        if path.is_file() and path.is_relative_to(workspace.resolve()):
            return {"file": path.relative_to(workspace.resolve()).as_posix(), "line": str(where.line)}
    return {}


def _escaped(text: str, also: str = "") -> str:
    return re.sub(f"[%\r\n{also}]", lambda found: f"%{ord(found[0]):02X}", text)


def render_markdown(result: Result) -> str:
    lines = [f"### pth2trt {result.command}: {_text(result.name)}: {facts.verdict(result)}", ""]
    for diagnostic in result.errors:
        text = facts.plain_diagnostic(diagnostic)
        fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
        lines += [fence, text, fence, ""]
    checks = [(c.name, c.precision, _MARKS[c.status], c.summary) for c in result.checks]
    lines += _table(("check", "precision", "status", "measured"), checks)
    engines = [(e.file, facts.size_text(e.bytes), e.kernels or "", e.runtime) for e in facts.built_engines(result)]
    lines += _table(("engine", "size", "kernels", "loads in"), [] if result.error else engines)
    rules = [(r.name, r.count, ", ".join(map(str, r.lines[:5]))) for r in facts.fired_rules(result)]
    lines += _table(("rule", "times", "source"), rules)
    lines += [f"- ⚠️ {_text(warning.message)}" for warning in result.warnings]
    return "\n".join(lines) + "\n\n"


def _table(heads: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [heads, ["---"] * len(heads), *([_text(str(cell)) for cell in row] for row in rows)]
    return [*("| " + " | ".join(row) + " |" for row in cells), ""] if rows else []


def _text(text: str) -> str:
    flat = " ".join(facts.printable(facts.without_traceback(text)).split())
    return re.sub(r"[\\`*_\[\]|~]", r"\\\g<0>", flat.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"))
