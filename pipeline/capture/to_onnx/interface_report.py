"""What the probes show about the sizes that go into the engine and come out of it."""

from __future__ import annotations

from dataclasses import replace

from ...config.profile import TensorSpec
from ...errors import ConversionError, Diagnostic, SourceLine
from ..evidence.probing import ProbeSet
from ..exporters.captured import Captured


def output_specs(probes: ProbeSet) -> tuple[TensorSpec, ...]:
    """An axis is a number or a declared dimension where every probe says so, and has a name of its own otherwise."""
    answered, specs = probes.answered, []
    for name, first in answered[0].outputs.items():
        shape: list[int | str] = []
        for axis, size in enumerate(first.shape):
            seen = [(probe.sizes, probe.outputs[name].shape[axis]) for probe in answered]
            follows = (dim for dim in probes.profile.dims if all(sizes[dim] == actual for sizes, actual in seen))
            is_fixed = all(actual == size for _, actual in seen) and (name, axis) not in probes.varying_axes
            shape.append(size if is_fixed else next(follows, f"{name}_{axis}"))
        specs.append(TensorSpec(name, tuple(shape), first.dtype.name))
    return tuple(specs)


def refuse_changing_outputs(probes: ProbeSet, where: SourceLine | None) -> None:
    first, *others = probes.answered
    for probe in others:
        for name, array in probe.outputs.items():
            if array.ndim != first.outputs[name].ndim:
                shapes = f"{list(first.outputs[name].shape)} at {first.label} and {list(array.shape)} at {probe.label}"
                advice = "name the axis to squeeze, and do not squeeze a dynamic one"
                message = f"an engine's output has one rank, but {name!r} is {shapes}"
                raise ConversionError(Diagnostic(message, where, help=advice))


def refuse_static_dimensions(probes: ProbeSet, captured: Captured) -> None:
    taken = [probe.sizes for probe in probes.all if not probe.raised]
    dims = probes.profile.dims
    single = [name for name, dim in dims.items() if dim.min < dim.max and len({sizes[name] for sizes in taken}) == 1]
    if single and captured.rejected:
        cause, only = captured.rejected[0], ", ".join(f"{name}={taken[0][name]}" for name in single)
        message = f"a dimension is declared dynamic, but of the sizes tried the model runs only at {only}"
        raise ConversionError(replace(cause, message=message, notes=(cause.message, *cause.notes)))
