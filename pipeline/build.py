"""The build stage: a typed ONNX graph becomes an engine. TensorRT can crash, so call it in a worker."""

from __future__ import annotations

import re
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from . import progress
from .checks.check import Check
from .checks.references import load_references
from .config import Precision
from .config.build_section import BuildSettings
from .config.profile import Corner, Profile
from .engine import dla, trt
from .engine.builder_config import create_config, refuse_unsupported
from .engine.faults import faults_met
from .engine.messages import tidy_all
from .engine.network import Parsed, dtype_name, load_plugins, parse
from .engine.profile_check import check_shapes
from .engine.profiles import all_profiles
from .engine.target import Runtime, runtime_of
from .engine.timing_cache import shared_timings
from .errors import ConversionError, Diagnostic, Pth2trtError

_INCONSISTENT = "not self-consistent"
_CHECK_ON_GPU = (
    "the shapes agree at the declared sizes: run `pth2trt verify --require-gpu` to check the engine's values"
)
_HARMLESS = re.compile(
    "has Int64 binding|is unused or used only|Unused Input|infer kOPT value|logger passed into|scales to fp32"
    "|profileSharing"
)
"""Remarks that the user can do nothing about."""
_NOT_KERNELS = {"signal", "wait", "shape_call"}


@dataclass(frozen=True)
class BuildResult:
    check: Check
    """The `profile` check."""
    runtime: Runtime
    dtypes: dict[str, str]
    """The type of each of the engine's inputs and outputs, by name."""
    kernels: int | None
    """After TensorRT's fusion, where the backend tells. It is no measure of latency."""
    activation_bytes: int | None
    warnings: tuple[Diagnostic, ...] = ()
    shape_inputs: tuple[str, ...] = ()
    """Inputs whose values become sizes, and which the engine reads on the CPU."""
    placement: dla.Placement | None = None
    """Where `build.dla_core` is set."""


def build_engine(
    graph: Path,
    engine: Path,
    precision: Precision,
    profile: Profile,
    settings: BuildSettings,
    references: Path,
    folder: Path = Path(),
) -> BuildResult:
    """Write the engine, and check its profile. `folder` is the base of the relative paths in `settings`."""
    backend = trt.load_backend(trt.choose_backend(settings.backend))
    refuse_unsupported(backend, settings)
    dla.refuse_dynamic_sizes(profile, settings)
    load_plugins(backend, settings.plugins, folder)
    progress.note(f"building the {precision} engine with {backend}")
    parsed = parse(backend, graph)
    dtypes = {name: dtype_name(tensor.dtype) for name, tensor in (parsed.inputs | parsed.outputs).items()}
    shape_inputs = tuple(name for name, tensor in parsed.inputs.items() if tensor.is_shape_tensor)
    with trt.listening() as log:
        plan = serialized_engine(parsed, profile, settings, folder)
    placed = _placement(parsed, profile, settings, log) if plan and settings.dla_core is not None else None
    inconsistent = [message for message in log.warnings if _INCONSISTENT in message]
    undeclared = [message for message in inconsistent if _is_at_undeclared_sizes(message, profile, settings)]
    inconsistent = [message for message in inconsistent if message not in undeclared]
    progress.note(f"checking the profile of the {precision} engine")
    errors = parsed.lines.explain("TensorRT cannot run every declared size", inconsistent)
    check = check_shapes(parsed, precision, profile, load_references(references), errors)
    if plan is None:
        raise ConversionError(*_failures(parsed, log, check.errors))
    engine.write_bytes(plan)
    remarks = [m for m in log.errors + log.warnings if _INCONSISTENT not in m and not _HARMLESS.search(m)]
    remarks = [remark for remark in remarks if not dla.FALLBACK.search(remark)]
    warnings = parsed.lines.explain(str(backend), remarks) + _narrowed_types(profile, dtypes)
    warnings += dla.unused_dla(placed, log) if placed else []
    lead = "TensorRT plans for sizes that break `constraints`, and the graph cannot run there"
    warnings += [replace(warning, help=_CHECK_ON_GPU) for warning in parsed.lines.explain(lead, undeclared)]
    kernels = _count_kernels(log) if backend.name == trt.RTX else None
    runtime = runtime_of(backend, settings)
    warnings += faults_met(runtime, graph, all_profiles(profile, settings.profiles))
    return BuildResult(check, runtime, dtypes, kernels, _activation_bytes(log), tuple(warnings), shape_inputs, placed)


def try_build(part: bytes, graph: Path, profile: Profile, settings: BuildSettings, folder: Path) -> list[Diagnostic]:
    """What TensorRT says against a part of the graph. Nothing is written but the timing cache."""
    backend = trt.load_backend(trt.choose_backend(settings.backend))
    load_plugins(backend, settings.plugins, folder)
    try:
        parsed = parse(backend, graph, part)
        with trt.listening() as log:
            plan = serialized_engine(parsed, profile, settings, folder)
    except Pth2trtError as error:
        return list(error.diagnostics)
    return [] if plan else _failures(parsed, log, ())


def serialized_engine(parsed: Parsed, profile: Profile, settings: BuildSettings, folder: Path) -> Any:
    """None where TensorRT cannot build it, with the reasons in the log."""
    from polygraphy.backend.trt import engine_bytes_from_network
    from polygraphy.exception import PolygraphyException

    try:
        config = create_config(parsed, profile, settings)
        with shared_timings(config, folder / settings.timing_cache) if settings.timing_cache else nullcontext():
            return engine_bytes_from_network((parsed.builder, parsed.network), config)
    except PolygraphyException:
        return None


def _placement(parsed: Parsed, profile: Profile, settings: BuildSettings, log: trt.Log) -> dla.Placement:
    with trt.listening():  # It warns again of each layer that DLA cannot run.
        return dla.placement(parsed, create_config(parsed, profile, settings), log)


def _failures(parsed: Parsed, log: trt.Log, profile_errors: tuple[Diagnostic, ...]) -> list[Diagnostic]:
    lead = f"{parsed.backend} cannot build the engine"
    failures = parsed.lines.explain(lead, log.errors) or [Diagnostic(lead, notes=tuple(tidy_all(log.warnings)))]
    # The profile check tells a size that cannot run more plainly, and at every size.
    return [
        *profile_errors,
        *(f for f in failures if not (profile_errors and "violate shape constraints" in f.message)),
    ]


def _is_at_undeclared_sizes(message: str, profile: Profile, settings: BuildSettings) -> bool:
    """TensorRT tries every dimension at its `min` at once, and at its `max`. Its message names no profile."""
    corner: Corner = "min" if "kMIN" in message else "max" if "kMAX" in message else "opt"
    return any(not each.allows(each.bounds(corner)) for each in all_profiles(profile, settings.profiles))


def _narrowed_types(profile: Profile, dtypes: dict[str, str]) -> list[Diagnostic]:
    return [
        Diagnostic(f"input {spec.name!r} is float32 in the engine: TensorRT has no float64")
        for spec in profile.inputs
        if spec.dtype == "float64" and dtypes.get(spec.name) == "float32"
    ]


def _count_kernels(log: trt.Log) -> int | None:
    """In the declared profile. The layers of the others carry their profile's number."""
    kinds = re.findall(r"Name: (?!.*\[profile \d).*?, LayerType: (\w+)", "\n".join(log.details))
    return sum(kind not in _NOT_KERNELS for kind in kinds) if kinds else None


def _activation_bytes(log: trt.Log) -> int | None:
    return max(map(int, re.findall(r"Total Activation Memory: (\d+)", "\n".join(log.details))), default=None)
