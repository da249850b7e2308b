"""Stands in for the GPU, so that the code which runs engines is exercised where there is none.

The builder and Polygraphy's runner are real. Device memory is host memory with its bounds checked, and an engine is
run by giving the graph beside it to ONNX Runtime. This tests pth2trt's handling of buffers, shapes and profiles, and
says nothing about TensorRT's kernels or speed: the same tests do that on a GPU.

`simulate` puts it into this process, and `planted_faults.environment` into a command.
"""

import ctypes
import itertools
import os
import tempfile
import threading
from pathlib import Path

import numpy as np
import onnx
from polygraphy.cuda import cuda
from polygraphy.exception import PolygraphyException

from pth2trt.pipeline.engine import gpu, plan, trt
from pth2trt.pipeline.engine.network import dtype_name, parse
from pth2trt.pipeline.graph.cpu_runner import GraphRunner
from pth2trt.pipeline.graph.emulation import runnable_graph
from pth2trt.pipeline.store.digests import file_digest
from pth2trt.pipeline.store.output_folder import STATE
from support.planted_faults import planted_in, with_wrong_values

_FLOATS = {"tensor(float)": np.float32, "tensor(double)": np.float64}
"""The graph may want a wider type than the engine takes."""
_OUT_OF_MEMORY, _ILLEGAL_ADDRESS = 2, 700
_NO_ALLOCATION = "IOutputAllocator returned nullptr for allocation request of {} bytes."


def simulate(monkeypatch):
    backend, runtime = trt.load_backend(trt.RTX), CudaRuntime()
    wrapper = object.__new__(cuda.Cuda)
    wrapper.handle = runtime
    monkeypatch.setattr(cuda, "G_CUDA", wrapper)
    monkeypatch.setattr(gpu, "_ask_driver", lambda: gpu.Gpu("simulated", "8.9", 1 << 30, "13.0"))
    monkeypatch.setattr(trt, "cuda_runtime", lambda: wrapper)
    monkeypatch.setattr(plan, "_deserialize", lambda _, file, __: Engine(backend, graph_of(file), runtime))
    monkeypatch.setattr(plan, "_create_context", lambda _, engine, tuned: Context(engine, tuned))
    monkeypatch.setattr(backend.api, "IExecutionContext", Context)


def graph_of(engine):
    """The one that it was built from, where that was noted. Else one beside it, or beside its staging folder."""
    if folder := os.environ.get("SIMULATED_GPU_GRAPHS"):
        return Path(folder, f"{file_digest(engine)}.onnx")
    graphs = [engine.with_suffix(".mended.onnx"), engine.with_suffix(".onnx")]
    if engine.parent.parent.name == STATE:
        graphs.append(engine.parents[2] / graphs[-1].name)
    return next(filter(Path.exists, graphs))


class CudaRuntime:
    """The clock counts runs of an engine, a millisecond each."""

    def __init__(self):
        self.blocks, self.events, self.clock, self.handles = {}, {}, 0, itertools.count(1)
        self.error, self.largest_block = 0, float("inf")

    def memory(self, address, size):
        assert address in self.blocks, "no such memory on the device"
        assert size <= self.blocks[address].size, "past the end of the device's memory"
        return self.blocks[address][:size]

    def cudaMalloc(self, address, size):
        if self.error or size.value > self.largest_block:
            return self.error or _OUT_OF_MEMORY
        block = np.full(size.value, 0xEE, np.uint8)
        address._obj.value = block.ctypes.data
        self.blocks[block.ctypes.data] = block
        return 0

    def cudaFree(self, address):
        if address.value and not self.error:
            del self.blocks[address.value]
        return self.error

    def cudaMemcpyAsync(self, target, source, size, kind, stream):
        if size.value:
            for address in {1: [target], 2: [source], 3: [target, source]}[getattr(kind, "value", kind)]:
                self.memory(address.value, size.value)
            ctypes.memmove(target, source, size.value)
        return self.error

    def cudaEventRecord(self, event, stream):
        self.events[event.value] = self.clock

    def cudaEventElapsedTime(self, milliseconds, start, end):
        milliseconds._obj.value = self.events[end.value] - self.events[start.value]

    def cudaGraphLaunch(self, graph, stream):
        self.clock += 1

    def _new_handle(self, *arguments):
        next(argument for argument in arguments if hasattr(argument, "_obj"))._obj.value = next(self.handles)
        return 0

    def _status(self, *arguments):
        return self.error

    cudaStreamCreate = cudaEventCreate = cudaStreamEndCapture = cudaGraphInstantiateWithFlags = _new_handle
    cudaStreamSynchronize = cudaStreamDestroy = cudaEventDestroy = cudaStreamBeginCapture = _status
    cudaGraphDestroy = cudaGraphExecDestroy = _status


class Engine:
    def __init__(self, backend, graph, runtime):
        self.api, self.runtime, self.parsed = backend.api, runtime, parse(backend, graph)
        self.logger, self.faults, self.runners = backend.logger, planted_in(graph), {}
        self.tensors = self.parsed.inputs | self.parsed.outputs
        self.num_io_tensors = len(self.tensors)
        self.on_host = {name for name, tensor in self.parsed.inputs.items() if tensor.is_shape_tensor}
        self.graph_types = {value.name: value.type for value in self.runner_with(()).session.get_inputs()}

    def runner_with(self, faults):
        """It rounds as the emulator does."""
        if faults not in self.runners:
            with tempfile.TemporaryDirectory() as scratch:
                graph = self.parsed.graph
                if faults:
                    onnx.save(with_wrong_values(graph, faults), graph := Path(scratch, "faulty.onnx"))
                self.runners[faults] = GraphRunner(runnable_graph(graph, Path(scratch), fp32_io=True))
        return self.runners[faults]

    def get_tensor_name(self, index):
        return list(self.tensors)[index]

    def get_tensor_mode(self, name):
        return self.api.TensorIOMode.INPUT if name in self.parsed.inputs else self.api.TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name):
        return self.tensors[name].dtype

    def get_tensor_format(self, name, profile):
        return self.api.TensorFormat.LINEAR

    def is_shape_inference_io(self, name):
        return name in self.on_host


class Context:
    """Its output shapes are those of TensorRT's own analysis."""

    def __init__(self, engine, tuned):
        self.engine, self.tuned = engine, tuned
        self.addresses, self.allocators, self.active_optimization_profile = {}, {}, 0

    def set_optimization_profile_async(self, index, stream):
        self.active_optimization_profile = index
        return True

    def set_input_shape(self, name, shape):
        self.engine.tensors[name].shape = shape
        return True

    def get_tensor_shape(self, name):
        return tuple(self.engine.tensors[name].shape)

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return bool(address)

    def get_tensor_address(self, name):
        return self.addresses.get(name, 0)

    def set_output_allocator(self, name, allocator):
        self.allocators[name] = allocator
        return True

    def get_output_allocator(self, name):
        return self.allocators.get(name)

    def execute_async_v3(self, stream):
        engine = self.engine
        feed = {name: self._read(name) for name in engine.parsed.inputs}
        rows = next((len(array) for array in feed.values() if array.ndim), None)
        profile, tuned = self.active_optimization_profile, self.tuned
        met = [
            f
            for f in engine.faults
            if f.rows in (None, rows) and f.profile in (None, profile) and f.tuned in (None, tuned)
        ]
        effects = {fault.effect for fault in met}
        if "crash" in effects:
            os.abort()
        if "hang" in effects:
            threading.Event().wait()
        if "refuse" in effects:
            return False
        for name, value in engine.runner_with(tuple(met)).run(feed).items():
            data = value.astype(dtype_name(engine.tensors[name].dtype)).reshape(-1).view(np.uint8)
            address = self.addresses.get(name)
            if allocator := self.allocators.get(name):
                try:
                    address = allocator.reallocate_output_async(name, 0, max(data.size, 1), 256, stream)
                except PolygraphyException:  # The bindings swallow it, and TensorRT says this.
                    engine.logger.log(engine.api.ILogger.ERROR, _NO_ALLOCATION.format(data.size))
                    return False
                allocator.notify_shape(name, value.shape)
            engine.runtime.memory(address, data.size)[:] = data
        engine.runtime.clock += 1
        if "illegal" in effects:
            engine.runtime.error = _ILLEGAL_ADDRESS
        return True

    def _read(self, name):
        engine = self.engine
        array = np.empty(self.get_tensor_shape(name), dtype_name(engine.tensors[name].dtype))
        if name not in engine.on_host:
            engine.runtime.memory(self.addresses[name], array.nbytes)
        ctypes.memmove(array.ctypes.data, self.addresses[name], array.nbytes)
        return array.astype(_FLOATS.get(engine.graph_types[name], array.dtype))
