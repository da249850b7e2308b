"""Calls the model at chosen sizes and keeps its answers, within the budgets for memory and time."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ...checks.probes import feed_bytes, probe_sizes, random_feed
from ...checks.references import Origin, ReferenceWriter, probe_label
from ...config import Config
from ...config.profile import Sizes
from ...data import batches
from ...errors import SourceLine
from ...graph.arrays import Feed
from ...progress import note

DATA_BATCHES = 4
"""How many batches of `data` become references."""
MIN_PROBES = 3
_EXTRA_PROBES_WITHOUT_GUARDS = 8


class ModelRaised(Exception):
    def __init__(self, summary: str, where: SourceLine | None) -> None:
        super().__init__(summary)
        self.where = where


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

    @property
    def label(self) -> str:
        return probe_label(self.sizes, self.origin)


@dataclass(frozen=True)
class Footprint:
    """What one call takes, in bytes."""

    largest_tensor: int
    all_tensors: int
    outputs: int


class ProbeSet:
    def __init__(self, config: Config, run: Callable[[Feed], Feed]) -> None:
        self.profile, self.run, self._config = config.profile, run, config
        self.all: list[Probe] = []
        self.varying_axes: set[tuple[str, int]] = set()
        """Axes of outputs that tracing found to vary, though every probe may have given one size."""
        self.redrawn = 0
        """How many probes fell on a near tie, and were drawn again."""
        self.budget = int(config.verify.reference_megabytes * 2**20)
        self.footprint: Callable[[Sizes], Footprint] = self._inputs_alone
        self._bytes_left, self._seconds_left = self.budget, config.verify.reference_seconds
        self._timings: list[tuple[Sizes, float]] = []
        self._seeds = itertools.count(config.verify.seed * 1000)
        self._data = list(itertools.islice(batches(config), DATA_BATCHES)) if config.data else []

    @property
    def answered(self) -> list[Probe]:
        return [probe for probe in self.all if probe.outputs]

    def at(self, sizes: Sizes) -> Probe:
        """The probe at this size, which is made on first use."""
        known = next((probe for probe in self.all if probe.sizes == sizes), None)
        if known:
            return known
        if not self._affordable(sizes):
            self.all.append(Probe(sizes))
            return self.all[-1]
        fitted = next(filter(None, (self._fitted(batch, sizes) for batch in self._data)), None)
        return self.keep(self.call(sizes, fitted or self.random(sizes), "data" if fitted else "random"))

    def add_data(self) -> None:
        for batch in self._data:
            sizes = self.profile.sizes_of({name: array.shape for name, array in batch.items()})
            if sizes is not None and self._affordable(sizes) and not any(_same(p.inputs, batch) for p in self.all):
                self.keep(self.call(sizes, {spec.name: batch[spec.name] for spec in self.profile.inputs}, "data"))

    def add_planned(self, without_guards: bool = False) -> None:
        """`data`, the corners and seeded sizes. Where max is past the budget, each dimension's largest stands in."""
        settings = self._config.verify
        count = settings.probes + (_EXTRA_PROBES_WITHOUT_GUARDS if without_guards else 0)
        self.add_data()
        for each in probe_sizes(self.profile, count, settings.seed):
            self.at(each)
        smallest, largest = self.profile.corner("min"), self.at(self.profile.corner("max"))
        if not (largest.outputs or largest.raised):
            for name, size in largest.sizes.items():
                self.at({**smallest, name: size})
        # Values can matter as much as sizes, and a static model has only one size.
        lacking = 0 if self._data else MIN_PROBES - len(self.answered)
        for _ in range(lacking):
            if self._affordable(self.answered[0].sizes):
                self.keep(self.call(self.answered[0].sizes, self.random(self.answered[0].sizes), "random"))

    def random(self, sizes: Sizes) -> Feed:
        return random_feed(self.profile, sizes, next(self._seeds))

    def call(self, sizes: Sizes, feed: Feed, origin: Origin) -> Probe:
        """Run the model without keeping the result."""
        probe, started = Probe(sizes, origin, feed), time.monotonic()
        note(f"running the model at {probe.label}")
        try:
            probe.outputs = self.run(feed)
        except ModelRaised as error:
            probe.inputs, probe.raised = {}, ModelRaised(str(error), error.where)
        else:
            self._timings.append((sizes, time.monotonic() - started))
        self._seconds_left -= time.monotonic() - started
        return probe

    def keep(self, probe: Probe) -> Probe:
        self._bytes_left -= sum(array.nbytes for array in (*probe.inputs.values(), *probe.outputs.values()))
        self.all.append(probe)
        return probe

    def write(self, path: Path) -> None:
        with ReferenceWriter(path) as writer:
            for probe in self.all:
                if probe.outputs:
                    writer.add(probe.sizes, probe.origin, probe.inputs, probe.outputs)
                elif probe.shapes:
                    writer.add_shapes(probe.sizes, probe.shapes)

    def _inputs_alone(self, sizes: Sizes) -> Footprint:
        size = feed_bytes(self.profile, sizes)
        return Footprint(size, size, 0)

    def _affordable(self, sizes: Sizes) -> bool:
        if not self.answered:
            return True  # with no values at all, nothing would be checked
        needed = self.footprint(sizes)
        rates = [seconds / max(1, self.footprint(at).all_tensors) for at, seconds in self._timings]
        return (
            feed_bytes(self.profile, sizes) + needed.outputs <= self._bytes_left // 2
            and needed.largest_tensor <= self.budget
            and min(rates) * needed.all_tensors <= self._seconds_left / 2
        )

    def _fitted(self, batch: Feed, sizes: Sizes) -> Feed | None:
        """The batch at these sizes, if only its number of rows has to change."""
        feed = {}
        for name, shape in self.profile.shapes_at(sizes).items():
            array = batch[name]
            if array.shape[1:] != shape[1:] or (array.shape != shape and not len(array)):
                return None
            feed[name] = array if array.shape == shape else np.resize(array, shape)
        return feed


def _same(left: Feed, right: Feed) -> bool:
    return left.keys() == right.keys() and all(np.array_equal(left[name], right[name]) for name in left)


def magnified_feeds(feed: Feed) -> Iterator[Feed]:
    """The floats scaled up, until they pass the limit of any clamp or threshold that the usual range stays within."""
    for scale in (32, 1e4):
        with np.errstate(over="ignore"):
            yield {name: np.asarray(x * scale, x.dtype) if "float" in x.dtype.name else x for name, x in feed.items()}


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
