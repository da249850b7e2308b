"""Asks NVIDIA's driver which GPU there is, and finds the CUDA runtime, with neither PyTorch nor TensorRT."""

from __future__ import annotations

import ctypes
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_MAJOR_ATTRIBUTE, _MINOR_ATTRIBUTE = 75, 76
_NO_DEVICE = 100
_LINUX_RUNTIME = "nvidia/*/lib/libcudart.so.[0-9][0-9]"
_WINDOWS_RUNTIME = "nvidia/*/bin/**/cudart64_[0-9][0-9].dll"
"""In `cuda_runtime/bin` for CUDA 12, and in `cu13/bin/x86_64` for CUDA 13."""


@dataclass(frozen=True)
class Gpu:
    """The first visible GPU. `CUDA_VISIBLE_DEVICES` chooses another."""

    name: str
    capability: str
    """Such as `8.9`."""
    memory_bytes: int
    cuda: str
    """The newest CUDA version that the driver serves."""

    def __str__(self) -> str:
        return f"{self.name} (compute capability {self.capability})"


def find_gpu() -> Gpu | None:
    found = _ask_driver()
    return found if isinstance(found, Gpu) else None


def why_no_gpu() -> str:
    found = _ask_driver()
    return "" if isinstance(found, Gpu) else found


@cache
def _ask_driver() -> Gpu | str:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "no NVIDIA driver is installed"
    device, major, minor, version = (ctypes.c_int() for _ in range(4))
    name, memory = ctypes.create_string_buffer(256), ctypes.c_size_t()
    status = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetName(name, len(name), device)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR_ATTRIBUTE, device)
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR_ATTRIBUTE, device)
        or driver.cuDeviceTotalMem_v2(ctypes.byref(memory), device)
        or driver.cuDriverGetVersion(ctypes.byref(version))
    )
    if status:
        return (
            "the NVIDIA driver sees no GPU" if status == _NO_DEVICE else f"the NVIDIA driver gives CUDA error {status}"
        )
    cuda = f"{version.value // 1000}.{version.value % 1000 // 10}"
    return Gpu(name.value.decode(errors="replace"), f"{major.value}.{minor.value}", memory.value, cuda)


def pip_cuda_runtimes() -> list[Path]:
    """The CUDA runtimes that pip installed and the driver can serve, newest first."""
    pattern = _WINDOWS_RUNTIME if sys.platform == "win32" else _LINUX_RUNTIME
    found = {
        library: int(library.name.removesuffix(".dll")[-2:])
        for entry in sys.path
        for library in Path(entry).glob(pattern)
    }
    gpu = find_gpu()
    usable = [library for library, major in found.items() if gpu is None or major <= float(gpu.cuda)]
    return sorted(usable, key=lambda library: -found[library])
