"""An engine on the GPU, driven by raw addresses: what `load` and `bench` share."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from polygraphy.exception import PolygraphyException

from ..config.build_section import BuildSettings
from ..config.profile import Profile, Sizes
from ..errors import MachineError
from ..graph.arrays import Array, Feed
from ..store.manifest import Manifest, StoredEngine
from . import trt
from .plan import failing_as, failure, io_dtypes, open_engine
from .profiles import Shape, all_profiles, holding
from .target import Runtime

Allocate = Callable[[str, int], int]
"""A bound method, from a tensor's name and size in bytes to an address on the GPU."""
_TO_GPU, _FROM_GPU, _ON_GPU = 1, 2, 3


class Session:
    """One execution context with a stream of its own. It serves one call at a time."""

    def __init__(
        self,
        engine: Path,
        runtime: Runtime,
        profile: Profile,
        settings: BuildSettings,
        folder: Path,
        tuned: bool = False,
    ) -> None:
        self.engine, self.context = open_engine(engine, runtime, settings, folder, tuned)
        self.backend = trt.load_backend(runtime.backend)
        self.inputs, self.outputs = io_dtypes(self.engine, "INPUT"), io_dtypes(self.engine, "OUTPUT")
        self.on_host = {name for name in self.inputs if self.engine.is_shape_inference_io(name)}
        """Inputs whose values become sizes: TensorRT reads them on the CPU."""
        self._cuda = trt.cuda_runtime()
        with failing_as("the engine gets no CUDA stream"):
            self.stream: int = self._cuda.create_stream()
        self._profiles = all_profiles(profile, settings.profiles)
        self._buffers: dict[str, tuple[int, int]] = {}
        self._held: Feed = {}
        self._allocator = _make_allocator(self.backend.api)
        self.close = weakref.finalize(self, _release, self._cuda, self.stream, self._buffers)
        self.close.atexit = False

    def buffer(self, name: str, size: int) -> int:
        """This tensor's own GPU memory, kept between calls and grown as needed."""
        address, held = self._buffers.get(name, (0, -1))
        if size > held:
            if address:
                self.synchronize()  # A call that is still queued may use the old memory.
                self._cuda.free(self._buffers.pop(name)[0])
            try:
                # TensorRT wants an address even for an empty tensor.
                address = self._cuda.malloc(max(size, 1))
            except PolygraphyException as error:
                raise MachineError(f"the GPU has no room for the {size} bytes of {name!r}") from error
            self._buffers[name] = address, size
        return address

    def upload(self, name: str, array: Array) -> int:
        """The address at which the engine can read an input, in its own type and without gaps."""
        array = self._held[name] = np.asarray(array, self.inputs[name], order="C")
        if name in self.on_host:
            return int(array.ctypes.data)
        address = self.buffer(name, array.nbytes)
        self._cuda.memcpy(address, array.ctypes.data, array.nbytes, _TO_GPU, self.stream)
        return address

    def address(self, name: str) -> int:
        """Of an input that `feed_back` has filled."""
        return int(self._held[name].ctypes.data) if name in self.on_host else self._buffers[name][0]

    def feed_back(self, output: str, name: str) -> Shape:
        """After `enqueue`, makes an output the next call's input. Returns its shape."""
        shape = self.output_shape(output)
        with failing_as("the engine's state cannot be kept"):
            if name in self.on_host or self.inputs[name] != self.outputs[output]:
                array = self.download(output)
                self.synchronize()
                self.upload(name, array)
            else:
                size = math.prod(shape) * np.dtype(self.inputs[name]).itemsize
                target = self.buffer(name, size)
                if size:
                    self._cuda.memcpy(target, self._allocator.addresses[output], size, _ON_GPU, self.stream)
        return shape

    def bind(self, sizes: Sizes, addresses: Mapping[str, int], allocate: Allocate) -> None:
        """Give the inputs, and find room for the outputs."""
        self._allocator.start(allocate)
        for name, shape in self._set_inputs(sizes, addresses).items():
            if min(shape, default=0) >= 0:
                size = math.prod(shape) * np.dtype(self.outputs[name]).itemsize
                self.context.set_tensor_address(name, self._allocator.place(name, size))
                continue
            self._allocator.shapes[name] = shape
            # Only once, since the bindings keep a reference for each call.
            if self.context.get_output_allocator(name) is None:
                self.context.set_output_allocator(name, self._allocator)

    def _set_inputs(self, sizes: Sizes, addresses: Mapping[str, int]) -> dict[str, Shape]:
        """Returns the outputs' shapes, negative where they depend on the data."""
        index = min(holding(self._profiles, sizes), key=lambda index: self._profiles[index].size_count)
        shapes, context = self._profiles[0].shapes_at(sizes), self.context
        with trt.listening() as log, suppress(ValueError):  # The shape of an output that has none.
            if index != context.active_optimization_profile:
                context.set_optimization_profile_async(index, self.stream)
            accepted = [context.set_input_shape(name, shapes[name]) for name in self.inputs]
            accepted += [context.set_tensor_address(name, addresses[name]) for name in self.inputs]
            outputs = {name: tuple(context.get_tensor_shape(name)) for name in self.outputs}
            if all(accepted) and not log.errors:
                return outputs
        raise failure("the engine does not take these inputs", log)

    @property
    def sized_at_run_time(self) -> bool:
        return bool(self._allocator.shapes)

    def enqueue(self) -> None:
        with trt.listening() as log:
            if not self.context.execute_async_v3(self.stream):
                raise self._allocator.error or failure("the engine does not run", log)

    def start(self, sizes: Sizes, feed: Feed) -> None:
        """Queues one call on arrays, with the session's own buffers. An input that `feed` lacks was fed back."""
        addresses = {n: self.upload(n, feed[n]) if n in feed else self.address(n) for n in self.inputs}
        self.bind(sizes, addresses, self.buffer)
        self.enqueue()

    def run(self, sizes: Sizes, feed: Feed, wanted: Collection[str] | None = None) -> Feed:
        """The outputs of these names, or all of them."""
        with failing_as("the engine does not run"):
            self.start(sizes, feed)
            outputs = {name: self.download(name) for name in (self.outputs if wanted is None else wanted)}
            self.synchronize()
        return outputs

    def output_shape(self, name: str) -> Shape:
        """After `enqueue`, which waits for the sizes that depend on the data."""
        return tuple(self._allocator.shapes.get(name) or self.context.get_tensor_shape(name))

    def download(self, name: str) -> Array:
        """The values are there after `synchronize`."""
        array = np.empty(self.output_shape(name), self.outputs[name])
        if array.size:
            self._cuda.memcpy(array.ctypes.data, self._allocator.addresses[name], array.nbytes, _FROM_GPU, self.stream)
        return array

    def synchronize(self) -> None:
        self._cuda.stream_synchronize(self.stream)


def open_stored(folder: Path, manifest: Manifest, stored: StoredEngine, tuned: bool = False) -> Session:
    settings = BuildSettings.model_validate(manifest.settings.get("build", {}))
    return Session(folder / stored.file, Runtime.from_json(stored.runtime), manifest.profile, settings, folder, tuned)


def _release(cuda: Any, stream: int, buffers: dict[str, tuple[int, int]]) -> None:
    with suppress(PolygraphyException):  # After a fault in a kernel, every call of CUDA fails.
        cuda.stream_synchronize(stream)
        for address, _ in buffers.values():
            cuda.free(address)
        cuda.destroy_stream(stream)


def _make_allocator(api: Any) -> Any:
    class Allocator(api.IOutputAllocator):  # type: ignore[misc]
        """TensorRT calls it in mid-run, once it knows the size of an output that depends on the data."""

        def start(self, allocate: Allocate) -> None:
            # Weak, or the session could never be collected.
            self._allocate = weakref.WeakMethod(allocate)
            self.shapes: dict[str, Shape] = {}
            self.addresses: dict[str, int] = {}
            self.error: Exception | None = None

        def place(self, name: str, size: int) -> int:
            self.addresses[name] = int(self._allocate()(name, size))  # type: ignore[misc]
            return self.addresses[name]

        def reallocate_output(self, name: str, memory: Any, size: int, alignment: int) -> int:
            try:
                return self.place(name, size)
            except Exception as error:  # It cannot pass through TensorRT, which takes a null address as failure.
                self.error = error
                return 0

        def reallocate_output_async(self, name: str, memory: Any, size: int, alignment: int, stream: Any) -> int:
            return self.reallocate_output(name, memory, size, alignment)

        def notify_shape(self, name: str, shape: Any) -> None:
            self.shapes[name] = tuple(shape)

    return Allocator()
