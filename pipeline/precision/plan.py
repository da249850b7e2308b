"""What ranges, calibration and the config decide of each node, before any search."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from ..checks import padding
from ..checks.references import Reference, typical
from ..config import Config, Precision
from ..errors import Diagnostic, InputError
from ..graph.arrays import BF16, Feed
from ..graph.files import Document
from ..graph.floats import FP16
from ..graph.ir import Body
from ..graph.passes import copy_document
from .check import SCALES_KEY
from .half.ranges import PeakMeter
from .half.reasons import UNSUPPORTED, low_nodes, stays_fp32
from .half.retype import Retyper, use_fp16_io
from .half.sentinels import find_masks
from .int8.calibrate import Calibration, calibrate, weights_only
from .int8.grid import Grid
from .int8.layers import NARROWEST, find_layers, is_wide_enough
from .int8.quantize import quantise
from .measure import samples


@dataclass(frozen=True)
class Choice:
    """The nodes that the search moved up."""

    to_fp32: frozenset[str] = frozenset()
    to_half: frozenset[str] = frozenset()

    @property
    def moved(self) -> dict[str, Precision]:
        moved: dict[str, Precision] = dict.fromkeys(self.to_half, "fp16")
        moved.update(dict.fromkeys(self.to_fp32, "fp32"))
        return moved


@dataclass(frozen=True)
class Plan:
    """Nodes are given by name."""

    exact: Document
    """Computes what the fixed graph does."""
    config: Config
    pinned: frozenset[str]
    """The nodes that the config keeps in the precision that is being written."""
    not_half: dict[str, str]
    """Why each node that stays in fp32 does so."""
    not_quantised: dict[str, str]
    """Why each other layer stays out of 8 bits."""
    calibration: Calibration
    retyper: Retyper

    @property
    def layers(self) -> list[str]:
        """Those that can run in 8 bits, and that neither a rule nor the config keeps out of them."""
        barred = {*self.not_half, *self.not_quantised}
        return [name for name in self.calibration.weights if name not in barred]

    def low(self, to_fp32: Collection[str] = ()) -> set[str]:
        return low_nodes(self.exact.graph, {*self.not_half, *to_fp32}, self.pinned)

    def typed(self, choice: Choice) -> Document:
        typed, low = copy_document(self.exact), self.low(choice.to_fp32)
        if layers := set(self.layers) - choice.to_half - choice.to_fp32:
            low |= quantise(typed.graph, self.calibration, layers, low)
        self.retyper.retype(typed.graph, low)
        if self.config.build.io_dtype == "float16":
            use_fp16_io(typed.graph)
        return typed


def source_of_scales(graph: Body, precision: Precision, config: Config) -> str:
    if precision not in ("int8", "fp8"):
        return ""
    if any(node.op == "DequantizeLinear" for node in graph.walk()):
        return "training"
    if not config.calibration.weights_only and config.data is None:
        advice = "add `data:` to the config; 32 samples are a start. `calibration.weights_only` needs none"
        message = f"{precision} needs real inputs to calibrate on"
        raise InputError(Diagnostic(message, config.where("precision"), help=advice))
    return "weights" if config.calibration.weights_only else "data"


def make_plan(
    exact: Document, precision: Precision, config: Config, kept: Mapping[str, Precision], stored: Sequence[Reference]
) -> Plan:
    """Runs the graph on the samples, and may equalise its channels."""
    scales, grid = exact.metadata.get(SCALES_KEY), Grid.of(precision)
    layers = find_layers(exact.graph) if scales in ("data", "weights") else []
    wide = [layer for layer in layers if is_wide_enough(layer, scales == "weights")]
    not_quantised = {layer.name: f"one row, or under {NARROWEST} channels" for layer in layers if layer not in wide}
    half, masks = BF16 if precision == "bf16" else FP16, find_masks(exact.graph)
    meter, calibrates = PeakMeter(exact, masks), scales == "data" and bool(wide)
    if calibrates:
        feeds = partial(samples.calibration_feeds, config)
        mask = exact.metadata.get(padding.METADATA_KEY, "")
        calibration = calibrate(exact, wide, grid, config.calibration, mask, feeds, meter)
    else:
        calibration = weights_only(wide, grid)

    not_half = stays_fp32(exact.graph, half, meter.peaks(_range_feeds(config, stored, calibrates)), masks)
    for name, wanted in kept.items():
        if wanted == "fp32":
            not_half[name] = "kept by the config"
        elif wanted == precision and not_half.get(name) != UNSUPPORTED:
            not_half.pop(name, None)
        elif name in calibration.weights:
            not_quantised[name] = "kept by the config"
    pinned = frozenset(name for name, wanted in kept.items() if wanted == precision)
    return Plan(exact, config, pinned, not_half, not_quantised, calibration, Retyper(half, masks))


def _range_feeds(config: Config, stored: Sequence[Reference], is_calibrated: bool) -> Iterator[Feed]:
    """All of `data`, and the probes too: sums grow with size, and nothing may overflow at the other sizes."""
    seen = []
    for is_held_out, feed in samples.divided(config):
        seen.append([value.shape[1:] for value in feed.values()])
        if is_held_out or not is_calibrated:  # calibration has measured the others
            yield feed
    for reference in typical(stored):
        feed = reference.inputs()
        if reference.origin != "data" or [value.shape[1:] for value in feed.values()] not in seen:
            yield feed
