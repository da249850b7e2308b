"""JSON and JUnit, for programs."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any
from xml.etree import ElementTree

from ..errors import Diagnostic, call_chain
from . import facts
from .result import Result


def render_json(results: Sequence[Result]) -> str:
    document = {"format": 1, "command": results[0].command, "exit_code": max(r.exit_code for r in results)}
    return json.dumps(document | {"models": [_model(result) for result in results]}, indent=1)


def _model(result: Result) -> dict[str, Any]:
    return {
        "name": result.name,
        "exit_code": result.exit_code,
        **({"quick": True} if result.quick else {}),
        "folder": result.folder and str(result.folder),
        "stages": [asdict(step) for step in result.steps],
        "checks": [asdict(check) for check in result.checks],
        "rules": facts.details(result, "fix").get("fired", []),
        "engines": {precision: result.manifest["engines"][precision] for precision in result.engines},
        "errors": [asdict(error) for error in result.errors],
        "warnings": [asdict(warning) for warning in result.warnings],
    }


def render_junit(results: Sequence[Result]) -> bytes:
    root = ElementTree.Element("testsuites", name="pth2trt")
    root.extend(map(_suite, results))
    for element in (root, *root):
        for total, tag in {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
            element.set(total, str(sum(1 for _ in element.iter(tag))))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def _suite(result: Result) -> ElementTree.Element:
    name = facts.printable(result.name)
    suite = ElementTree.Element("testsuite", name=name, time=f"{sum(step.seconds for step in result.steps):.2f}")
    for check in result.checks:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=f"{check.name} {check.precision}")
        if check.status == "failed":
            _add_problem(case, "failure", check.errors or (Diagnostic(check.summary),))
        elif check.status == "not_run":
            ElementTree.SubElement(case, "skipped", message=facts.printable(check.summary))
        else:
            ElementTree.SubElement(case, "system-out").text = facts.printable(check.summary)
    # A refusal or bad input comes before any check, and must not leave the report green.
    if result.errors and all(check.status != "failed" for check in result.checks):
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=result.command)
        _add_problem(case, "failure" if result.exit_code == 1 else "error", result.errors)
    return suite


def _add_problem(case: ElementTree.Element, tag: str, problems: Sequence[Diagnostic]) -> None:
    element = ElementTree.SubElement(case, tag, message=facts.plain_diagnostic(problems[0]).partition("\n")[0])
    element.text = "\n\n".join(map(facts.plain_diagnostic, problems))
    if problems[0].where:
        where = call_chain(problems[0].where)[-1]
        case.attrib |= {"file": facts.printable(where.file), "line": str(where.line)}
