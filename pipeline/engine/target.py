"""Which runtime and GPUs can load an engine."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from ..errors import ConversionError, Diagnostic, MachineError
from .gpu import Gpu, find_gpu, why_no_gpu
from .trt import CLASSIC, TITLES, Backend, BackendName, installed_version, is_installed, version_numbers

if TYPE_CHECKING:
    from ..config.build_section import BuildSettings

RTX_DEFAULT = ("8.0", "8.6", "8.9", "12.0+")


@dataclass(frozen=True)
class Runtime:
    """What an engine needs of the machine that loads it. `dataclasses.asdict` gives its entry in the manifest."""

    backend: BackendName
    version: str
    compute_capabilities: tuple[str, ...]
    """Such as `8.9`, or `8.0+` for that one and all later."""
    built_on: str | None = None
    """The GPU whose timings chose the kernels."""
    version_compatible: bool = False
    summary: str = field(init=False)
    tag: str = field(init=False)
    """For file names, such as `tensorrt-10.16-sm89`."""

    def __post_init__(self) -> None:
        version = f"{self.version} or later" if self.version_compatible else self.version
        gpus = f"compute capability {', '.join(self.compute_capabilities)}"
        built = f" (built on {self.built_on})" if self.built_on else ""
        object.__setattr__(self, "summary", f"{TITLES[self.backend]} {version}, {gpus}{built}")
        release = ".".join(self.version.split(".")[:2])
        targets = ["sm" + each.replace(".", "").replace("+", "plus") for each in self.compute_capabilities]
        object.__setattr__(self, "tag", "-".join([self.backend, release, *targets]))

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Runtime:
        capabilities = tuple(fields["compute_capabilities"])
        return cls(fields["backend"], fields["version"], capabilities, fields["built_on"], fields["version_compatible"])

    def takes_gpu(self, gpu: Gpu) -> bool:
        return self.takes_capability(gpu.capability)

    def takes_capability(self, capability: str) -> bool:
        here = version_numbers(capability)
        return any(
            here >= version_numbers(wanted) if wanted.endswith("+") else here == version_numbers(wanted)
            for wanted in self.compute_capabilities
        )

    def takes_version(self, version: str) -> bool:
        here, built = version_numbers(version)[:3], version_numbers(self.version)[:3]
        return here >= built if self.version_compatible else here == built


def runtime_of(backend: Backend, settings: BuildSettings) -> Runtime:
    """What an engine that is built here, with these settings, will need."""
    gpu = find_gpu()
    if gpu is None or (backend.name != CLASSIC and "current" not in settings.compute_capabilities):
        return Runtime(backend.name, backend.version, settings.compute_capabilities or RTX_DEFAULT)
    capability = "8.0+" if settings.hardware_compatibility == "ampere_plus" else gpu.capability
    return Runtime(backend.name, backend.version, (capability,), gpu.name, settings.version_compatible)


def obstacle(needs: Runtime) -> Diagnostic | None:
    """Why this machine cannot run the engine, or None when it should."""
    gpu, title = find_gpu(), TITLES[needs.backend]
    rebuild = "run `pth2trt build` on the output folder here"
    if gpu is None:
        return Diagnostic(f"no GPU: {why_no_gpu()}", help="copy the output folder to a machine that has one")
    if not is_installed(needs.backend):
        return Diagnostic(f"the engine is for {title}, which is not installed", help=f"install it, or {rebuild}")
    if not needs.takes_version(version := installed_version(needs.backend)):
        message = f"the engine was built by {title} {needs.version}, and this machine has {version}"
        return Diagnostic(message, help=f"install that release, or {rebuild}")
    return _wrong_gpu(needs, gpu) if needs.backend == CLASSIC else None


def _wrong_gpu(needs: Runtime, gpu: Gpu) -> Diagnostic | None:
    if needs.takes_gpu(gpu):
        return None
    message = f"the engine is for compute capability {', '.join(needs.compute_capabilities)}, not for {gpu}"
    return Diagnostic(message, help="run `pth2trt build` on the output folder here; `pth2trt doctor` says what fits")


@contextmanager
def loading(needs: Runtime) -> Iterator[None]:
    """Refuses a machine that cannot run the engine.

    TensorRT-RTX compiles as it loads, so it may try a GPU that it does not list: only its refusal is blamed on that.
    """
    if reason := obstacle(needs):
        raise MachineError(reason)
    try:
        yield
    except ConversionError as error:
        if (gpu := find_gpu()) and (reason := _wrong_gpu(needs, gpu)):
            raise MachineError(replace(reason, notes=(error.diagnostics[0].message,))) from error
        raise
