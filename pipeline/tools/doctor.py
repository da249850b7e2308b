"""`pth2trt doctor`: what this machine has, what it can do, and what is known not to work."""

from __future__ import annotations

import itertools
import platform
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path

from ..engine import trt
from ..engine.faults import faults_met, faults_of
from ..engine.gpu import Gpu, find_gpu, why_no_gpu
from ..engine.profiles import all_profiles
from ..engine.target import RTX_DEFAULT, Runtime
from ..errors import Diagnostic, InputError, MachineError
from ..graph.cpu_trial import onnxruntime_failure
from ..store.manifest import open_folder
from ..store.settings import config_from

_SHOWN = re.compile(
    r"pth2trt|torch|torchvision|numpy|onnx|onnxscript|onnxruntime(-gpu)?|onnx-graphsurgeon|polygraphy"
    r"|tensorrt(-rtx)?(-cu\d+)?(-libs|-bindings)?|nvidia-cuda-runtime(-cu\d+)?"
)
_FIRST_DRIVER = {12: 525, 13: 580}
_ANY_GPU = "0.0+"
_JETSON_RELEASE = Path("/etc/nv_tegra_release")


@dataclass(frozen=True)
class Machine:
    python: str
    platform: str
    packages: dict[str, str]
    gpu: Gpu | None
    backend: trt.BackendName | None = None
    """The one that `auto` chooses."""
    jetson: bool = False
    torchvision_needs: str | None = None
    """The release of torch that it was compiled for."""


@dataclass(frozen=True)
class DoctorResult:
    machine: Machine
    abilities: dict[str, str]
    """What each step would use here, or why it cannot run."""
    errors: tuple[Diagnostic, ...]
    warnings: tuple[Diagnostic, ...]
    faults: tuple[Diagnostic, ...] = ()
    """Those of the installed TensorRT on this GPU. Given an output folder, only those that its graphs meet."""

    @property
    def exit_code(self) -> int:
        return MachineError.exit_code if self.errors else 0

    def text(self) -> str:
        machine, gpu = self.machine, self.machine.gpu
        found = f"{gpu}, {gpu.memory_bytes / 2**30:.0f} GiB, driver for CUDA {gpu.cuda}" if gpu else "none"
        tables = [
            {"python": machine.python, "platform": machine.platform, "GPU": found},
            machine.packages,
            self.abilities,
        ]
        width = max(len(name) for table in tables for name in table) + 2
        blocks = ["\n".join(f"{name:<{width}}{value}" for name, value in table.items()) for table in tables]
        problems = [f"error: {error}" for error in self.errors] + [f"warning: {warning}" for warning in self.warnings]
        problems += map(str, self.faults)
        return "\n\n".join([*blocks, "\n".join(problems) or "No known problems."])


def doctor(folder: Path | None = None) -> DoctorResult:
    machine = _survey()
    errors: list[Diagnostic] = []
    export = "torch" in machine.packages
    abilities = {
        "export": f"with torch {machine.packages['torch']}" if export else "no: torch is not installed",
        "build": "no",
        "run engines": f"no: {why_no_gpu()}" if machine.gpu is None else "no",
    }
    try:
        backend = trt.load_backend(trt.choose_backend("auto"))
        machine, abilities["build"] = replace(machine, backend=backend.name), f"with {backend}"
        if machine.gpu:
            trt.cuda_runtime()
            abilities["run engines"] = f"on {machine.gpu.name}"
    except MachineError as error:
        errors += error.diagnostics
    warnings = filter(None, (*cautions(machine), onnxruntime_failure()))
    faults = known_faults(machine, folder)
    return DoctorResult(machine, abilities, (*errors, *conflicts(machine)), tuple(warnings), tuple(faults))


def known_faults(machine: Machine, folder: Path | None = None) -> list[Diagnostic]:
    gpus = (machine.gpu.capability if machine.gpu else _ANY_GPU,)
    runtimes = [Runtime(backend, version, gpus) for backend, version in _tensorrts(machine)]
    if folder is None:
        return [fault.diagnostic() for runtime in runtimes for fault in faults_of(runtime)]
    manifest = open_folder(folder)
    profiles = all_profiles(manifest.profile, config_from(manifest, folder).build.profiles)
    if not (precisions := manifest.precisions("precision")):
        raise InputError(Diagnostic(f"{folder} holds no graph to build from", help="run `pth2trt fix` first"))
    met = []
    for runtime, precision in itertools.product(runtimes, precisions):
        if (graph := folder / manifest.graphs_for(precision, runtime.backend)[0]).is_file():
            met += faults_met(runtime, graph, profiles)
    return list({found.message: found for found in met}.values())


def _tensorrts(machine: Machine) -> Iterator[tuple[trt.BackendName, str]]:
    for backend in (trt.CLASSIC, trt.RTX):
        names = [name for name in machine.packages if re.fullmatch(rf"{backend}(-cu\d+)?(-libs|-bindings)?", name)]
        if names:
            yield backend, machine.packages[names[0]]
        elif backend == machine.backend:
            yield backend, trt.installed_version(backend)


def _survey() -> Machine:
    packages: dict[str, str] = {}
    for found in metadata.distributions():
        name = re.sub(r"[_.]+", "-", found.metadata["Name"] or "").lower()
        if _SHOWN.fullmatch(name):
            packages.setdefault(name, found.version)
    needs = " ".join(metadata.requires("torchvision") or []) if "torchvision" in packages else ""
    pinned = re.search(r"\btorch ?\(?==([\d.]*\d)", needs)
    return Machine(
        platform.python_version(),
        f"{platform.system()} {platform.machine()}",
        dict(sorted(packages.items())),
        find_gpu(),
        jetson=_JETSON_RELEASE.exists(),
        torchvision_needs=pinned[1] if pinned else None,
    )


def conflicts(machine: Machine) -> Iterator[Diagnostic]:
    """Combinations that cannot work."""
    for family in (trt.CLASSIC, trt.RTX):
        yield from _wheel_conflicts(machine, family)
    if {"onnxruntime", "onnxruntime-gpu"} <= machine.packages.keys():
        yield Diagnostic(
            "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other's files",
            help="pip uninstall both, then install one: pth2trt needs only the CPU",
        )
    if machine.gpu and trt.version_numbers(machine.gpu.capability) < (7, 0):
        yield Diagnostic(
            f"{machine.gpu} is too old for TensorRT 10", help="use a GPU of compute capability 7.5 or later"
        )


def _wheel_conflicts(machine: Machine, family: trt.BackendName) -> Iterator[Diagnostic]:
    pattern = re.compile(rf"{family}-cu(\d+)-(libs|bindings)")
    wheels = {name: version for name, version in machine.packages.items() if pattern.fullmatch(name)}
    cudas = {int(name.split("-")[-2][2:]) for name in wheels}
    if len(cudas) > 1 or len({trt.version_numbers(version)[:3] for version in wheels.values()}) > 1:
        listed = ", ".join(f"{name} {version}" for name, version in wheels.items())
        remedy = f"pip uninstall {' '.join(wheels)}, then install one {family}-cuNN"
        yield Diagnostic(f"{trt.TITLES[family]} is a mix of releases that share their files: {listed}", help=remedy)
    elif cudas and machine.gpu and min(cudas) > (served := trt.version_numbers(machine.gpu.cuda)[0]):
        driver = f" to {_FIRST_DRIVER[min(cudas)]} or later" if min(cudas) in _FIRST_DRIVER else ""
        yield Diagnostic(
            f"{trt.TITLES[family]} is built for CUDA {min(cudas)}, and the driver serves CUDA {machine.gpu.cuda}",
            help=f"update the driver{driver}, or replace those wheels with {family}-cu{served}",
        )


def cautions(machine: Machine) -> Iterator[Diagnostic]:
    """What limits this machine, or fails for some models."""
    gpu, torch = machine.gpu, machine.packages.get("torch")
    if machine.jetson and machine.backend != trt.CLASSIC:
        yield Diagnostic(
            "this is a Jetson, and Python does not find JetPack's TensorRT",
            help="apt install python3-libnvinfer, and make the venv with --system-site-packages",
        )
    numpy = machine.packages.get("numpy", "1")
    if machine.jetson and machine.python.startswith("3.10.") and trt.version_numbers(numpy) >= (2,):
        message = f"NumPy is {numpy}, and the torch, OpenCV and onnxruntime-gpu of JetPack 6 are built for NumPy 1"
        yield Diagnostic(message, help="pip install 'numpy<2'")
    if gpu and machine.backend == trt.RTX and not Runtime(trt.RTX, "", RTX_DEFAULT).takes_gpu(gpu):
        remedy = "pip install tensorrt, which `auto` then chooses"
        if gpu.capability == "7.5":
            remedy += ", or set `build.compute_capabilities: [7.5]` and a precision of fp16"
        yield Diagnostic(f"TensorRT-RTX does not list {gpu} among the GPUs of its default engines", help=remedy)
    needed = machine.torchvision_needs
    if torch and needed and trt.version_numbers(torch)[:2] != trt.version_numbers(needed)[:2]:
        yield Diagnostic(
            f"torchvision was compiled for torch {needed}, not {torch}: its operators, such as nms, will not load",
            help="install both in one pip command",
        )
