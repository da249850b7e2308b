"""A model repository for Triton Inference Server."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...config.profile import TensorSpec, names_in
from ...engine.trt import RTX
from ...errors import Diagnostic
from .deliverable import Deliverable, PackageFiles, quoted

_TYPES = {"float32": "FP32", "float16": "FP16", "bfloat16": "BF16"}
_SEQUENCES = 16


def triton_repository(engine: Deliverable) -> PackageFiles:
    name = engine.manifest.name
    keeps_state = bool(engine.manifest.state) and not _why_clients_keep_state(engine)
    config = "\n".join(_config_lines(engine, keeps_state)) + "\n"
    files: dict[str, bytes | Path] = {f"{name}/1/model.plan": engine.plan, f"{name}/config.pbtxt": config.encode()}
    for index, (_, spec, first) in enumerate(engine.state() if keeps_state else ()):
        if first.any():
            values = np.broadcast_to(first, _first_shape(engine, spec))
            files[f"{name}/initial_state/{index}.bin"] = values.tobytes()
    return PackageFiles(files, (*_warnings(engine), *_state_and_noise_warnings(engine)))


def _config_lines(engine: Deliverable, keeps_state: bool) -> Iterator[str]:
    # With a batch, Triton would join the rows of several sequences, which only some models allow.
    batch = None if keeps_state else _batch_dimension(engine)
    kept = {pair.input for pair in engine.manifest.state} | engine.manifest.unseen_outputs if keeps_state else ()
    yield f"name: {quoted(engine.manifest.name)}"
    yield 'platform: "tensorrt_plan"'
    yield f"max_batch_size: {engine.manifest.profile.dims[batch].max if batch else 0}"
    for side, specs in (("input", engine.inputs), ("output", engine.engine_outputs)):
        for spec in (spec for spec in specs if spec.name not in kept):
            yield from (f"{side} {{", *_tensor_lines(spec, bool(batch), spec.name in engine.shape_inputs), "}")
    if keeps_state:
        yield from _sequence_batching(engine)
    if engine.settings.profiles:
        profiles = ", ".join(f'"{index}"' for index in range(len(engine.settings.profiles) + 1))
        yield f"instance_group {{ kind: KIND_GPU profile: [{profiles}] }}"
    if batch:
        yield "# If no row of a batch affects another, this lets Triton join the requests of several clients:"
        yield "# dynamic_batching {}"


def _sequence_batching(engine: Deliverable) -> Iterator[str]:
    yield "sequence_batching {"
    yield f"  oldest {{ max_candidate_sequences: {_SEQUENCES} }}"
    for index, (pair, spec, first) in enumerate(engine.state()):
        source = f'data_file: "{index}.bin"' if first.any() else "zero_data: true"
        shape = list(_first_shape(engine, spec))
        yield "  state {"
        yield f"    input_name: {quoted(pair.input)}"
        yield f"    output_name: {quoted(pair.output)}"
        yield f"    {_data_type(spec)}"
        yield f"    dims: {_sizes(spec.shape)}"
        yield f'    initial_state {{ name: "first" {_data_type(spec)} dims: {shape} {source} }}'
        yield "  }"
    yield "}"


def _first_shape(engine: Deliverable, spec: TensorSpec) -> tuple[int, ...]:
    return spec.shape_at(engine.manifest.profile.corner("min"))


def _sized_by_first_call(engine: Deliverable) -> list[str]:
    """The dimensions that the state shares with other inputs."""
    state, others = set[str](), set[str]()
    fed = {pair.input for pair in engine.manifest.state}
    for spec in engine.inputs:
        (state if spec.name in fed else others).update(*map(names_in, spec.shape))
    return [name for name, dim in engine.manifest.profile.dims.items() if name in state & others and dim.min < dim.max]


def _why_clients_keep_state(engine: Deliverable) -> str:
    """Triton's first values have one shape, whatever the first request. A batch of 1 suits it, and little else."""
    smallest = engine.manifest.profile.corner("min")
    if sized := [name for name in _sized_by_first_call(engine) if smallest[name] != 1]:
        return f"its shape follows `{sized[0]}` in the first call"
    for _, spec, _ in engine.state():
        if spec.name in engine.shape_inputs:
            return f"the values of {spec.name!r} become sizes"
        if not spec.shape or 0 in _first_shape(engine, spec):
            return f"{spec.name!r} starts with the shape {list(_first_shape(engine, spec))}"
    return ""


def _data_type(spec: TensorSpec) -> str:
    return f"data_type: TYPE_{_TYPES.get(spec.dtype, spec.dtype.upper())}"


def _sizes(shape: tuple[int | str, ...]) -> list[int]:
    return [size if isinstance(size, int) and size >= 0 else -1 for size in shape]


def _batch_dimension(engine: Deliverable) -> str | None:
    """Triton's batch is the first axis of every tensor and of nothing else, and takes every size from 1."""
    shapes = [spec.shape for spec in engine.inputs + engine.engine_outputs]
    first = {shape[0] if shape else None for shape in shapes}
    name = str(next(iter(first)))
    dim = engine.manifest.profile.dims.get(name)
    if len(first) > 1 or dim is None or dim.min > 1 or dim.step > 1 or engine.shape_inputs:
        return None
    if name in engine.manifest.profile.region.ranges:  # requests that meet a constraint could break it when joined
        return None
    later = [size for spec in engine.inputs for size in spec.shape[1:]]
    return None if any(name in names_in(size) for size in later) else name


def _tensor_lines(spec: TensorSpec, batched: bool, is_shape: bool) -> Iterator[str]:
    sizes = _sizes(spec.shape[batched:])
    yield f"  name: {quoted(spec.name)}"
    yield f"  {_data_type(spec)}"
    # For one value in each row of a batch, Triton takes a list of one and reshapes it for the engine.
    yield f"  dims: {sizes or [1]}"
    if not sizes:
        yield "  reshape { shape: [] }"
    if is_shape:
        yield "  is_shape_tensor: true"


def _state_and_noise_warnings(engine: Deliverable) -> Iterator[Diagnostic]:
    listing = f"in {engine.manifest.file}"
    if reason := _why_clients_keep_state(engine):
        advice = f"its clients must send each output of `state` {listing} back as the next request's input"
        yield Diagnostic(f"Triton cannot keep this engine's state, since {reason}", help=advice)
    elif sized := _sized_by_first_call(engine):
        yield Diagnostic(
            f"Triton starts the state at {', '.join(f'{n}=1' for n in sized)}: its clients must keep to that"
        )
    if engine.manifest.noise:
        advice = f"its clients must send each input of `noise` {listing}; or write `export: {{noise: zero}}`"
        yield Diagnostic("Triton draws no noise", help=advice)


def _warnings(engine: Deliverable) -> Iterator[Diagnostic]:
    if engine.runtime.backend == RTX:
        yield Diagnostic(
            "Triton cannot load this engine: it is for TensorRT-RTX, and Triton's backend is classic TensorRT",
            help="run `pth2trt build` on the output folder inside Triton's container, then package again",
        )
    elif engine.settings.version_compatible:
        yield Diagnostic("start Triton with --backend-config=tensorrt,version-compatible=true")
    else:
        yield Diagnostic(f"Triton's container must have exactly this runtime: {engine.runtime.summary}")
    if scalars := [repr(spec.name) for spec in engine.inputs + engine.outputs if not spec.shape]:
        message = f"Triton cannot load this engine: it takes no tensor without dimensions, such as {scalars[0]}"
        yield Diagnostic(message, help="give the tensor the shape [1] in the model")
    if engine.settings.plugins:
        yield Diagnostic("start Triton with the libraries of `build.plugins` in --backend-config=tensorrt,plugins=")
    if stepped := [name for name, dim in engine.manifest.profile.dims.items() if dim.step > 1]:
        yield Diagnostic(f"Triton knows no `step`: its clients must keep to that of {', '.join(stepped)}")
    if constraints := engine.manifest.constraints:
        yield Diagnostic(f"Triton knows no `constraints`: its clients must keep to {' and '.join(constraints)}")
