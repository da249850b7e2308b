"""Finds the fewest variants that are right over the whole profile, and the probes that show it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from ...checks.probes import feed_bytes
from ...config.profile import Sizes
from ...graph.cpu_runner import GraphRunError
from ..diagnose.refusals import too_many_regions
from ..evidence.candidate import Candidate, Failure
from ..evidence.probing import Probe, ProbeSet, extreme_feeds, magnified_feeds
from ..sizes.formula import Formula, all_of, any_of, apply, negation, size
from ..sizes.space import SizeSpace
from ..tracing.guards import Guard
from ..tracing.trace import Trace
from .composer import Case, Composer
from .regions import Region, Regions, not_one
from .variant import Variant

MAX_GUARD_PROBES = 128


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
    _candidates: dict[Variant, Candidate] = field(default_factory=dict)
    _path_finders: dict[Variant, Candidate] = field(default_factory=dict)
    _guard_probes: int = 0

    def search(self) -> Candidate:
        while True:
            self.regions.explore()
            if self._assign():
                break
        cases = self._cases()
        if len(cases) == 1:
            return self._candidate(cases[0].variant)
        shapes = self._output_shapes()
        if shapes and not all(self._has_shape_everywhere(case.variant, shapes) for case in cases):
            self.all_run = cases
        return self.candidate_for(self.composer.joined(cases, shapes, gated=bool(self.all_run)))

    def _has_shape_everywhere(self, variant: Variant, shapes: list[list[Formula]]) -> bool:
        """Whether it gives outputs of the right shape at the other variants' sizes too, as Where needs."""
        candidate = self._candidate(variant)
        if any(array.dtype == bool for array in self.probes.answered[0].outputs.values()):
            return False  # ONNX Runtime has no Where for booleans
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
        """Whether the other side of a branch is only a short cut: it does nothing new, and gives the same values."""
        if variant.decisions or region.variant.decisions or not {*region.variant.operators()} <= {*variant.operators()}:
            return False
        every_other_example = self.space.solve(self.regions.domain(region)).examples[::2]
        for sizes in every_other_example:
            self.probes.at({**region.variant.example, **sizes})
        self._probe_guards(region.variant, region)
        inside = [probe for probe in self._inside(region) if probe.outputs]
        if not inside or self._failures(variant, region):
            return False
        feeds = magnified_feeds(inside[0].inputs)
        wider = [self.probes.call(inside[0].sizes, feed, "stress") for feed in feeds]
        return not any(probe.outputs and self._candidate(variant).compare(probe).problem for probe in wider)

    def _failures(self, variant: Variant, region: Region) -> list[Failure]:
        candidate = self._candidate(variant)
        if len(self.regions.all) > 1:
            examples = self.space.solve(self.regions.domain(region)).examples
            for sizes in (examples[0], examples[-1]):
                self.probes.at({**region.variant.example, **sizes})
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
            if not any(sizes.items() <= probe.sizes.items() for probe in self.probes.all):
                self._guard_probes += 1
                self.probes.at({**example, **sizes})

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
