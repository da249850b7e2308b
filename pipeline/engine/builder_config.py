"""Turns the `build` section into TensorRT's builder configuration, or refuses a setting by name."""

from __future__ import annotations

import glob
import math
import warnings
from collections.abc import Iterator
from typing import Any

from ..config.build_section import BuildSettings
from ..config.profile import Profile, TensorSpec, values_at_corners
from ..errors import Diagnostic, InputError, MachineError
from .dla import use_dla
from .gpu import find_gpu, why_no_gpu
from .network import Parsed
from .profiles import Shape, all_profiles, shape_range
from .trt import CLASSIC, RTX, Backend, version_numbers

_LACKING = {
    RTX: {
        "timing_cache": "it times no kernels while it builds",
        "hardware_compatibility": "`build.compute_capabilities` chooses its GPUs",
        "version_compatible": "it has no lean runtime",
        "dla_core": "it has no DLA support",
    },
    CLASSIC: {"compute_capabilities": "it builds for the GPU at hand, which `build.hardware_compatibility` widens"},
}
_FIRST_WITH_TYPED_DLA = (11, 4, 1)


def refuse_unsupported(backend: Backend, settings: BuildSettings) -> None:
    """TensorRT accepts most of these without a word, and builds an engine that lacks them."""
    refusals = [
        Diagnostic(f"build.{key} cannot be used with {backend}: {reason}", help="remove it, or change `build.backend`")
        for key, reason in _refusals(backend, settings)
    ]
    if refusals:
        raise InputError(*refusals)
    for key, wanted in {
        "refit": settings.refit,
        "compute_capabilities": "current" in settings.compute_capabilities,
    }.items():
        if wanted and not find_gpu():
            raise MachineError(f"build.{key} needs a GPU at build time, and {why_no_gpu()}")


def _refusals(backend: Backend, settings: BuildSettings) -> Iterator[tuple[str, str]]:
    for key, reason in _LACKING[backend.name].items():
        if getattr(settings, key) != BuildSettings.model_fields[key].default:
            yield key, reason
    if backend.name == RTX:
        known = [f"{name[2:-1]}.{name[-1]}" for name in backend.api.ComputeCapability.__members__ if name[:2] == "SM"]
        wanted = settings.compute_capabilities
        if wanted != ("current",) and not set(wanted) <= set(known):
            yield "compute_capabilities", f"it builds for any of {', '.join(known)}, or for `current` alone"
        return
    if not hasattr(backend.api.HardwareCompatibilityLevel, settings.hardware_compatibility.upper()):
        yield "hardware_compatibility", f"this release has no `{settings.hardware_compatibility}`"
    if settings.dla_core is not None and version_numbers(backend.version) < _FIRST_WITH_TYPED_DLA:
        yield "dla_core", "DLA takes strongly typed networks from 11.4.1"


def create_config(parsed: Parsed, profile: Profile, settings: BuildSettings) -> Any:
    from polygraphy.backend.tensorrt_rtx import CreateConfigRTX
    from polygraphy.backend.trt import CreateConfig

    api = parsed.backend.api
    options = {
        "profiles": [_to_polygraphy(parsed, each) for each in all_profiles(profile, settings.profiles)],
        # Keeps each kernel's ONNX nodes in the engine, for the kernel count and for `bench --layers`.
        "profiling_verbosity": api.ProfilingVerbosity.DETAILED,
        "builder_optimization_level": settings.optimization_level,
        "sparse_weights": settings.sparsity,
        "refittable": settings.refit,
        "weight_streaming": settings.weight_streaming,
        "version_compatible": settings.version_compatible or None,
    }
    if settings.workspace_megabytes:
        options["memory_pool_limits"] = {api.MemoryPoolType.WORKSPACE: math.ceil(settings.workspace_megabytes * 2**20)}
    if settings.hardware_compatibility != "none":
        level = settings.hardware_compatibility.upper()
        options["hardware_compatibility_level"] = getattr(api.HardwareCompatibilityLevel, level)
    if settings.compute_capabilities == ("current",):
        loader = CreateConfigRTX(use_gpu=True, **options)
    elif settings.compute_capabilities:
        targets = sorted(set(map(version_numbers, settings.compute_capabilities)))
        loader = CreateConfigRTX(compute_capabilities=targets, **options)
    else:
        loader = CreateConfig(**options)
    with warnings.catch_warnings():
        # Polygraphy always sets a timing cache, which TensorRT-RTX has deprecated.
        warnings.simplefilter("ignore", DeprecationWarning)
        config = loader(parsed.builder, parsed.network)
    (config.set_flag if settings.tf32 else config.clear_flag)(api.BuilderFlag.TF32)
    if settings.dla_core is not None:
        use_dla(parsed, config, settings.dla_core)
    return config


def _to_polygraphy(parsed: Parsed, profile: Profile) -> Any:
    from polygraphy.backend.trt import Profile as PolygraphyProfile

    specs, result = {spec.name: spec for spec in profile.inputs}, PolygraphyProfile()
    for name, tensor in parsed.inputs.items():
        if name not in specs:
            raise InputError(f"the graph has an input {name!r} that `inputs` does not declare")
        bounds = _value_range(specs[name], profile) if tensor.is_shape_tensor else shape_range(specs[name], profile)
        # Polygraphy reads the name as a wildcard pattern.
        result.add(glob.escape(name), *bounds)
    return result


def _value_range(spec: TensorSpec, profile: Profile) -> tuple[Shape, Shape, Shape]:
    """For an input whose values become sizes, the profile bounds the values."""
    limits = (1, max(values_at_corners(spec.length_of, profile.dims))) if spec.length_of else spec.range
    if limits is None:
        message = f"the values of input {spec.name!r} set the size of a tensor, so TensorRT needs their bounds"
        raise InputError(Diagnostic(message, help=f"give inputs.{spec.name} a `range`"))
    count = math.prod(spec.shape_at(profile.corner("opt")))
    low, high = ((int(bound),) * count for bound in limits)
    return low, high, high
