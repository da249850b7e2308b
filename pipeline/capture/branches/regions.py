"""Divides the profile into regions, in each of which Python takes the same branches."""

from __future__ import annotations

from dataclasses import dataclass, field

from ...config.profile import Sizes, describe
from ...errors import ConversionError, Diagnostic
from ..diagnose.refusals import frozen_sizes, too_many_regions, untraceable
from ..evidence.probing import ProbeSet
from ..sizes.formula import Formula, all_of, any_of, apply, negation, size
from ..sizes.space import SizeSpace
from ..tracing.guards import Guard
from ..tracing.trace import Tracer
from .variant import Variant, trace_variant

_TRACES_PER_VARIANT = 4


class NeedsSymbolicBuiltins(Exception):
    """Python froze a size in a module where that can be prevented. The search starts again."""


@dataclass(eq=False)
class Region:
    """Regions are tried in order: one holds the sizes that meet its binding guards and no earlier region's."""

    variant: Variant
    proven_harmful: list[Guard] = field(default_factory=list)
    rejected: bool = False
    """The model itself raises here."""


class Regions:
    def __init__(self, tracer: Tracer, space: SizeSpace, probes: ProbeSet, max_variants: int) -> None:
        self._tracer, self._space, self._probes, self._max_variants = tracer, space, probes, max_variants
        self.all: list[Region] = []

    def violated(self, region: Region) -> list[Guard]:
        """The guards that fail at some declared size."""
        return [guard for guard in region.variant.guards if not self._space.always(guard.condition)]

    def binding(self, region: Region) -> list[Guard]:
        """The guards outside which the trace is taken to say nothing. The others are probed."""
        violated = self.violated(region)
        # A call that raises has just recorded the check that it failed.
        last = violated[-1:] if region.rejected else []
        own = [guard for guard in violated if guard.kind != "operator" or _pins_a_dimension(guard)]
        return list(dict.fromkeys([*own, *last, *region.proven_harmful]))

    def condition(self, region: Region) -> Formula:
        return all_of(guard.condition for guard in self.binding(region))

    def domain(self, region: Region) -> Formula:
        earlier = self.all[: self.all.index(region)]
        return all_of([self.condition(region), *(negation(self.condition(other)) for other in earlier)])

    def containing(self, sizes: Sizes) -> Region | None:
        return next((region for region in self.all if self.condition(region).at(sizes)), None)

    def add(self, example: Sizes) -> Region:
        self._space.anchors.append(example)
        self._probes.at(example, spare=True)
        variant = trace_variant(self._tracer, example, self._max_variants)
        rejected = variant.failed is not None and self._probes.at(example).raised is not None
        region = Region(variant, rejected=rejected)
        self._keep_sizes_symbolic(region)
        if variant.failed and not rejected:
            raise untraceable(variant, self._tracer.wrapped)
        self.all.append(region)
        return region

    def explore(self) -> None:
        """Trace the model again wherever a binding guard fails, until every declared size is in a region."""
        while examples := self._space.solve(negation(any_of(map(self.condition, self.all)))).examples:
            self._refuse_frozen_sizes()
            if len(self.all) >= _TRACES_PER_VARIANT * self._max_variants:
                raise too_many_regions(self.branching(), self._space, self.all[0].variant.example, self._max_variants)
            example = self._plainest([{**self.all[0].variant.example, **sizes} for sizes in examples])
            if not self.condition(self.add(example)).at(example):
                message = f"PyTorch's own guards do not hold at {describe(example)}, where it traced the model"
                raise ConversionError(Diagnostic(message, self._tracer.wrapped.definition))

    def branching(self) -> list[Guard]:
        return [guard for region in self.all if not region.rejected for guard in self.binding(region)]

    def _plainest(self, examples: list[Sizes]) -> Sizes:
        """One that is cheap to run and invites no short cut: no 0 or 1, and no two sizes alike."""
        budget = self._probes.budget.bytes // 16

        def badness(sizes: Sizes) -> tuple[bool, int, int, int]:
            cost = self._probes.budget.footprint(sizes).largest_tensor
            ones = sum(value < 2 for value in sizes.values())
            return cost > budget, ones, -len(set(sizes.values())), cost if cost > budget else 0

        middle = len(examples) // 2  # of equally good ones, a size well inside the range
        return min([*examples[middle:], *examples[:middle]], key=badness)

    def _keep_sizes_symbolic(self, region: Region) -> None:
        if self._tracer.shadow(self.violated(region)):
            raise NeedsSymbolicBuiltins

    def _refuse_frozen_sizes(self) -> None:
        """A size that was read as a number needs a variant for each of its values."""
        for region in [region for region in self.all if not region.rejected]:
            guards = self.binding(region)
            frozen = [guard for guard in guards if guard.is_freezing]
            within = all_of(guard.condition for guard in guards if guard not in frozen)
            frozen_values = [guard.condition.args[0] for guard in frozen]
            is_general = any(
                other is not region and not any(guard.is_freezing for guard in self.binding(other))
                for other in self.all
            )
            if frozen and not is_general and self._space.has_more_values(frozen_values, within, self._max_variants):
                raise frozen_sizes(frozen, self._space, region.variant.example)


def _pins_a_dimension(guard: Guard) -> bool:
    return guard.is_freezing and guard.condition.args[0].op == "size"


def not_one(name: str) -> Guard:
    return Guard(apply("!=", size(name), 1), "operator")
