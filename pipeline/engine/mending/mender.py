"""Cures one fault after another, until the engine passes its check."""

from __future__ import annotations

import itertools
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ... import progress
from ...checks.check import Check
from ...config import Config
from ...config.profile import TensorSpec
from ...errors import Diagnostic, SourceLine
from ...graph.cpu_runner import GraphRunError
from ...graph.files import Document, write_graph
from ...graph.ir import Value
from ...graph.passes import copy_document
from ...graph.shapes.declared import read_declared
from ..judging import Expectations
from .cures import Cure, CureKind, cures_for
from .evidence import line_of, locate, operators_of, write_evidence
from .failing_call import find_failing_call
from .places import Place, places_like, same_place
from .search import Fault, Search
from .trials import Trials

MOST_FAULTS = 16


@dataclass(frozen=True)
class AppliedCure:
    """As the manifest holds it."""

    cure: CureKind
    description: str
    operators: tuple[str, ...]
    """Those of the smallest graph that shows the fault."""
    source: SourceLine | None
    places: int
    symptom: str
    found_on: str
    outputs: tuple[TensorSpec, ...] = ()
    """Those that it added to the engine. A size that varies is -1."""


@dataclass(frozen=True)
class Mended:
    graph: Path
    """Its engine lies beside it."""
    check: Check
    cures: tuple[AppliedCure, ...]
    warnings: tuple[Diagnostic, ...]


@dataclass(frozen=True)
class _Located:
    search: Search
    fault: Fault


class Mender:
    def __init__(
        self, typed: Path, expectations: Expectations, config: Config, trials: Trials, scratch: Path, machine: str
    ) -> None:
        self._typed, self._expectations, self._config = read_declared(typed), expectations, config
        self._trials, self._scratch, self._machine = trials, scratch, machine
        self._candidates = (scratch / f"mended_{number}.onnx" for number in itertools.count())

    def mend(self, graph: Path, engine: Path, evidence: Path) -> Mended | Diagnostic | None:
        """The mended graph, or the fault that no cure mends, or None if no place was found.

        `evidence` gets the smallest graph of the first fault, or of the one that is left.
        """
        cures: list[AppliedCure] = []
        warnings: list[Diagnostic] = []
        first = located = self._locate(graph, engine)
        while first and located:
            tried: list[str] = []
            outcome = None
            with suppress(TimeoutError):
                if len(cures) < MOST_FAULTS and located.fault.is_smallest:
                    outcome = self._cure(located, [cure.operators for cure in cures], tried)
            told = locate(located.search.failing.symptom, located.fault, evidence)
            if outcome is None:
                write_evidence(located.fault, evidence, self._machine)
                return _uncured(told, tried, len(cures))
            cure, graph, after = outcome
            cures.append(cure)
            warnings.append(_cured(told if located is first else replace(told, notes=told.notes[:-1]), cure))
            if isinstance(after, Check):
                write_evidence(first.fault, evidence, self._machine)
                return Mended(graph, after, tuple(cures), tuple(warnings))
            located = after
        return None

    def _locate(self, graph: Path, engine: Path) -> _Located | None:
        with suppress(GraphRunError, TimeoutError):  # A plugin's operator leaves nothing to compare a part with.
            if failing := find_failing_call(engine, self._typed, self._expectations, self._config, self._trials):
                search = Search(read_declared(graph), failing, self._config, self._trials, self._scratch)
                if search.is_right_on_cpu() and (fault := search.find()):
                    return _Located(search, fault)
        return None

    def _cure(
        self, located: _Located, earlier: list[tuple[str, ...]], tried: list[str]
    ) -> tuple[AppliedCure, Path, Check | _Located] | None:
        """The first cure with which the engine passes, or goes wrong only elsewhere."""
        search, fault = located.search, located.fault
        operators = tuple(operators_of(fault))
        for cure in cures_for(fault.part.document.graph):
            if not self._mends_part(cure, search, fault, tried):
                continue
            document = copy_document(search.document)
            # A fault that has come back at other sizes is not worth a search for each.
            places = places_like(fault.part.document.graph, document.graph, any_sizes=operators in earlier)
            untouched, count = _names_outside(places, document), len(document.graph.outputs)
            if not cure.apply(document, self._config, places):
                continue
            write_graph(document, graph := next(self._candidates))
            after: Check | _Located | None = self._trials.build_and_check(graph)
            if isinstance(after, Check) and after.status != "passed":
                after = self._locate(graph, graph.with_suffix(".engine"))
            if isinstance(after, Check) or (after and after.fault.steps[-1].name in untouched):
                added = tuple(map(_spec, document.graph.outputs[count:]))
                symptom = search.failing.symptom.message
                applied = AppliedCure(
                    cure.kind, cure.description, operators, line_of(fault), len(places), symptom, self._machine, added
                )
                return applied, graph, after
        return None

    def _mends_part(self, cure: Cure, search: Search, fault: Fault, tried: list[str]) -> bool:
        """The part builds far sooner than the whole."""
        part = replace(fault.part, document=copy_document(fault.part.document))
        outputs = [value.name for value in part.document.graph.outputs]
        if not cure.apply(part.document, part.config, [same_place(part.document.graph, part.document.graph)]):
            return False
        progress.note(f"trying to mend the engine by {cure.description}")
        tried.append(cure.description)
        return search.passes(part, outputs)


def _names_outside(places: list[Place], document: Document) -> set[str]:
    inside = {node for place in places for node in place.values()}
    return {node.name for node in document.graph.nodes if node not in inside}


def _spec(value: Value) -> TensorSpec:
    return TensorSpec(value.name, tuple(n if isinstance(n, int) else -1 for n in value.shape), value.dtype.name)


def _cured(told: Diagnostic, cure: AppliedCure) -> Diagnostic:
    message = f"the engine failed on {cure.found_on}, and is mended by {cure.description}"
    notes = [f"before, {told.message}", *told.notes]
    if cure.places > 1:
        notes.append(f"it is done at each of the {cure.places} places that are like this one")
    advice = ""
    if cure.outputs:
        notes.append(f"this changes the engine's outputs: it also has {', '.join(repr(o.name) for o in cure.outputs)}")
        advice = "`load` and `package` allow for that; your own code must give each output a buffer"
    return Diagnostic(message, told.where, tuple(notes), advice)


def _uncured(told: Diagnostic, tried: list[str], cured: int) -> Diagnostic:
    notes = [*told.notes, f"tried in vain: {'; '.join(dict.fromkeys(tried))}" if tried else "no cure was tried"]
    if cured:
        notes.append(f"earlier faults that had a cure: {cured}")
    advice = "write this line with other operators or try another release of TensorRT, and send NVIDIA that file"
    return replace(told, notes=tuple(notes), help=advice)
