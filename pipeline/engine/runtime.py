"""`pth2trt.load`: an engine that is called as the model was."""

from __future__ import annotations

import os
import sys
import threading
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ..config import Precision
from ..config.profile import Sizes, TensorSpec
from ..errors import Diagnostic, InputError
from ..graph.arrays import Array
from ..store.manifest import Manifest, open_folder
from ..store.structure import rebuild
from . import arguments
from .load_check import check_once
from .session import Session, open_stored


def load(folder: str | os.PathLike[str], precision: Precision | None = None, *, check: bool = True) -> Engine:
    """Load an output folder's engine onto the GPU. Name the precision if it holds several.

    The first time on a GPU and release that the engine has no result for, one small reference is replayed, and an
    engine that is wrong or hangs raises ConversionError. `check=False` skips that.

    An engine can run code of its own, as a library can: load only folders that you trust.
    """
    path = Path(folder)
    manifest = open_folder(path)
    stored = manifest.engine(path, precision)
    if check and (doubt := check_once(path, manifest, stored)):
        warnings.warn(str(doubt), stacklevel=2)
    return Engine(manifest, open_stored(path, manifest, stored))


class Engine:
    """Call it with NumPy arrays or torch tensors, in order or by name. It returns the model's own structure.

    The outputs are tensors on the GPU if any input is one, else tensors on the CPU if any input is one, else arrays.
    They are the caller's to keep. Calls from several threads take turns.
    """

    def __init__(self, manifest: Manifest, session: Session) -> None:
        self.inputs: tuple[TensorSpec, ...] = manifest.inputs
        self.outputs: tuple[TensorSpec, ...] = manifest.outputs
        self._profile, self._structure = manifest.profile, manifest.structure
        self._session: Session | None = session
        self._lock = threading.Lock()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        given = arguments.by_name(self._profile, args, kwargs)
        given = {name: value if _is_tensor(value) else np.asarray(value) for name, value in given.items()}
        for spec in self.inputs:
            arguments.check_kind(spec, str(given[spec.name].dtype).removeprefix("torch."))
        sizes = arguments.sizes_of(self._profile, {name: tuple(value.shape) for name, value in given.items()})
        tensors = [value for value in given.values() if _is_tensor(value)]
        with self._lock:
            if self._session is None:
                raise InputError("the engine has been closed")
            for name, dtype in self._session.inputs.items():
                _check_fits(name, given[name], dtype)
            if any(tensor.is_cuda for tensor in tensors):
                outputs = _GpuTensors(self._session).run(sizes, given)
            else:
                outputs = self._session.run(sizes, {name: _to_array(value) for name, value in given.items()})
                outputs = {name: to_tensor(array) for name, array in outputs.items()} if tensors else outputs
        return rebuild(self._structure, outputs)

    def close(self) -> None:
        """Free the GPU's memory now, and not when the engine is collected."""
        with self._lock:
            if self._session is not None:
                self._session.close()
            self._session = None

    def __enter__(self) -> Engine:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _GpuTensors:
    """One call on PyTorch's own memory, in order with its current stream, and with no wait on the CPU."""

    def __init__(self, session: Session) -> None:
        self._session, self._torch = session, sys.modules["torch"]
        self._memory: dict[str, Any] = {}

    def run(self, sizes: Sizes, given: dict[str, Any]) -> dict[str, Any]:
        session, torch = self._session, self._torch
        addresses = {name: self._address(name, given[name]) for name in session.inputs}
        ours, theirs = torch.cuda.ExternalStream(session.stream), torch.cuda.current_stream()
        session.bind(sizes, addresses, self.allocate)
        ours.wait_stream(theirs)
        try:
            session.enqueue()
        finally:
            # PyTorch may reuse the inputs' memory, and read the outputs, only after the engine is done.
            theirs.wait_stream(ours)
        return {name: self._output(name, getattr(torch, dtype)) for name, dtype in session.outputs.items()}

    def allocate(self, name: str, size: int) -> int:
        self._memory[name] = self._torch.empty(max(size, 1), dtype=self._torch.uint8, device="cuda")
        return int(self._memory[name].data_ptr())

    def _address(self, name: str, value: Any) -> int:
        if name in self._session.on_host or not (_is_tensor(value) and value.is_cuda):
            return self._session.upload(name, _to_array(value))
        if value.device.index != 0:
            message = f"input {name!r} is on {value.device}, and the engine is on cuda:0"
            raise InputError(Diagnostic(message, help="choose the GPU with CUDA_VISIBLE_DEVICES"))
        tensor = value.detach().to(getattr(self._torch, self._session.inputs[name])).contiguous()
        # A slice can be contiguous and yet start at an address that TensorRT's kernels do not take.
        self._memory[name] = tensor.clone() if tensor.data_ptr() % 256 else tensor
        return int(self._memory[name].data_ptr()) if tensor.numel() else self.allocate(name, 0)

    def _output(self, name: str, dtype: Any) -> Any:
        shape = self._torch.Size(self._session.output_shape(name))
        if not shape.numel():
            return self._torch.empty(shape, dtype=dtype, device="cuda")
        return self._memory[name][: shape.numel() * dtype.itemsize].view(dtype).view(shape)


def _is_tensor(value: Any) -> bool:
    # Whoever holds a tensor has imported PyTorch already.
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _to_array(value: Any) -> Array:
    if _is_tensor(value) and str(value.dtype) == "torch.bfloat16":
        value = value.float()
    return np.asarray(value.numpy(force=True) if _is_tensor(value) else value)


def to_tensor(array: Array) -> Any:
    torch = sys.modules["torch"]
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _check_fits(name: str, value: Any, dtype: str) -> None:
    given = str(value.dtype).removeprefix("torch.")
    if "int" in dtype and not np.can_cast(given, dtype) and 0 not in value.shape:
        limits = np.iinfo(dtype)
        if int(value.min()) < limits.min or int(value.max()) > limits.max:
            raise InputError(f"input {name!r} has {given} values that do not fit the engine's {dtype}")
