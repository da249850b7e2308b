"""Chooses the precision of every node: by rule first, then by measured error."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

from ...checks import padding
from ...checks.judge import Standard
from ...checks.references import Reference
from ...config import Config, Precision
from ...errors import ConversionError, Diagnostic, InputError
from ...graph.arrays import Feed
from ..check import SCALES_KEY, scored, typical
from ..fold import with_norms_folded
from ..half.plan import UNSUPPORTED, low_nodes, stays_fp32
from ..half.ranges import measure_ranges
from ..half.retype import Retyper
from ..half.sentinels import find_masks
from ..int8.calibrate import Calibration, calibrate, weights_only
from ..int8.grid import Grid
from ..int8.layers import NARROWEST, Layer, find_layers, is_wide_enough
from ..int8.quantize import quantised
from ..measure import samples
from ..measure.emulate import Runner, emulated
from ..measure.share import multiplications, work_taps
from ..measure.taps import Tapped
from ..network import BFLOAT16, FLOAT16, Network
from ..operators import EXACT, HEAVY
from . import layers as search
from .goal import Goal, Outcome
from .keep import kept_precisions

_RANKING_MULTIPLICATIONS = 2e12
"""The work that ranking may take. It is counted and not timed, so that the result is the same on every machine."""
_RANKING_SAMPLES = 8
_TRIALS = range(24, 129)
_SPARE_WEIGHTS = 0.15
"""The share of the weights that may be moved up for the sake of class scores."""


@dataclass(frozen=True)
class Choice:
    """The nodes that the search moved up."""

    to_fp32: frozenset[str] = frozenset()
    to_half: frozenset[str] = frozenset()


class Planner:
    def __init__(self, network: Network, precision: Precision, config: Config, stored: list[Reference], scratch: Path):
        self.network, self.precision, self.config, self.stored = network, precision, config, stored
        self.scratch, self.settings = scratch, config.calibration
        self.scales = self._source_of_scales()
        self.mask = padding.mask_input(config) if self.scales else ""
        for key, value in ((SCALES_KEY, self.scales), (padding.METADATA_KEY, self.mask)):
            if value:
                network.model.metadata_props.add(key=key, value=value)
        self.standard = Standard.of(network, precision, config.verify)
        self.kept = kept_precisions(network, config)
        self.network = network = with_norms_folded(network, self.kept)
        self.sample_counts = [0, 0]
        """How many samples of `data` were calibrated on, and how many held out."""
        self.exact = Runner(emulated(network))
        held_out = samples.with_outputs(self.exact, self._held_out(), config.profile, scratch / "held-out.npz")
        judged = scored(stored, self.scales)
        self.goal = Goal(config, self.standard, held_out or judged, judged)
        half, masks = BFLOAT16 if precision == "bf16" else FLOAT16, find_masks(network)
        self.retyper = Retyper(half, masks, config.build.io_dtype == "float16")
        self.grid = Grid.of(precision)
        self.reasons: dict[str, str] = {}
        self.calibration = self._calibrated()
        self.network = self.calibration.network
        self.reasons |= self._reasons_for_fp32()
        self._outcomes: dict[Choice, Outcome] = {}

    def _source_of_scales(self) -> str:
        if self.precision not in ("int8", "fp8"):
            return ""
        if any(node.op_type == "DequantizeLinear" for node in self.network.nodes):
            return "training"
        if not self.settings.weights_only and self.config.data is None:
            advice = "add `data:` to the config; 32 samples are a start. `calibration.weights_only` needs none"
            message = f"{self.precision} needs real inputs to calibrate on"
            raise InputError(Diagnostic(message, self.config.where("precision"), help=advice))
        return "weights" if self.settings.weights_only else "data"

    def _held_out(self) -> Iterator[Feed]:
        for held, feed in samples.divided(self.config):
            self.sample_counts[held] += samples.sample_count(feed)
            if held:
                yield feed

    def _calibration_feeds(self) -> Iterator[Feed]:
        return (feed for held, feed in samples.divided(self.config) if not held)

    def _calibrated(self) -> Calibration:
        layers: list[Layer] = []
        for layer in find_layers(self.network) if self.scales in ("data", "weights") else ():
            if is_wide_enough(self.network, layer, self.scales == "weights"):
                layers.append(layer)
            else:
                self.reasons[layer.name] = f"one row, or under {NARROWEST} channels"
        if self.scales != "data" or not layers:
            return weights_only(self.network, layers, self.grid)
        return calibrate(self.network, layers, self.grid, self.settings, self.mask, self._calibration_feeds)

    def _range_feeds(self) -> Iterator[Feed]:
        """All of `data`, and the probes too: sums grow with size, and nothing may overflow at the other sizes."""
        seen = []
        for _, feed in samples.divided(self.config):
            seen.append([value.shape[1:] for value in feed.values()])
            yield feed
        for reference in typical(self.stored):
            feed = reference.inputs()
            if reference.origin != "data" or [value.shape[1:] for value in feed.values()] not in seen:
                yield feed

    def _reasons_for_fp32(self) -> dict[str, str]:
        ranges = measure_ranges(self.network, self.retyper.masks, self._range_feeds())
        reasons = stays_fp32(self.network, self.retyper.half, ranges)
        for name, precision in self.kept.items():
            if precision == "fp32":
                reasons[name] = "kept by the config"
            elif precision == self.precision and reasons.get(name) != UNSUPPORTED:
                reasons.pop(name, None)
            elif name in self.calibration.layers:
                self.reasons[name] = "kept by the config"
        self.fp32 = frozenset(reasons)
        return reasons

    def low(self, to_fp32: Collection[str] = ()) -> set[str]:
        wanted = (name for name, precision in self.kept.items() if precision == self.precision)
        return low_nodes(self.network, self.fp32.union(to_fp32), wanted)

    @cached_property
    def layers(self) -> list[str]:
        """Those that can run in 8 bits, and that neither a rule nor the config keeps out of them."""
        return [name for name in self.calibration.layers if name not in self.reasons]

    def typed(self, choice: Choice) -> Network:
        low = self.low(choice.to_fp32)
        names = {name for name in self.layers if name not in choice.to_half and name not in choice.to_fp32}
        if not names:
            return self.retyper.retyped(self.network, low)
        network, added = quantised(self.calibration, self.grid, names, low)
        return self.retyper.retyped(network, low | added)

    def outcome(self, choice: Choice) -> Outcome:
        if choice not in self._outcomes:
            self._outcomes[choice] = self.goal.outcome(self.typed(choice))
        return self._outcomes[choice]

    def choose(self) -> Choice:
        choice, target = Choice(), self.settings.target
        if self.settings.search and self.outcome(choice).misses:
            choice = Choice(to_half=frozenset(self._movable(self.layers)))
            if self.outcome(choice).misses:
                choice = self._search_halves(choice)
            if self.layers and not self.outcome(choice).misses:
                choice = self._search_layers(choice)
        if target and (misses := self.outcome(choice).misses):
            raise self._unreachable(misses)
        if self.settings.search and not target and self.standard.class_scores and not self.outcome(choice).sharp:
            choice = self._sharpened(choice)
        return choice

    def _movable(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if self.kept.get(name) != self.precision]

    def _search_halves(self, start: Choice) -> Choice:
        low = self.low()
        # A node that only moves values follows its neighbours.
        names = self._movable(n.name for n in self.network.nodes if n.name in low and n.op_type not in EXACT)
        groups = list(self._ranked(names, lambda group: self.retyper.retyped(self.network, group)))
        # The last group is never moved, and without a layer in it no 16-bit node would be left.
        heavy = {node.name for node in self.network.nodes if node.op_type in HEAVY}
        last = next((group for group in reversed(groups) if heavy.intersection(group)), None)
        groups.sort(key=lambda group: group == last)
        moved = search.fewest(groups, lambda names: not self.outcome(replace(start, to_fp32=names)).misses)
        # A stated target that only pure fp32 meets is out of reach, so one group is left to say by how much.
        choice = replace(start, to_fp32=moved or frozenset(chain(*groups[: -1 if self.settings.target else None])))
        # Where the config pins the culprit, moving all the others gains nothing.
        return start if self.outcome(choice).misses and not self.settings.target else choice

    @cached_property
    def _harm_of_layers(self) -> dict[search.Group, float]:
        nodes, names = {node.name for node in self.network.nodes}, self._movable(self.layers)
        return self._ranked(names, lambda group: quantised(self.calibration, self.grid, group, nodes)[0])

    def _search_layers(self, start: Choice) -> Choice:
        if start.to_fp32 and not self.outcome(replace(start, to_half=frozenset())).misses:
            return replace(start, to_half=frozenset())
        groups = [group for group in self._harm_of_layers if not start.to_fp32.issuperset(group)]
        moved = search.fewest(groups, lambda names: not self.outcome(replace(start, to_half=names)).misses)
        if moved is None and self.settings.target and self._movable(self.layers) == self.layers:
            moved = frozenset(chain(*groups[:-1]))
        return start if moved is None else replace(start, to_half=moved)

    def _sharpened(self, start: Choice) -> Choice:
        """Move up the layers that harm class scores most, as long as they hold few of the weights."""
        sizes = {name: self.calibration.layers[name].weight.size for name in self.layers}
        room = _SPARE_WEIGHTS * sum(sizes.values()) - sum(sizes.get(name, 0) for name in start.to_half | start.to_fp32)
        groups: list[search.Group] = []
        for group in self._harm_of_layers if room > 0 else ():
            if start.to_half.isdisjoint(group) and (size := sum(sizes[name] for name in group)) <= room:
                groups.append(group)
                room -= size

        def moving(names: Iterable[str]) -> Choice:
            return replace(start, to_half=start.to_half.union(names))

        # Where the level cannot be reached, the layers of more than average harm are still worth their cost.
        average = sum(self._harm_of_layers.values()) / len(self._harm_of_layers) if groups else 0
        harmful = (name for group in groups if self._harm_of_layers[group] > average for name in group)
        choice = moving(search.fewest([*groups, ()], lambda names: self.outcome(moving(names)).sharp) or harmful)
        return start if self.outcome(choice).misses else choice

    def _ranked(self, names: Sequence[str], variant: Callable[[search.Group], Network]) -> dict[search.Group, float]:
        """Sensitivity is measured on calibration samples, so that the held-out ones stay a fair judge."""
        feeds = self._calibration_feeds if self.config.data else lambda: (r.inputs() for r in self.goal.held_out)
        first = next(samples.first_samples(self.config.profile, feeds(), 1))
        measured = Tapped(self.network, work_taps(self.network)).run(first)[1]
        runs = _RANKING_MULTIPLICATIONS / max(multiplications(self.network, measured).total(), 1)
        trials = min(max(int(runs), _TRIALS[0]), _TRIALS[-1])
        count = min(max(int(runs / max(min(trials, len(names)), 1)), 1) * samples.sample_count(first), _RANKING_SAMPLES)
        chosen = samples.first_samples(self.config.profile, feeds(), count)
        references = samples.with_outputs(self.exact, chosen, self.config.profile, self.scratch / "ranking.npz")
        return search.ranked(names, lambda group: self.goal.damage(variant(group), references), trials)

    def _unreachable(self, misses: Sequence[str]) -> ConversionError:
        how = "at best" if self.settings.search else "with `search: false`"
        message = f"the accuracy target is out of reach in {self.precision}: {how}, {misses[0]}"
        advice = "ask for less, or choose a higher precision"
        return ConversionError(Diagnostic(message, self.config.where("calibration", "target"), (*misses[1:],), advice))
