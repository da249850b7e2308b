"""What every form of the report draws from a result."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ..checks.check import Status
from ..config import Precision
from ..errors import Diagnostic, SourceLine, call_chain, source_line_from
from ..store.manifest import StageKind, precisions_among, stage_name
from ..store.state import STATE_ENDING
from .result import Result

STATUS_WORDS = {"passed": "passed", "failed": "FAILED", "not_run": "not_run"}

# Libraries put whole tracebacks in their messages.
_TRACEBACK = re.compile(
    r'(Original )?[Tt]raceback \(most recent call last\):?(\n[ \t].*)*\n?|^ *File ".*", line \d+.*\n?', re.M
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class FiredRule:
    name: str
    count: int
    lines: tuple[SourceLine, ...]


@dataclass(frozen=True)
class BuiltEngine:
    precision: str
    file: str
    bytes: int
    kernels: int | None
    activation_bytes: int | None
    runtime: str
    graph: str
    """Empty for the portable one."""
    placement: dict[str, int] | None
    """How many layers are on DLA, and how many on the GPU."""
    cures: tuple[str, ...]


def printable(text: str) -> str:
    """Names and messages come from the user's files: they must not steer a terminal, or break XML."""
    return _CONTROL.sub("\ufffd", re.sub(r"\x1b\[[0-9;]*m", "", text))


def without_traceback(text: str) -> str:
    return _TRACEBACK.sub("", text).strip()


def size_text(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 1000:
            return f"{count:.0f} {unit}" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.2f} GB"


def status(result: Result) -> Status:
    if result.error:
        return "failed"
    return "not_run" if any(check.status == "not_run" for check in result.checks) else "passed"


def verdict(result: Result) -> str:
    if result.error:
        return {2: "bad input", 3: "this machine lacks something"}.get(result.exit_code, "failed")
    skipped = sorted({check.name for check in result.checks if check.status == "not_run"})
    return ("done, a quick result" if result.quick else "done") + "".join(f", {name} check not run" for name in skipped)


def details(result: Result, kind: StageKind, precision: Precision | None = None) -> dict[str, Any]:
    """Of a stage that this command made or relied on."""
    name = stage_name(kind, precision)
    took_part = any(step.stage == name for step in result.steps)
    return dict(result.manifest.get("stages", {}).get(name, {}).get("details", {})) if took_part else {}


def precisions(result: Result, kind: StageKind) -> tuple[Precision, ...]:
    return precisions_among((step.stage for step in result.steps), kind)


def fired_rules(result: Result) -> Iterator[FiredRule]:
    for firing in details(result, "fix").get("fired", ()):
        lines = {str(line): line for line in map(source_line_from, filter(None, firing["sources"]))}
        yield FiredRule(firing["rule"], firing["count"], tuple(lines.values()))


def stand_ins(result: Result) -> list[tuple[str, str, str]]:
    return [(each["name"], each["kind"], each["detail"]) for each in details(result, "export").get("stand_ins", ())]


def state_and_noise(result: Result) -> list[tuple[str, str, str]]:
    """Each such input of the engine, its form, and where its values come from."""
    if not details(result, "export"):
        return []
    state = [
        (pair, f"state: starts at {_first_text(pair, result.name)}, then the output {pair['output']}")
        for pair in result.manifest.get("state", ())
    ]
    noise = [(draw, f"noise: {draw['distribution']}") for draw in result.manifest.get("noise", ())]
    return [(each["input"], f"{each['dtype']} {shape_text(each['shape'])}", text) for each, text in state + noise]


def _first_text(pair: dict[str, Any], name: str) -> str:
    return f"its values in {name}{STATE_ENDING}" if pair["first"] is None else f"{float(pair['first']):g}"


def shape_text(shape: Iterable[int | str]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def built_engines(result: Result) -> Iterator[BuiltEngine]:
    for precision in precisions(result, "build"):
        built, file = details(result, "build", precision), f"{result.name}.{precision}.engine"
        if built and file in result.manifest["artifacts"]:
            size = result.manifest["artifacts"][file]["bytes"]
            figures = size, built["kernels"], built["activation_bytes"]
            cures = tuple(dict.fromkeys(map(_cure_text, built.get("cures", ()))))
            graph = built["graph"] if built.get("graph", "").endswith(".tensorrt.onnx") else ""
            runtime = built["runtime"]["summary"]
            yield BuiltEngine(precision, file, *figures, runtime, graph, built.get("placement"), cures)


def _cure_text(cure: dict[str, Any]) -> str:
    line = f" at {call_chain(source_line_from(cure['source']))[-1]}" if cure["source"] else ""
    added = "".join(f"; it adds the output {output['name']!r}" for output in cure["outputs"])
    return f"mended{line} by {cure['description']}{added}"


def plain_diagnostic(diagnostic: Diagnostic) -> str:
    return printable(without_traceback(str(diagnostic)))
