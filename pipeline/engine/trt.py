"""The only importer of TensorRT: chooses the backend, points Polygraphy at it, and listens to its log."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from ..errors import Diagnostic, MachineError
from ..store.versions import package_version
from .gpu import find_gpu, pip_cuda_runtimes, why_no_gpu

if TYPE_CHECKING:
    from ..config.build_section import BuildSettings

BackendName = Literal["tensorrt", "tensorrt-rtx"]
CLASSIC: BackendName = "tensorrt"
RTX: BackendName = "tensorrt-rtx"
TITLES = {CLASSIC: "TensorRT", RTX: "TensorRT-RTX"}
OLDEST_CLASSIC = (10, 3)
_MODULES = {CLASSIC: "tensorrt", RTX: "tensorrt_rtx"}
_DETAIL = re.compile(r"LayerType: |Total Activation Memory|\[(Dla|Gpu)Layer\]")
_INSTALL = {
    CLASSIC: "pip install tensorrt; on a Jetson, use JetPack's, from a venv made with --system-site-packages",
    RTX: "pip install tensorrt-rtx",
}


def is_installed(backend: BackendName) -> bool:
    spec = importlib.util.find_spec(_MODULES[backend])
    # A folder that happens to be called tensorrt is a namespace package, with no origin.
    return spec is not None and spec.origin is not None


def choose_backend(wanted: str) -> BackendName:
    """The backend that builds on this machine, given `build.backend`."""
    if wanted == RTX or (wanted == "auto" and is_installed(RTX) and not (is_installed(CLASSIC) and find_gpu())):
        return _installed(RTX)
    if wanted == "auto" and not is_installed(CLASSIC):
        remedy = f"{_INSTALL[RTX]} (it builds with no GPU), or {_INSTALL[CLASSIC]}"
        raise MachineError(Diagnostic("neither TensorRT nor TensorRT-RTX is installed", help=remedy))
    _installed(CLASSIC)
    if not find_gpu():
        remedy = "copy the output folder to the machine that will run the engine, and build there"
        raise MachineError(Diagnostic(f"classic TensorRT builds only on a GPU, and {why_no_gpu()}", help=remedy))
    return CLASSIC


def _installed(backend: BackendName) -> BackendName:
    if not is_installed(backend):
        raise MachineError(Diagnostic(f"{TITLES[backend]} is not installed", help=_INSTALL[backend]))
    return backend


def installed_version(backend: BackendName) -> str:
    """Read from the package's metadata where it has any, which spares loading the library."""
    return package_version(_MODULES[backend]) or str(_import(backend).__version__)


def backend_identity(settings: BuildSettings) -> dict[str, str]:
    """What an engine depends on besides its graph and settings: the backend, and the GPU if it is built for that."""
    backend = choose_backend(settings.backend)
    identity: dict[str, str] = {backend: installed_version(backend)}
    gpu = find_gpu()
    if gpu and (backend == CLASSIC or "current" in settings.compute_capabilities):
        identity["gpu"] = str(gpu)
    return identity


def version_numbers(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version)[:4])


@dataclass(eq=False)
class Log:
    """What TensorRT said. Its calls return None or False, and give the reason here alone."""

    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    details: list[str] = field(default_factory=list)
    """The few informational lines that describe the finished engine."""
    last_node: str = ""
    """The parser's last word on where it is, for the errors that name no node."""


@dataclass(frozen=True)
class Backend:
    """A loaded TensorRT."""

    name: BackendName
    api: Any
    """The `tensorrt` or `tensorrt_rtx` module."""
    logger: Any

    @property
    def version(self) -> str:
        return str(self.api.__version__)

    def __str__(self) -> str:
        return f"{TITLES[self.name]} {self.version}"


_loaded: list[Backend] = []
_listeners: list[Log] = []


def load_backend(name: BackendName) -> Backend:
    """The two backends export the same symbols, so a process keeps to the first that it loads."""
    if not _loaded:
        api = _import(_installed(name))
        if name == CLASSIC and version_numbers(api.__version__) < OLDEST_CLASSIC:
            raise MachineError(Diagnostic(f"TensorRT {api.__version__} is older than 10.3", help=_INSTALL[CLASSIC]))
        _loaded.append(Backend(name, api, _make_logger(api)))
    if _loaded[0].name != name:
        raise MachineError(f"this process has loaded {_loaded[0]}, and cannot load {TITLES[name]} beside it")
    return _loaded[0]


def _import(backend: BackendName) -> Any:
    try:
        return importlib.import_module(_MODULES[backend])
    except (ImportError, OSError) as error:
        message = f"{TITLES[backend]} is installed but does not load: {error}"
        raise MachineError(Diagnostic(message, help=_INSTALL[backend])) from error


def _make_logger(api: Any) -> Any:
    errors = {api.ILogger.INTERNAL_ERROR, api.ILogger.ERROR}

    class Logger(api.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            for log in _listeners[-1:]:
                if severity in errors:
                    log.errors.append(message)
                elif severity == api.ILogger.WARNING:
                    log.warnings.append(message)
                elif _DETAIL.search(message):
                    log.details.append(message)
                elif "arsing node: " in message:
                    log.last_node = message

    return Logger()


def bind_polygraphy(backend: Backend) -> None:
    """Call this before importing `polygraphy.backend.trt`, which takes its backend as it is imported."""
    from polygraphy import config
    from polygraphy.logger import G_LOGGER

    config.USE_TENSORRT_RTX = backend.name == RTX
    from polygraphy.backend.trt import util

    # Polygraphy's own logger prints to stdout and drops repeated warnings, which the profile check needs.
    util.TRT_LOGGER = backend.logger
    G_LOGGER.module_severity = G_LOGGER.CRITICAL + 1


@contextmanager
def listening() -> Iterator[Log]:
    """Collect what TensorRT logs meanwhile."""
    log = Log()
    _listeners.append(log)
    try:
        yield log
    finally:
        _listeners.remove(log)


@cache
def cuda_runtime() -> Any:
    """Polygraphy's handle on the CUDA runtime. Left alone, it does not find the one that pip installs for CUDA 13."""
    from polygraphy import cuda
    from polygraphy.exception import PolygraphyException

    # Polygraphy reads the variable at its first use, and looks there first. On Windows it names one folder.
    variable = "CUDA_PATH" if sys.platform == "win32" else "LD_LIBRARY_PATH"
    before = os.environ.get(variable)
    folders = [*(str(path.parent) for path in pip_cuda_runtimes()), before or ""]
    os.environ[variable] = folders[0] if sys.platform == "win32" else os.pathsep.join(folders)
    try:
        return cuda.wrapper()
    except (OSError, PolygraphyException) as error:
        remedy = "pip install nvidia-cuda-runtime, or nvidia-cuda-runtime-cu12 for a driver older than 580"
        raise MachineError(Diagnostic("the CUDA runtime library was not found", help=remedy)) from error
    finally:
        if before is None:
            del os.environ[variable]
        else:
            os.environ[variable] = before
