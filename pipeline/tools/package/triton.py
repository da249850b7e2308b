"""A model repository for Triton Inference Server."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from ...config.profile import TensorSpec, names_in
from ...engine.trt import RTX
from ...errors import Diagnostic
from .deliverable import Deliverable, PackageFiles, quoted

_TYPES = {"float32": "FP32", "float16": "FP16", "bfloat16": "BF16"}


def triton_repository(engine: Deliverable) -> PackageFiles:
    name = engine.manifest.name
    config = "\n".join(_config_lines(engine)) + "\n"
    files: dict[str, bytes | Path] = {f"{name}/1/model.plan": engine.plan, f"{name}/config.pbtxt": config.encode()}
    return PackageFiles(files, tuple(_warnings(engine)))


def _config_lines(engine: Deliverable) -> Iterator[str]:
    batch = _batch_dimension(engine)
    yield f"name: {quoted(engine.manifest.name)}"
    yield 'platform: "tensorrt_plan"'
    yield f"max_batch_size: {engine.manifest.dims[batch].max if batch else 0}"
    for side, specs in (("input", engine.inputs), ("output", engine.engine_outputs)):
        for spec in specs:
            yield from (f"{side} {{", *_tensor_lines(spec, bool(batch), spec.name in engine.shape_inputs), "}")
    if engine.settings.profiles:
        profiles = ", ".join(f'"{index}"' for index in range(len(engine.settings.profiles) + 1))
        yield f"instance_group {{ kind: KIND_GPU profile: [{profiles}] }}"
    if batch:
        yield "# If no row of a batch affects another, this lets Triton join the requests of several clients:"
        yield "# dynamic_batching {}"


def _batch_dimension(engine: Deliverable) -> str | None:
    """Triton's batch is the first axis of every tensor and of nothing else, and takes every size from 1."""
    shapes = [spec.shape for spec in engine.inputs + engine.engine_outputs]
    first = {shape[0] if shape else None for shape in shapes}
    name = str(next(iter(first)))
    dim = engine.manifest.dims.get(name)
    if len(first) > 1 or dim is None or dim.min > 1 or dim.step > 1 or engine.shape_inputs:
        return None
    if name in engine.manifest.profile.region.ranges:  # requests that meet a constraint could break it when joined
        return None
    later = [size for spec in engine.inputs for size in spec.shape[1:]]
    return None if any(name in names_in(size) for size in later) else name


def _tensor_lines(spec: TensorSpec, batched: bool, is_shape: bool) -> Iterator[str]:
    sizes = [size if isinstance(size, int) and size >= 0 else -1 for size in spec.shape[batched:]]
    yield f"  name: {quoted(spec.name)}"
    yield f"  data_type: TYPE_{_TYPES.get(spec.dtype, spec.dtype.upper())}"
    # For one value in each row of a batch, Triton takes a list of one and reshapes it for the engine.
    yield f"  dims: {sizes or [1]}"
    if not sizes:
        yield "  reshape { shape: [] }"
    if is_shape:
        yield "  is_shape_tensor: true"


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
    if stepped := [name for name, dim in engine.manifest.dims.items() if dim.step > 1]:
        yield Diagnostic(f"Triton knows no `step`: its clients must keep to that of {', '.join(stepped)}")
    if constraints := engine.manifest.constraints:
        yield Diagnostic(f"Triton knows no `constraints`: its clients must keep to {' and '.join(constraints)}")
