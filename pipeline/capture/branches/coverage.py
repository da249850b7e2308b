"""Finds the fewest variants that are right over the whole profile, and the probes that show it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from ...checks.probe_sizes import feed_bytes
from ...config.profile import Sizes
from ...errors import ConversionError
from ...graph.arrays import Feed
from ...graph.cpu_runner import GraphRunError
from ..diagnose.refusals import too_many_regions
from ..evidence.candidate import Candidate, Failure
from ..evidence.probing import Probe, ProbeSet, extreme_feeds
from ..sizes.formula import Formula, all_of, any_of, apply, negation, size
from ..sizes.space import SizeSpace
from ..tracing.guards import Guard
from ..tracing.trace import Trace
from .composer import Case, Composer
from .idle_nodes import fails_somewhere
from .proof import are_same
from .regions import Region, Regions, not_one
from .variant import Variant

MAX_GUARD_PROBES = 128
_MAGNIFICATIONS = (32, 1e4)
"""To pass the limit of any clamp or threshold that the usual range stays within."""


class Unexplained(Exception):
    """A variant is wrong where all its guards hold."""

    def __init__(self, variant: Variant, failures: list[Failure]) -> None:
        super().__init__(failures[0].problem)
        self.variant, self.failures = variant, failures


@dataclass
class Coverage:
    regions: Regions
    composer: Composer
    probes: ProbeSet
    space: SizeSpace
    candidate_for: Callable[[ir.Model], Candidate]
    max_variants: int
    served_by: dict[Region, Variant] = field(default_factory=dict)
    unreached: list[Trace] = field(default_factory=list)
    """Sides of branches on values that no probe took."""
    all_run: list[Case] = field(default_factory=list)
    """The cases, when each had to be a whole copy of the model."""
    unproved: dict[Region, list[Guard]] = field(default_factory=dict)
    """The regions whose side of a branch was dropped on comparisons alone, each with the guards that it breaks."""
    not_joined: str = ""
    """Why, once that has to be allowed."""
    _met_unproved: bool = False
    _candidates: dict[Variant, Candidate] = field(default_factory=dict)
    _path_finders: dict[Variant, Candidate] = field(default_factory=dict)
    _guard_probes: int = 0

    def search(self) -> Candidate:
        """Sides that are not proved alike are joined. Only if that fails may a comparison stand in for the proof."""
        self.regions.explore()
        explored = {region: list(region.proven_harmful) for region in self.regions.all}
        try:
            candidate = self._search()
            if not (self._met_unproved and (failures := candidate.failures(self.probes.all, self.probes))):
                return candidate
            self.not_joined = f"joined, {failures[0].problem}"
        except (ConversionError, Unexplained) as error:
            if not self._met_unproved:
                raise
            self.not_joined = error.diagnostics[0].message if isinstance(error, ConversionError) else str(error)
        self.regions.all, self.all_run = list(explored), []
        for region, harmful in explored.items():
            region.proven_harmful = harmful
        return self._search()

    def _search(self) -> Candidate:
        while True:
            self.regions.explore()
            if self._assign():
                break
        cases = self._cases()
        if len(cases) == 1:
            return self._candidate(cases[0].variant)
        if merged := self.composer.merged(cases):
            candidate = self.candidate_for(merged.model)
            is_sound = merged.runs_everywhere(candidate.path, self.space.profile)
            if is_sound and not candidate.failures(self.probes.all, self.probes):
                return candidate
        shapes = self._output_shapes()
        if shapes and not all(self._has_shape_everywhere(case.variant, shapes) for case in cases):
            self.all_run = cases
        return self.candidate_for(self.composer.joined(cases, shapes, gated=bool(self.all_run)))

    def _has_shape_everywhere(self, variant: Variant, shapes: list[list[Formula]]) -> bool:
        """Whether it gives outputs of the right shape at the other variants' sizes too, as Where needs."""
        candidate = self._candidate(variant)
        if any(array.dtype == bool for array in self.probes.answered[0].outputs.values()):
            return False  # ONNX Runtime has no Where for booleans
        if fails_somewhere(candidate.path, self.space.profile):
            return False
        if not any(guard.condition.op == "==" and not self.space.always(guard.condition) for guard in variant.guards):
            pairs = zip(variant.output_formulas(), shapes, strict=True)
            sizes = [pair for own, wanted in pairs for pair in zip(own, wanted, strict=False)]
            return all(self.space.always(apply("==", *pair)) for pair in sizes) and self._runs_on_probes(candidate)
        # A pinned size is a number in the formulas, but in the graph only where a Reshape holds it.
        return not candidate.has("Reshape") and self._runs_on_probes(candidate)

    def _runs_on_probes(self, candidate: Candidate) -> bool:
        return all(map(candidate.gives_shapes_of, self.probes.answered))

    def _output_shapes(self) -> list[list[Formula]] | None:
        """Over the whole profile, or None where one depends on values."""
        shapes: Any = None
        for region in self.served_by:
            own, here = region.variant.output_formulas(), self.regions.domain(region)
            if any(None in shape for shape in own):
                return None
            shapes = [
                [a if a == b else apply("where", here, a, b) for a, b in zip(mine, others, strict=False)]
                for mine, others in zip(own, shapes or own, strict=True)
            ]
        return list(shapes)

    def _assign(self) -> bool:
        """Give each region a variant. False when a guard proved harmful, so that the regions have changed."""
        self.served_by.clear()
        self.unproved.clear()
        live = [r for r in self.regions.all if not r.rejected and self.space.solve(self.regions.domain(r)).count]
        for region in sorted(live, key=lambda region: -len(region.variant.operators())):
            chosen = list(dict.fromkeys(self.served_by.values()))
            variant = next((other for other in chosen if self._also_serves(other, region)), region.variant)
            if variant is region.variant:
                if len(chosen) >= self.max_variants:
                    example = self.regions.all[0].variant.example
                    raise too_many_regions(self.regions.branching(), self.space, example, self.max_variants)
                if failures := self._failures(variant, region):
                    self._blame(region, failures)
                    return False
            self.served_by[region] = variant
        return True

    def _also_serves(self, variant: Variant, region: Region) -> bool:
        """Whether the region's side of a branch is only a short cut, which gives what this variant gives."""
        own, domain = region.variant, self.regions.domain(region)
        if variant.decisions or own.decisions:
            return False
        if are_same(own.traces[0], variant.traces[0], domain, self.space):
            # That is of the traces. The graph was translated for other sizes, so it is still compared.
            return self.probes.config.quick or self._matches_across(variant, region)
        if not {*own.operators()} <= {*variant.operators()}:
            return False
        # With none of these, Python takes the same path, and it is only PyTorch that made a size a constant.
        home = next(other for other in self.regions.all if other.variant is variant)
        broken = [
            g for g in self.regions.binding(home) if self.space.solve(all_of([domain, negation(g.condition)])).count
        ]
        if broken and not self.not_joined:
            self._met_unproved = True
            return False
        if not (self._matches_across(variant, region) and self._matches_when_magnified(variant, region)):
            return False
        if broken:
            self.unproved[region] = broken
        return True

    def _matches_across(self, variant: Variant, region: Region) -> bool:
        domain = self.regions.domain(region)
        for index, sizes in enumerate(self.space.solve(domain).examples[::2]):
            self.probes.where(domain.at, sizes, region.variant.example, spare=index > 0)
        self._probe_guards(region.variant, region)
        return any(probe.outputs for probe in self._inside(region)) and not self._failures(variant, region)

    def _matches_when_magnified(self, variant: Variant, region: Region) -> bool:
        usual = next(probe for probe in self._inside(region) if probe.outputs)
        wider = (self.probes.call(usual.sizes, _magnified(usual.inputs, k), "stress") for k in _MAGNIFICATIONS)
        return not any(probe.outputs and self._candidate(variant).compare(probe).problem for probe in wider)

    def _failures(self, variant: Variant, region: Region) -> list[Failure]:
        candidate = self._candidate(variant)
        if len(self.regions.all) > 1:
            examples = self.space.solve(domain := self.regions.domain(region)).examples
            self.probes.where(domain.at, examples[0], region.variant.example)
            self.probes.where(domain.at, examples[-1], region.variant.example, spare=True)
        # What is already known to fail needs no more probes.
        if not (failures := candidate.failures(self._inside(region), self.probes)):
            self._probe_guards(variant, region)
            failures = candidate.failures(self._inside(region), self.probes)
        return failures

    def _inside(self, region: Region) -> list[Probe]:
        domain = self.regions.domain(region)
        return [probe for probe in self.probes.all if domain.at(probe.sizes)]

    def _probe_guards(self, variant: Variant, region: Region) -> None:
        """Probe each guard at both ends of the sizes where it fails, and any size that a string could be tested for."""
        domain = self.regions.domain(region)
        for number in sorted({n for trace in variant.traces for numbers in trace.log.texts.values() for n in numbers}):
            for name in self.space.profile.dims:
                self._probe_where(all_of([domain, apply("==", size(name), number)]), region.variant.example)
        for guard in variant.guards:
            if not self.space.always(guard.condition):
                self._probe_where(all_of([domain, negation(guard.condition)]), region.variant.example)

    def _probe_where(self, condition: Formula, example: Sizes) -> None:
        examples = self.space.solve(condition).examples
        ends = [examples[0], examples[-1]] if examples else []
        for tried, sizes in enumerate([*ends, *examples[1:-1][:4]]):
            seen = [probe for probe in self.probes.answered if condition.at(probe.sizes)]
            if (tried >= len(ends) and seen) or self._guard_probes >= MAX_GUARD_PROBES:
                return
            known = [probe for probe in self.probes.all if sizes.items() <= probe.sizes.items()]
            if not known or not (seen or any(probe.raised for probe in known)):
                self._guard_probes += not known
                self.probes.where(condition.at, sizes, example, spare=bool(seen))

    def _blame(self, region: Region, failures: list[Failure]) -> None:
        """Make the guards that fail where the graph does into the region's borders."""
        variant, failed = region.variant, {failure.probe for failure in failures}
        passed = [probe.sizes for probe in self._inside(region) if probe.outputs and probe not in failed]
        # PyTorch assumes without a guard that a size is not 1, where it squeezes or broadcasts.
        ones = [not_one(name) for name, traced in variant.example.items() if traced != 1]
        blamed: list[Guard] = []
        for failure in failures:
            broken = [g for g in variant.guards if not g.condition.at(failure.probe.sizes)]
            broken += [g for g in ones if not g.condition.at(failure.probe.sizes) and all(map(g.condition.at, passed))]
            if not broken:
                raise Unexplained(variant, failures)
            blamed += [guard for guard in broken if all(map(guard.condition.at, passed))] or broken
        region.proven_harmful += dict.fromkeys(blamed)

    def _candidate(self, variant: Variant) -> Candidate:
        if variant not in self._candidates:
            self._candidates[variant] = self.candidate_for(self.composer.graph(variant))
            if len(variant.traces) > 1:
                self._reach_every_path(variant)
        return self._candidates[variant]

    def trace_taken(self, variant: Variant, probe: Probe) -> Trace:
        with contextlib.suppress(KeyError, GraphRunError):
            return variant.traces[int(self._path_finders[variant].run(probe.inputs)["path"])]
        return variant.traces[0]

    def _reach_every_path(self, variant: Variant) -> None:
        """Random values seldom take the rare side of a branch, so look for values that do."""
        finder = self._path_finders[variant] = self.candidate_for(self.composer.path_finder(variant))
        valid = all_of(guard.condition for guard in variant.guards)
        known = [probe for probe in self.probes.answered if valid.at(probe.sizes)]
        try:
            missing = set(range(len(variant.traces))) - {int(finder.run(p.inputs)["path"]) for p in known}
            for feed in extreme_feeds(known[0].inputs) if known else ():
                if missing and (path := int(finder.run(feed)["path"])) in missing:
                    probe = self.probes.call(known[0].sizes, feed, "stress")
                    if probe.outputs:
                        self.probes.keep(probe)
                        missing.remove(path)
        except GraphRunError:
            return  # the comparison that follows meets the same fault, and reports it
        self.unreached += [variant.traces[index] for index in sorted(missing)]

    def _cases(self) -> list[Case]:
        cases = []
        for variant in dict.fromkeys(self.served_by.values()):
            own = [region for region, server in self.served_by.items() if server is variant]
            lines = (guard.source for region in (*own, *self.served_by) for guard in self.regions.binding(region))
            known = [probe.sizes for region in own for probe in self._inside(region) if probe.outputs]
            smallest = min([variant.example, *known], key=lambda sizes: feed_bytes(self.space.profile, sizes))
            condition = any_of(map(self.regions.domain, own))
            cases.append(Case(condition, variant, next(filter(None, lines), None), smallest))
        # TensorRT-RTX cannot nest choices, so the last case always runs: it should be the usual one.
        return sorted(cases, key=lambda case: bool(case.condition.at(self.space.profile.corner("opt"))))


def _magnified(feed: Feed, scale: float) -> Feed:
    with np.errstate(over="ignore"):
        return {name: np.asarray(x * scale, x.dtype) if "float" in x.dtype.name else x for name, x in feed.items()}
