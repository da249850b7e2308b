"""Tells of a fault: the model's line, and files that show it with no model and no pth2trt."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path

from ...errors import Diagnostic, SourceLine, call_chain
from ...graph.arrays import save_arrays
from ...graph.files import write_graph
from ...graph.passes import copy_document
from ..profiles import all_profiles, shape_range
from .parts import run_on_cpu, widened
from .search import Fault

_MOST_NAMED = 6


def operators_of(fault: Fault) -> list[str]:
    return [node.op for node in fault.steps]


def line_of(fault: Fault) -> SourceLine | None:
    return next(filter(None, (node.source for node in reversed(fault.steps))), None)


def locate(symptom: Diagnostic, fault: Fault, graph: Path) -> Diagnostic:
    """The symptom, at the line of the first wrong result."""
    last, named = fault.steps[-1], [_with_line(node.op, node.source) for node in fault.steps[-_MOST_NAMED:]]
    notes = [f"TensorRT first goes wrong at the {last.op} node {last.name!r}"]
    if not fault.is_smallest:
        notes[0] += ", or before it: the search ran out of `build.timeout`"
    count = f"{len(fault.steps)} operators, ending in " if len(fault.steps) > len(named) else ""
    notes.append(f"{graph.name} shows it with {count}{', '.join(named)}")
    return replace(symptom, where=line_of(fault), notes=(*symptom.notes, *notes), help="")


def _with_line(operator: str, source: SourceLine | None) -> str:
    return f"{operator} ({call_chain(source)[-1]})" if source else operator


def write_evidence(fault: Fault, graph: Path, machine: str) -> None:
    """The part, and beside it the inputs by name, the right outputs under `expected/` and the GPU's under `engine/`."""
    part = fault.part
    document, specs = copy_document(part.document), [s for s in part.config.profile.inputs if s.name in part.feed]
    profiles = [
        {spec.name: dict(zip(("min", "opt", "max"), shape_range(spec, profile), strict=True)) for spec in specs}
        for profile in all_profiles(part.config.profile, part.config.build.profiles)
    ]
    document.header.doc_string = json.dumps({"fails_on": machine, "strongly_typed": True, "profiles": profiles})
    write_graph(document, graph)
    expected = run_on_cpu(part.document, part.feed, [value.name for value in part.document.graph.outputs])
    outputs = {f"expected/{name}": array for name, array in expected.items()}
    outputs |= {f"engine/{name}": widened(array) for name, array in fault.got.items()}
    save_arrays(graph.with_suffix(".npz"), part.feed | outputs)
