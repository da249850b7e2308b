"""The calls that an engine is checked on, and what it is held to on each kind."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..checks.criteria import Criteria
from ..checks.judge import OutputJudge, Verdict
from ..checks.probes import random_feed
from ..checks.references import Reference, load_references, typical
from ..config import Config, Precision
from ..config.build_section import BuildSettings
from ..errors import Diagnostic
from ..graph.arrays import Feed
from ..graph.floats import FP16
from ..graph.shapes.declared import read_declared
from .profile_check import shapes_agree
from .profiles import Shape, all_profiles, holding
from .trt import RTX, BackendName

_EDGES = "these are edge values, on which a tie or an overflow can go either way on a GPU"


@dataclass(frozen=True)
class Call:
    """One reference, in one of the profiles that take it."""

    reference: Reference
    profile: int
    tuned: bool = False
    """TensorRT-RTX meets a new size with general kernels, and changes to that size's own once it has compiled them."""

    @property
    def label(self) -> str:
        profile = f" in profile {self.profile}" if self.profile else ""
        return self.reference.label + profile + (" with the kernels for that size" if self.tuned else "")


class Expectations:
    """Of the engine of one typed graph."""

    def __init__(
        self, graph: Path, precision: Precision, references: Path, config: Config, backend: BackendName
    ) -> None:
        document, standard = read_declared(graph), limits_of(precision, config.build)
        self.criteria = Criteria.of(document, standard, config.verify)
        # Extreme values test the graph's logic. At low precision they only overflow.
        self.references = [r for r in load_references(references) if r.origin != "stress" or standard == "fp32"]
        self._profiles = all_profiles(config.profile, config.build.profiles)
        self.tuned_references = self._at_opt() if backend == RTX and config.profile.size_count > 1 else []
        """Those that are also run with the kernels for their size. Compiling is slow, so there is at most one."""
        self._half_inputs = {value.name for value in document.graph.inputs if value.facts.dtype == FP16}

    def calls(self, reference: Reference, tuned: bool = False) -> list[Call]:
        return [Call(reference, index, tuned) for index in holding(self._profiles, reference.sizes)]

    def _at_opt(self) -> list[Reference]:
        """Or at another size, where that one has no stored values."""
        opt = self._profiles[0].corner("opt")
        return sorted(typical(self.references), key=lambda reference: reference.sizes != opt)[:1]

    def feed(self, reference: Reference) -> Feed:
        """With the 16-bit inputs of `build.io_dtype`."""
        feed = reference.inputs() if reference.has_values else random_feed(self._profiles[0], reference.sizes)
        return {name: a.astype(np.float16) if name in self._half_inputs else a for name, a in feed.items()}


def limits_of(precision: Precision, settings: BuildSettings) -> Precision:
    """The precision whose limits an engine is held to. TF32 keeps as many bits as fp16."""
    return "fp16" if settings.tf32 and precision == "fp32" else precision


class EngineJudge:
    """Takes any number of calls, then gives one verdict on them all."""

    def __init__(self, criteria: Criteria) -> None:
        self._ordinary, self._edges = OutputJudge(criteria), OutputJudge(criteria)
        self._is_exact = criteria.precision == "fp32"
        self.errors: list[Diagnostic] = []
        """Of calls that gave no values to score."""

    def add(self, call: Call, feed: Feed, got: Feed, want: Feed) -> None:
        if call.reference.origin == "edge":
            self._edges.add(call.label, feed, got, want, scored=self._is_exact)
        else:
            self._ordinary.add(call.label, feed, got, want, scored=self._is_exact or call.reference.is_scored)

    def add_shapes(self, call: Call, shapes: Mapping[str, Shape]) -> None:
        for name, wanted in call.reference.output_shapes.items():
            if not shapes_agree(shapes[name], wanted):
                problem = f"the engine's output {name!r} has shape {list(shapes[name])}, not {list(wanted)}"
                self.errors.append(Diagnostic(f"at {call.label}, {problem}"))

    def verdict(self) -> Verdict:
        verdict = self._ordinary.verdict()
        errors, warnings = [*self.errors, *verdict.errors], list(verdict.warnings)
        if self._is_exact and self._edges.overflowed:
            errors += self._edges.overflowed[:1]
        elif not errors:
            warnings += [replace(found, notes=(_EDGES,), help="") for found in self._edges.verdict().errors]
        return Verdict((*errors,), (*warnings,), verdict.figures, errors[0].message if errors else verdict.summary)
