"""Writes docs/rules.md: python tests/support/rules_reference.py"""

from itertools import groupby
from pathlib import Path

from pth2trt.pipeline.tools.explain import explain, operators_of

PAGE = Path(__file__).parents[2] / "docs" / "rules.md"
INTRODUCTION = """\
# Rules and lowerings

A **rule** rewrites the ONNX graph during `fix`. A **lowering** acts during `export`, where no ONNX would come out or
the meaning would be lost on the way. `pth2trt explain NAME` prints the same text, `fix.disable` switches any of them
off, and [extending.md](extending.md) shows how to add your own.

This page is the output of `python tests/support/rules_reference.py`.
"""


def manual_page():
    sections = [INTRODUCTION]
    for family, members in groupby(explain(), lambda entry: entry.family):
        sections.append(f"## {family}\n")
        for entry in members:
            tried = f"\nTried on {operators_of(entry)}.\n" if entry.operators else ""
            sections.append(f"### `{entry.name}`\n\n{entry.description}\n{tried}")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(manual_page(), encoding="utf-8")
