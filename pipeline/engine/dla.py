"""Building for a Jetson's DLA: what it cannot take, and how much of a network lands on it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..config.build_section import BuildSettings
from ..config.profile import Profile
from ..errors import Diagnostic, InputError, MachineError

if TYPE_CHECKING:
    from .network import Parsed
    from .trt import Log

FALLBACK = re.compile(r"device type to GPU|falling back to GPU|Switching to GPU")
"""TensorRT's warning for each layer that leaves DLA."""
_FUSED_NAMES = re.compile(r"[\s,()]+")


@dataclass(frozen=True)
class Placement:
    """The network's layers, without its constants, by where they run."""

    dla: int
    gpu: int


def refuse_dynamic_sizes(profile: Profile, settings: BuildSettings) -> None:
    """TensorRT would build the engine for the GPU instead, without a word."""
    dynamic = [f"{name} is {dim.min} to {dim.max}" for name, dim in profile.dims.items() if dim.min < dim.max]
    if settings.dla_core is not None and dynamic:
        message = f"build.dla_core needs fixed sizes, since DLA takes no dynamic dimension: {', '.join(dynamic)}"
        raise InputError(Diagnostic(message, help="write one size in each `shape`, or remove `build.dla_core`"))


def use_dla(parsed: Parsed, config: Any, core: int) -> None:
    if core >= parsed.builder.num_DLA_cores:
        raise MachineError(f"build.dla_core is {core}, and this machine has {parsed.builder.num_DLA_cores} DLA cores")
    config.default_device_type = parsed.backend.api.DeviceType.DLA
    config.DLA_core = core
    config.set_flag(parsed.backend.api.BuilderFlag.GPU_FALLBACK)


def placement(parsed: Parsed, config: Any, log: Log) -> Placement:
    """`log` is that of the build."""
    layers = [layer for layer in parsed.network if layer.type != parsed.backend.api.LayerType.CONSTANT]
    count = len(left_on_dla([layer.name for layer in layers if config.can_run_on_DLA(layer)], log))
    return Placement(count, len(layers) - count)


def left_on_dla(capable: list[str], log: Log) -> list[str]:
    """The builder also moves layers that DLA could run, and tells that in its log alone."""
    on_gpu = [line.partition("[GpuLayer]")[2] for line in log.details if "[GpuLayer]" in line]
    if on_gpu and not any("[DlaLayer]" in line for line in log.details):
        return []
    moved = {name for line in on_gpu for name in _FUSED_NAMES.split(line)}
    return [name for name in capable if name not in moved]


def unused_dla(placed: Placement, log: Log) -> list[Diagnostic]:
    if placed.dla:
        return []
    reasons = tuple(filter(FALLBACK.search, log.warnings))[:3]
    message = f"build.dla_core is set, and no layer runs on DLA: all {placed.gpu} run on the GPU"
    return [Diagnostic(message, notes=reasons, help="DLA computes only in fp16 and int8: build at one of those")]
