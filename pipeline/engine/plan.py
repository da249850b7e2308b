"""Reads an engine file."""

from __future__ import annotations

import re
import struct
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from polygraphy.exception import PolygraphyException

from ..config.build_section import BuildSettings
from ..errors import ConversionError, Diagnostic, MachineError
from . import trt
from .messages import tidy_all
from .network import dtype_name, load_plugins
from .target import Runtime, loading

_RTX_HEADER = struct.Struct("<4s12xQ")
"""A magic word and the file's size, as seen in TensorRT-RTX 1.4 to 1.7. It is not documented."""
_RTX_MAGIC = b"vtrt"
_SMALLEST_PLAN = 256
_REBUILD = "run `pth2trt build --force`"
_CUDA_ERROR = re.compile(r"CUDA Error: (\d+)\. .*")
"""Polygraphy's words, which end in a link."""
_NO_MEMORY = re.compile(r"(?i)out ?of ?memory|^CUDA error 2$|IOutputAllocator returned nullptr")


def damage(engine: Path, backend: trt.BackendName) -> Diagnostic | None:
    """What can be told of the file with no GPU: that it is no plan, or not a whole one."""
    size = engine.stat().st_size
    with engine.open("rb") as stream:
        head = stream.read(_SMALLEST_PLAN)
    problem = None
    if size < _SMALLEST_PLAN:
        problem = f"it holds {size} bytes"
    elif head.startswith(_RTX_MAGIC):
        declared = _RTX_HEADER.unpack_from(head)[1]
        problem = None if declared == size else f"it holds {size} bytes of {declared}"
    elif backend == trt.RTX and trt.is_installed(backend) and _is_malformed(trt.load_backend(backend), head):
        problem = "it is no TensorRT-RTX plan"
    return Diagnostic(f"{engine.name} is damaged: {problem}", help=_REBUILD) if problem else None


def _is_malformed(backend: trt.Backend, head: bytes) -> bool:
    _, diagnostics = backend.api.Runtime(backend.logger).get_engine_validity(head)
    return bool(diagnostics & int(backend.api.EngineInvalidityDiagnostics.MALFORMED_ENGINE))


def open_engine(
    engine: Path, needs: Runtime, settings: BuildSettings, folder: Path, tuned: bool = False
) -> tuple[Any, Any]:
    """The engine on the GPU, and a context to run it in.

    With `tuned`, TensorRT-RTX compiles its kernels for each size at the first call, and not in the background.
    """
    if damaged := damage(engine, needs.backend):
        raise ConversionError(damaged)
    with loading(needs):
        backend = trt.load_backend(needs.backend)
        trt.cuda_runtime()
        load_plugins(backend, settings.plugins, folder)
        loaded = _deserialize(backend, engine, settings)
        with trt.listening() as log:
            context = _create_context(backend, loaded, tuned)
        if context is None:
            raise failure(f"{backend} cannot prepare {engine.name} to run", log)
    return loaded, context


def _create_context(backend: trt.Backend, loaded: Any, tuned: bool) -> Any:
    if not (tuned and backend.name == trt.RTX):
        return loaded.create_execution_context()
    config = loaded.create_runtime_config()
    config.dynamic_shapes_kernel_specialization_strategy = backend.api.DynamicShapesKernelSpecializationStrategy.EAGER
    context = loaded.create_execution_context(config)
    if context is not None:
        # The bindings do not keep the configuration alive for the context that reads it.
        weakref.finalize(context, id, config)
    return context


def _deserialize(backend: trt.Backend, engine: Path, settings: BuildSettings) -> Any:
    with trt.listening() as log:
        runtime = backend.api.Runtime(backend.logger)
        if settings.version_compatible:
            # Such an engine carries its own runtime. Polygraphy's loader would let every engine run host code.
            runtime.engine_host_code_allowed = True
        if settings.dla_core is not None:
            runtime.DLA_core = settings.dla_core
        loaded = runtime.deserialize_cuda_engine(engine.read_bytes())
        if loaded is None:
            raise failure(f"{backend} cannot load {engine.name}", log, _REBUILD)
        if settings.weight_streaming:
            loaded.weight_streaming_budget_v2 = loaded.get_weight_streaming_automatic_budget()
    return loaded


def failure(what: str, log: trt.Log, help: str = "") -> ConversionError | MachineError:
    reasons = tidy_all(log.errors)
    if any(map(_NO_MEMORY.search, reasons)):
        return MachineError(
            Diagnostic(f"{what}: the GPU is out of memory", help="free some, or lower a `max` in `dims`")
        )
    return ConversionError(Diagnostic(": ".join([what, *reasons[:1]]), notes=tuple(reasons[1:3]), help=help))


@contextmanager
def failing_as(what: str) -> Iterator[None]:
    """Turns Polygraphy's exception into ours. A fault in a kernel shows only in a later call of CUDA."""
    with trt.listening() as log:
        try:
            yield
        except PolygraphyException as error:
            log.errors.append(_CUDA_ERROR.sub(r"CUDA error \1", str(error)))
            raise failure(what, log) from None


def io_dtypes(loaded: Any, mode: str) -> dict[str, str]:
    """NumPy's name for the type of each `INPUT`, or of each `OUTPUT`."""
    names = [loaded.get_tensor_name(index) for index in range(loaded.num_io_tensors)]
    return {n: dtype_name(loaded.get_tensor_dtype(n)) for n in names if loaded.get_tensor_mode(n).name == mode}
