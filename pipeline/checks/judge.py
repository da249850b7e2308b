"""Judges outputs at a given precision: the standard of the `precision` and `engine` checks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..config import Precision
from ..config.verify_section import VerifySettings
from ..errors import Diagnostic, InputError
from ..graph.arrays import Array
from ..precision.files import read_network
from ..precision.network import FLOATS, Network
from ..precision.operators import LAYERS, RESHAPES
from . import padding, sets
from .metrics import Tally, is_float, new_non_finite
from .tolerances import METRIC_NAMES, Levels, levels, shortfall

Tensors = Mapping[str, Array]


@dataclass(frozen=True)
class Verdict:
    errors: tuple[Diagnostic, ...]
    warnings: tuple[Diagnostic, ...]
    figures: dict[str, Any]
    """The worst of each metric over the outputs, and under `outputs` each output's own."""
    summary: str


@dataclass(frozen=True)
class Standard:
    """What a graph's outputs are held to."""

    precision: Precision
    settings: VerifySettings
    selected: dict[str, str]
    """The outputs that are compared as sets, each with the key of its group."""
    mask: str
    class_scores: frozenset[str] = frozenset()
    """The outputs that are held to a stricter cosine."""

    @classmethod
    def of(cls, network: Network, precision: Precision, settings: VerifySettings) -> Standard:
        mask = next((entry.value for entry in network.model.metadata_props if entry.key == padding.METADATA_KEY), "")
        outputs = [value.name for value in network.model.graph.output]
        for name in getattr(settings.tolerance.get(precision), "outputs", ()):
            if name not in outputs:
                message = f"`verify.tolerance.{precision}.outputs` names `{name}`, which is not an output"
                raise InputError(Diagnostic(message, help=f"the outputs are {', '.join(outputs)}"))
        selected = {} if precision == "fp32" else sets.selected_outputs(network)
        scores = [name for name in outputs if _is_class_scores(network, name)]
        return cls(precision, settings, selected, mask, frozenset(scores if precision == "int8" else ()))

    def levels(self, output: str) -> dict[str, Levels]:
        return levels(self.precision, self.settings, output, output in self.class_scores)


def _is_class_scores(network: Network, output: str) -> bool:
    """Whether this is [batch, classes], straight from a layer."""
    node = network.producers.get(output)
    while node is not None and node.op_type in RESHAPES | {"Add", "Cast", "Softmax", "LogSoftmax", "Sigmoid"}:
        varying = [name for name in node.input if network.types.get(name) in FLOATS and name not in network.constants]
        node = network.producers.get(varying[0]) if len(varying) == 1 else None
    return node is not None and node.op_type in LAYERS and len(network.shapes.get(output, ())) == 2


class OutputJudge:
    """Takes the outputs of any number of calls, then gives one verdict on them all."""

    def __init__(self, standard: Standard) -> None:
        self.standard = standard
        self.tallies: defaultdict[str, Tally] = defaultdict(Tally)
        self.faults: dict[str, str] = {}
        """For each output, the first thing about it that no tolerance excuses."""
        self.overflowed: list[str] = []
        """The labels of the calls that gave a new NaN or infinity."""
        self.calls = 0

    @classmethod
    def for_graph(cls, typed: Path, precision: Precision, settings: VerifySettings) -> OutputJudge:
        return cls(Standard.of(read_network(typed), precision, settings))

    def add(self, label: str, feed: Tensors, got: Tensors, want: Tensors, scored: bool = True) -> None:
        """Count one call. If it is not `scored`, only shapes, NaNs and infinities count."""
        self.calls += 1
        batch = next((len(value) for value in feed.values() if value.ndim > 1), 1)
        real = padding.real_positions(self.standard.mask, feed)
        groups: dict[str, dict[str, tuple[list[Array], list[Array]]]] = defaultdict(dict)
        for name, expected in want.items():
            if name not in got:
                self.faults.setdefault(name, "is missing")
                continue
            actual = got[name]
            items = sets.item_lists(actual, expected, batch) if name in self.standard.selected else None
            if count := new_non_finite(actual, expected):
                self.faults.setdefault(name, f"has {count} NaN or infinite values that fp32 has not, at {label}")
                self.overflowed.append(label)
            elif is_float(actual) != is_float(expected):
                self.faults.setdefault(name, f"has type {actual.dtype}, not {expected.dtype}")
            elif items is None and actual.shape != expected.shape:
                self.faults.setdefault(name, f"has shape {list(actual.shape)}, not {list(expected.shape)}, at {label}")
            elif scored and items is not None:
                groups[self.standard.selected[name]][name] = items
            elif scored:
                for ours, theirs in _samples(actual, expected, batch, real):
                    self.tallies[name].add(label, ours, theirs)
        for lists in groups.values():
            for names in sets.same_counts(lists):
                self._add_sets(label, {name: lists[name] for name in names})

    def _add_sets(self, label: str, lists: Mapping[str, tuple[list[Array], list[Array]]]) -> None:
        for index in range(len(next(iter(lists.values()))[0])):
            got, want = ({name: sides[side][index] for name, sides in lists.items()} for side in (0, 1))
            ours, theirs, share = sets.match(got, want)
            for name in lists:
                count = max(len(got[name]), len(want[name]))
                self.tallies[name].agreement += (share * count, count)
                if is_float(want[name]):
                    self.tallies[name].add(label, got[name][ours], want[name][theirs])

    def verdict(self) -> Verdict:
        errors = [Diagnostic(f"output {name!r} {fault}") for name, fault in self.faults.items()]
        warnings = []
        outputs = {name: tally.figures() for name, tally in self.tallies.items()}
        for name, figures in outputs.items():
            found = list(self._excesses(name, figures))
            errors += [diagnostic for fails, diagnostic in found if fails][:1]
            warnings += [diagnostic for _, diagnostic in found][: not any(fails for fails, _ in found)]
        worst = _worst(outputs)
        shown = [metric for metric in ("error", "cosine", "agreement") if metric in worst]
        summary = ", ".join(f"{METRIC_NAMES[metric]} {written(metric, worst[metric])}" for metric in shown)
        return Verdict(tuple(errors), tuple(warnings), {**worst, "outputs": outputs}, summary or "no value to score")

    def _excesses(self, name: str, figures: Mapping[str, float]) -> Iterator[tuple[bool, Diagnostic]]:
        precision = self.standard.precision
        for metric, level in self.standard.levels(name).items():
            if metric not in figures:
                continue
            worst = figures.get(f"worst_{metric}", figures[metric])
            fails = shortfall(metric, worst) > shortfall(metric, level.fail)
            if fails or shortfall(metric, figures[metric]) > shortfall(metric, level.warn):
                value, limit = (worst, level.fail) if fails else (figures[metric], level.warn)
                labels = [
                    label for label, *scores in self.tallies[name].scores() if fails and label and worst in scores
                ]
                message = f"output {name!r} has {METRIC_NAMES[metric]} {written(metric, value)} in {precision}"
                message += f"{f' at {labels[0]}' if labels else ''}; the {'limit' if fails else 'aim'} is {limit:.4g}"
                advice = (
                    f"keep more in a higher precision with `calibration.keep`, or set `verify.tolerance.{precision}`"
                )
                yield fails, Diagnostic(message, help="" if precision == "fp32" else advice)


def written(metric: str, value: float) -> str:
    """A figure with the digits that tell it from a perfect one."""
    if metric == "error":
        return f"{value:.2g}"
    return f"{value:.{next((digits for digits in (4, 6, 8) if 1 - value >= 10.0 ** (1 - digits)), 4)}f}"


def _samples(got: Array, want: Array, batch: int, real: Array | None) -> Iterator[tuple[Array, Array]]:
    if want.ndim < 2 or len(want) != batch:
        yield got, want
    elif real is not None and want.shape[:2] == real.shape:
        yield from ((ours[keep], theirs[keep]) for ours, theirs, keep in zip(got, want, real, strict=True))
    else:
        yield from zip(got, want, strict=True)


def _worst(outputs: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    worst: dict[str, float] = {}
    for figures in outputs.values():
        for key, value in figures.items():
            worst[key] = (max if key.endswith("error") else min)(worst.get(key, value), value)
    return worst
