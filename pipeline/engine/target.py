"""Which runtime and GPUs can load an engine."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..gpu import Gpu, find_gpu
from ..trt import CLASSIC, TITLES, Backend, BackendName, version_numbers

if TYPE_CHECKING:
    from ..config.build_section import BuildSettings

_RTX_DEFAULT = ("8.0", "8.6", "8.9", "12.0+")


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
        version = self.version + " or later" * self.version_compatible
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
        here = version_numbers(gpu.capability)
        return any(
            here >= version_numbers(wanted) if wanted.endswith("+") else here == version_numbers(wanted)
            for wanted in self.compute_capabilities
        )

    def takes_version(self, version: str) -> bool:
        here, built = version_numbers(version), version_numbers(self.version)
        return here >= built if self.version_compatible else here == built


def runtime_of(backend: Backend, settings: BuildSettings) -> Runtime:
    """What an engine that is built here, with these settings, will need."""
    gpu = find_gpu()
    if gpu is None or (backend.name != CLASSIC and "current" not in settings.compute_capabilities):
        return Runtime(backend.name, backend.version, settings.compute_capabilities or _RTX_DEFAULT)
    capability = "8.0+" if settings.hardware_compatibility == "ampere_plus" else gpu.capability
    return Runtime(backend.name, backend.version, (capability,), gpu.name, settings.version_compatible)
