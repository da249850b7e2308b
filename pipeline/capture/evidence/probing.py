"""Calls the model at chosen sizes and keeps its answers, within the budgets for memory and work."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from ...checks.arbitration import Jittered
from ...checks.compare import kind_of
from ...checks.probe_sizes import halved, probe_sizes
from ...checks.probes import random_feed, scattered_masks
from ...checks.references import ORDINARY, Origin, ReferenceWriter, Rounding, probe_label
from ...checks.state import CarriedState
from ...config import Config
from ...config.profile import Sizes, names_in
from ...data import batches
from ...data.stretching import stretched
from ...errors import SourceLine
from ...graph.arrays import Feed
from ...progress import note
from .budget import Budget
from .sequence import Sequences

DATA_BATCHES = 4
"""How many batches of `data` become references."""
_DATA_BATCHES_WITH_STATE = 16
"""How many the sequence of calls may use."""
MIN_PROBES = 3
_EXTRA_PROBES_WITHOUT_GUARDS = 8
_SEQUENCE_SEEDS = 1 << 20
_ROOMY_BATCH, _ROOMY_SIDE = 3, 9
"""The least sizes at which rows can differ, and a row can hold padding and ties."""
_CHEAP = 0.1
"""In nominal seconds. A model that takes longer on three rows is given edge values on as few as it takes."""


class ModelRaised(Exception):
    def __init__(self, summary: str, where: SourceLine | None) -> None:
        super().__init__(summary)
        self.where = where


@dataclass(frozen=True)
class ReferenceModel:
    run: Callable[[Feed], Feed]
    """Raises ModelRaised."""
    work: Callable[[Feed], float]
    """Of one call, in nominal seconds."""
    jittered: Jittered
    in_float64: Callable[[Feed], Feed | None] | None = None


@dataclass(eq=False)
class Probe:
    """It has outputs, or the model's error, or neither when its size is past the budget."""

    sizes: Sizes
    origin: Origin = "random"
    inputs: Feed = field(default_factory=dict)
    outputs: Feed = field(default_factory=dict)
    raised: ModelRaised | None = None
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The expected output shapes at a size past the budget."""
    pattern: str = ""
    rounding: Rounding = field(default_factory=Rounding)
    always_tied: bool = False
    """Rounding decided the result on all the values that were tried at this size, so it has none."""
    call: int = 0
    """Its place in the sequence of a model with state, from 1."""

    @property
    def label(self) -> str:
        return probe_label(self.sizes, self.origin, self.pattern, self.call)


class ProbeSet:
    def __init__(self, config: Config, reference: ReferenceModel, state: CarriedState | None = None) -> None:
        """Without `state`, it is the pairs that the config names among its inputs."""
        self.profile, self.reference, self.config = config.profile, reference, config
        self.all: list[Probe] = []
        self.varying_axes: set[tuple[str, int]] = set()
        """Axes of outputs that tracing found to vary, though every probe may have given one size."""
        self.redrawn = 0
        """How many probes fell on a near tie, and were drawn again."""
        self.edge_sizes: list[Sizes] = []
        self.edges_set_aside = 0
        """On how many edge values PyTorch raised, was not finite, or was unstable."""
        self.edges_past_budget = 0
        self.budget = Budget(config, self._measure_work)
        self.seed = config.verify.seed * 1000
        pairs = declared_pairs(config)
        self.state = state or (CarriedState(pairs, {}) if pairs else None)
        self._sequences = Sequences(self, self.state) if self.state else None
        self._carried = self.state.pairs if self.state else {}
        count = _DATA_BATCHES_WITH_STATE if self.state else DATA_BATCHES
        self._stream = list(itertools.islice(batches(config, self._carried), count)) if config.data else []
        self._grows = bool(self._sequences and self._sequences.grows)
        if self._sequences and self._grows:
            self._stream = list(self._sequences.carried_through(self._stream))
        self.data = self._stream[:DATA_BATCHES]
        self._spared: list[Probe] = []
        self._seeds = itertools.count(self.seed)

    @property
    def answered(self) -> list[Probe]:
        return [probe for probe in self.all if probe.outputs]

    @property
    def ordinary(self) -> list[Probe]:
        return [probe for probe in self.answered if probe.origin in ORDINARY]

    def at(self, sizes: Sizes, spare: bool = False) -> Probe:
        """The probe at this size, which is made on first use. A `spare` one gets values only if they are cheap."""
        known = next((probe for probe in self.all if probe.sizes == sizes), None)
        if known and (spare or known not in self._spared):
            return known
        if known:
            self._spared.remove(known)
            self.all.remove(known)
        is_spared = spare and not self.is_cheap(sizes) and not self._is_corner(sizes)
        if is_spared or not self._affordable(sizes):
            self.all.append(Probe(sizes))
            self._spared += self.all[-1:] if is_spared else []
            return self.all[-1]
        fitted = next(filter(None, (self._fitted(batch, sizes) for batch in self.data)), None)
        if not fitted and self.config.postprocess and self.data:
            # A trained detector finds nothing in noise, which would leave nothing to compare at this size.
            fitted = self._fitted(stretched(self.data[0], self.profile.shapes_at(sizes)), sizes)
        if not fitted:
            return self.keep(self.call_on_noise(sizes))
        return self.keep(self.call(sizes, self.with_state(fitted, sizes), "data"))

    def where(self, holds: Callable[[Sizes], object], sizes: Sizes, others: Sizes, spare: bool = False) -> Probe:
        """At these sizes of some dimensions. Where that is dear, the `others` shrink as far as the condition holds."""
        usual, smallest = {**others, **sizes}, {**self.profile.corner("min"), **sizes}
        may_shrink = not (spare or self.is_cheap(usual)) and self.profile.allows(smallest) and holds(smallest)
        if may_shrink and (probe := self.at(smallest)).outputs:
            return probe
        return self.at(usual, spare)

    def is_cheap(self, sizes: Sizes) -> bool:
        return not self.config.quick and self.budget.is_cheap(sizes)

    def add_data(self) -> None:
        for batch in self.data[: 1 if self.config.quick else None]:
            sizes = self.profile.sizes_of({name: array.shape for name, array in batch.items()})
            if sizes is not None and self._affordable(sizes) and not self.has(batch):
                self.keep(self.call(sizes, self.with_state(batch, sizes), "data"))

    def add_planned(self, without_guards: bool = False) -> None:
        """`data`, the corners and seeded sizes. Where max has no values, each dimension's largest stands in.

        With guards for proof, a size that is dear is checked by shape, and a smaller one by value.
        """
        settings, quick = self.config.verify, self.config.quick
        count = settings.probes + (_EXTRA_PROBES_WITHOUT_GUARDS if without_guards else 0)
        self.add_data()
        planned = [
            self.at(each, quick or not without_guards) for each in probe_sizes(self.profile, count, settings.seed)
        ]
        if not quick:
            self._add_for_large_sizes(planned, without_guards)
            self._add_for_values()
        if self._sequences:
            real = [probe for probe in self.ordinary if probe.origin == "data"]
            self._sequences.add(self.roomy(real or self.ordinary).sizes, self._stream if self._grows else [])

    def _add_for_large_sizes(self, planned: list[Probe], without_guards: bool) -> None:
        smallest, largest = self.profile.corner("min"), self.at(self.profile.corner("max"), spare=True)
        for probe in [probe for probe in planned if probe in self._spared and probe is not largest]:
            self.at(self.profile.nearest_allowed(halved(self.profile, probe.sizes, self.is_cheap)), spare=True)
        if not (largest.outputs or largest.raised):
            for name, size in self.profile.bounds("max").items():
                end = self.profile.nearest_allowed({**smallest, name: size})
                # A long sequence can run off a table, which no guard tells. More rows only repeat the work.
                if name in self._batch_dimensions() and not without_guards:
                    end = self.profile.nearest_allowed(
                        halved(self.profile, end, partial(self.budget.is_cheap, for_rows=True))
                    )
                self.at(end)

    def _batch_dimensions(self) -> set[int | str]:
        """Those that lead every input, and are in no other axis."""
        shapes = [spec.shape for spec in self.profile.inputs if spec.shape]
        later = {name for shape in shapes for size in shape[1:] for name in names_in(size)}
        leading = {shape[0] for shape in shapes}
        return leading - later if len(leading) == 1 and any(len(shape) > 1 for shape in shapes) else set()

    def _add_for_values(self) -> None:
        roomy = self._least_roomy_sizes()
        is_new = all(probe.sizes != roomy for probe in self.all)
        if is_new and self._affordable(roomy) and (probe := self.call_on_noise(roomy)).outputs:
            self.keep(probe)
        # Values can matter as much as sizes, and a static model has only one size.
        lacking = 0 if self.data else MIN_PROBES - len(self.answered)
        for _ in range(lacking):
            if self._affordable(self.answered[0].sizes):
                self.keep(self.call_on_noise(self.answered[0].sizes))

    def roomy(self, among: list[Probe]) -> Probe:
        """The cheapest that is not too small for edge values."""
        least = self._least_roomy_sizes()

        def rank(probe: Probe) -> tuple[int, int]:
            cramped = sum(probe.sizes[name] < size for name, size in least.items())
            return cramped, self.budget.footprint(probe.sizes).all_tensors

        return min(among, key=rank)

    def random(self, sizes: Sizes) -> Feed:
        return self.with_state(random_feed(self.profile, sizes, next(self._seeds)), sizes)

    def with_state(self, feed: Feed, sizes: Sizes) -> Feed:
        """Its state is replaced by one that real calls have left. Noise would be no state that the model can have."""
        return feed | self._sequences.warm_state(sizes) if self._sequences else feed

    def values(self, sizes: Sizes, index: int) -> tuple[Feed, Origin]:
        """For that call of a sequence: the batches of `data` in turn, or noise where none fits."""
        fitting = list(filter(None, (self._fitted(batch, sizes) for batch in self._stream)))
        if fitting:
            return fitting[index % len(fitting)], "data"
        return random_feed(self.profile, sizes, _SEQUENCE_SEEDS + self.seed + index), "random"

    def call_on_noise(self, sizes: Sizes) -> Probe:
        probe = self.call(sizes, feed := self.random(sizes), "random")
        # An input that is only named like a padding mask may be another kind, of which a full row hides everything.
        if not _has_numbers(probe) and (scattered := scattered_masks(self.profile, sizes, next(self._seeds))):
            other = self.call(sizes, feed | scattered, "random")
            return other if _has_numbers(other) else probe
        return probe

    def call(self, sizes: Sizes, feed: Feed, origin: Origin, pattern: str = "") -> Probe:
        """Run the model without keeping the result."""
        probe = Probe(sizes, origin, feed, pattern=pattern)
        note(f"running the model at {probe.label}")
        try:
            probe.outputs = self.reference.run(feed)
        except ModelRaised as error:
            probe.inputs, probe.raised = {}, ModelRaised(str(error), error.where)
        if self._sequences and probe.outputs and origin in ORDINARY:
            self._sequences.require_pairs(probe)
        return probe

    def has(self, feed: Feed) -> bool:
        """Whether a probe has these inputs, whatever its state."""
        given = {name: array for name, array in feed.items() if name not in self._carried}
        return any(_holds(probe.inputs, given) for probe in self.all)

    def keep(self, probe: Probe) -> Probe:
        self.budget.bytes_left -= sum(array.nbytes for array in (*probe.inputs.values(), *probe.outputs.values()))
        self.all.append(probe)
        return probe

    def write(self, path: Path) -> None:
        has_real_cache = self._grows and any(probe.origin == "data" for probe in self.answered)
        with ReferenceWriter(path) as writer:
            for probe in self.all:
                if probe.outputs:
                    writer.add(probe.sizes, probe.origin, probe.inputs, probe.outputs, probe.rounding, probe.pattern)
                    if probe.call:
                        writer.mark_call(probe.call, self._carried)
                    if has_real_cache and probe.origin == "random":
                        writer.mark_unscored()
                    if self.config.quick and self._is_opt_beside_smaller(probe):
                        writer.spare_from_fix()
                elif probe.shapes:
                    writer.add_shapes(probe.sizes, probe.shapes)

    def _is_opt_beside_smaller(self, probe: Probe) -> bool:
        others = [other for other in self.ordinary if other.sizes != probe.sizes]
        return probe.sizes == self.profile.corner("opt") and not probe.call and len(others) > 1

    def affords_edge(self, sizes: Sizes) -> bool:
        """Edge values have a budget of work to themselves, so that large sizes do not crowd them out."""
        return self.budget.affords(sizes, (probe.sizes for probe in self.answered if probe.origin == "edge"))

    def _least_roomy_sizes(self) -> Sizes:
        leading = {spec.shape[0] for spec in self.profile.inputs if len(spec.shape) > 1}

        def with_rows(rows: int) -> Sizes:
            sizes = {}
            for name, dim in self.profile.dims.items():
                least = rows if name in leading else _ROOMY_SIDE
                sizes[name] = next((size for size in dim.sizes if size >= least), dim.max)
            return self.profile.nearest_allowed(sizes)

        pads = any(spec.mask_kind or spec.length_of for spec in self.profile.inputs)
        return with_rows(_ROOMY_BATCH if pads or self.budget.work(with_rows(_ROOMY_BATCH)) <= _CHEAP else 1)

    def _affordable(self, sizes: Sizes) -> bool:
        if not self.answered or self._is_corner(sizes):
            return True
        return self.budget.affords(sizes, (probe.sizes for probe in self.ordinary if not probe.call))

    def _is_corner(self, sizes: Sizes) -> bool:
        """min and opt have values whatever they cost."""
        is_new = all(probe.sizes != sizes for probe in self.answered)
        return is_new and sizes in (self.profile.corner("min"), self.profile.corner("opt"))

    def _measure_work(self) -> tuple[Sizes, float]:
        return self.answered[0].sizes, self.reference.work(self.answered[0].inputs)

    def _fitted(self, batch: Feed, sizes: Sizes) -> Feed | None:
        """The batch at these sizes, if only its number of rows has to change."""
        feed = {}
        for name, shape in self.profile.shapes_at(sizes).items():
            array = batch[name]
            if name in self._carried and array.shape != shape and not self._grows:
                array = np.zeros(shape, array.dtype)
            if array.shape[1:] != shape[1:] or (array.shape != shape and not len(array)):
                return None
            feed[name] = array if array.shape == shape else np.resize(array, shape)
        return feed


def _has_numbers(probe: Probe) -> bool:
    floats = [array for array in probe.outputs.values() if kind_of(array) == "f"]
    return bool(probe.outputs) and not any(np.isnan(array).any() for array in floats)


def _holds(feed: Feed, part: Feed) -> bool:
    return bool(feed) and all(np.array_equal(feed[name], array) for name, array in part.items())


def declared_pairs(config: Config) -> dict[str, str]:
    """The pairs under `state` whose inputs the config declares."""
    pairs = config.state if isinstance(config.state, dict) else {}
    return {spec.name: pairs[spec.name] for spec in config.declared.inputs if spec.name in pairs}


def extreme_feeds(feed: Feed) -> Iterator[Feed]:
    """Other values of the same shapes, mildest first. Integers keep to their range, since they are often indices."""
    floats: list[Callable[[np.ndarray], np.ndarray]] = [
        *(lambda x, k=k: x * k for k in (4, 0.25, 32, 1 / 32, 255)),
        np.abs,
        lambda x: -np.abs(x),
        np.zeros_like,
        np.ones_like,
        *(lambda x, k=k: x + k for k in (1, -1, 100, -100)),
        *(lambda x, k=k: x * k for k in (1e4, 1e-4)),
    ]
    others = [lambda x: np.full_like(x, x.max(initial=0)), lambda x: np.full_like(x, x.min() if x.size else 0)]
    for changes, for_floats in ((floats, True), (others, False)):
        names = [name for name, array in feed.items() if ("float" in array.dtype.name) == for_floats]
        for change in changes:
            for group in [names, *([name] for name in names if len(names) > 1)] if names else ():
                with np.errstate(over="ignore"):
                    yield {**feed, **{name: np.asarray(change(feed[name]), feed[name].dtype) for name in group}}
