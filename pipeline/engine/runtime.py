"""`pth2trt.load`: an engine that is called as the model was."""

from __future__ import annotations

import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ..checks.probes import drawn_noise
from ..config import Precision
from ..config.profile import Sizes, TensorSpec
from ..errors import Diagnostic, InputError
from ..graph.arrays import Array
from ..store.manifest import QUICK_RESULT, Manifest, open_folder
from ..store.structure import rebuild, tensors_in
from . import arguments
from .load_check import check_once
from .profiles import Shape
from .session import Session, open_stored
from .state import State, first_values

if TYPE_CHECKING:
    from .cpu_session import CpuSession


def load(
    folder: str | os.PathLike[str],
    precision: Precision | None = None,
    *,
    check: bool = True,
    runtime: Literal["tensorrt", "onnxruntime"] = "tensorrt",
) -> Engine:
    """Load an output folder's engine onto the GPU. Name the precision if it holds several.

    The first time on a GPU and release that the engine has no result for, one small reference is replayed, and an
    engine that is wrong or hangs raises ConversionError. `check=False` skips that.

    `runtime="onnxruntime"` runs the engine's graph on the CPU instead, to try a program where there is no GPU.

    An engine can run code of its own, as a library can: load only folders that you trust.
    """
    path = Path(folder)
    manifest = open_folder(path)
    state = State(manifest.profile, first_values(path, manifest))
    return Engine(manifest, open_session(path, manifest, precision, check, runtime), state)


def open_session(
    folder: Path, manifest: Manifest, precision: Precision | None, check: bool, runtime: str
) -> Session | CpuSession:
    if runtime not in ("tensorrt", "onnxruntime"):
        raise InputError(Diagnostic(f"`{runtime}` is not a runtime", help="choose `tensorrt` or `onnxruntime`"))
    if runtime == "onnxruntime":
        from .cpu_session import CpuSession

        return CpuSession(manifest.typed_graph(folder, precision))
    stored = manifest.engine(folder, precision)
    if manifest.is_quick(stored.precision):
        warnings.warn(f"{folder}: {QUICK_RESULT}", stacklevel=3)
    if check and (doubt := check_once(folder, manifest, stored)):
        warnings.warn(str(doubt), stacklevel=3)
    return open_stored(folder, manifest, stored)


class Engine:
    """Call it with NumPy arrays or torch tensors, in order or by name. It returns the model's own structure.

    The outputs are tensors on the GPU if any input is one, else tensors on the CPU if any input is one, else arrays.
    They are the caller's to keep. Calls from several threads take turns.

    It keeps the model's state from call to call, and draws its noise. Either may be given by name instead.
    """

    def __init__(self, manifest: Manifest, session: Session | CpuSession, state: State) -> None:
        self._profile, self._structure, self._pairs = manifest.profile, manifest.returned, manifest.state
        self.noise: tuple[TensorSpec, ...] = manifest.noise
        self._supplied = [*(pair.input for pair in self._pairs), *(spec.name for spec in self.noise)]
        self._returned = tensors_in(self._structure)
        self.inputs: tuple[TensorSpec, ...] = tuple(s for s in manifest.inputs if s.name not in self._supplied)
        unseen = manifest.unseen_outputs
        self.outputs: tuple[TensorSpec, ...] = tuple(s for s in manifest.outputs if s.name not in unseen)
        self._session: Session | CpuSession | None = session
        self._state, self._lock = state, threading.Lock()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        given = arguments.by_name(self._profile, args, kwargs, self._supplied)
        specs = [spec for spec in self._profile.inputs if spec.name in given]
        given = {s.name: given[s.name] if _is_tensor(given[s.name]) else np.asarray(given[s.name]) for s in specs}
        for spec in specs:
            arguments.check_kind(spec, str(given[spec.name].dtype).removeprefix("torch."))
        with self._lock:
            if self._session is None:
                raise InputError("the engine has been closed")
            return rebuild(self._structure, self._run(self._session, given))

    def _run(self, session: Session | CpuSession, given: dict[str, Any]) -> dict[str, Any]:
        sizes = self._state.sizes({name: tuple(value.shape) for name, value in given.items()})
        for name in given.keys() & session.inputs.keys():
            _check_fits(name, given[name], session.inputs[name])
        tensors = [value for value in given.values() if _is_tensor(value)]
        on_gpu = isinstance(session, Session) and any(tensor.is_cuda for tensor in tensors)
        device = "cuda" if on_gpu else "cpu" if tensors else None
        drawn = [replace(s, dtype=session.inputs.get(s.name, s.dtype)) for s in self.noise if s.name not in given]
        feed = self._state.to_start(sizes) | {spec.name: _draw(spec, sizes, device) for spec in drawn} | given
        with self._state.advancing() as shapes:
            if isinstance(session, Session) and on_gpu:
                gpu = _GpuTensors(session)
                with gpu.running(sizes, feed):
                    shapes |= self._feed_back(session)
                return {name: gpu.output(name) for name in self._returned}
            outputs = session.run(sizes, {name: _to_array(value) for name, value in feed.items()}, self._returned)
            shapes |= self._feed_back(session)
        return {name: to_tensor(array) for name, array in outputs.items()} if tensors else outputs

    def _feed_back(self, session: Session | CpuSession) -> dict[str, Shape]:
        return {p.input: session.feed_back(p.output, p.input) for p in self._pairs if p.input in session.inputs}

    def reset(self) -> None:
        """Forget the state: the next call is a first one, and may have other sizes."""
        with self._lock:
            self._state.reset()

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

    @contextmanager
    def running(self, sizes: Sizes, given: dict[str, Any]) -> Iterator[None]:
        """PyTorch also waits for what is queued on the session's stream inside."""
        session, torch = self._session, self._torch
        addresses = {n: self._address(n, given[n]) if n in given else session.address(n) for n in session.inputs}
        ours, theirs = torch.cuda.ExternalStream(session.stream), torch.cuda.current_stream()
        session.bind(sizes, addresses, self.allocate)
        ours.wait_stream(theirs)
        try:
            session.enqueue()
            yield
        finally:
            # PyTorch may reuse the inputs' memory, and read the outputs, only after the engine is done.
            theirs.wait_stream(ours)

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

    def output(self, name: str) -> Any:
        dtype = getattr(self._torch, self._session.outputs[name])
        shape = self._torch.Size(self._session.output_shape(name))
        if not shape.numel():
            return self._torch.empty(shape, dtype=dtype, device="cuda")
        return self._memory[name][: shape.numel() * dtype.itemsize].view(dtype).view(shape)


def _draw(spec: TensorSpec, sizes: Sizes, device: str | None) -> Any:
    """For a call with tensors PyTorch draws it, so that its seed holds and the noise is made where it is needed."""
    if device is None:
        return drawn_noise(spec, spec.shape_at(sizes), np.random.default_rng())
    torch = sys.modules["torch"]
    draw = torch.randn if spec.noise == "normal" else torch.rand
    return draw(spec.shape_at(sizes), dtype=getattr(torch, spec.dtype), device=device)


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
