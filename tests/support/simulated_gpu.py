"""Stands in for the GPU, so that the code which runs engines is exercised where there is none.

The builder and Polygraphy's runner are real. Device memory is host memory with its bounds checked, and an engine is
run by giving the graph beside it to ONNX Runtime. This tests pth2trt's handling of buffers, shapes and profiles, and
says nothing about TensorRT's kernels or speed: the same tests do that on a GPU.
"""

import ctypes
import itertools

import numpy as np
import onnx
from polygraphy.cuda import cuda

from pth2trt.pipeline.engine import gpu, plan, trt
from pth2trt.pipeline.engine.network import dtype_name, parse
from pth2trt.pipeline.graph.cpu_runner import GraphRunner


def simulate(monkeypatch):
    backend, runtime = trt.load_backend(trt.RTX), CudaRuntime()
    wrapper = object.__new__(cuda.Cuda)
    wrapper.handle = runtime
    monkeypatch.setattr(cuda, "G_CUDA", wrapper)
    monkeypatch.setattr(gpu, "_ask_driver", lambda: gpu.Gpu("simulated", "8.9", 1 << 30, "13.0"))
    monkeypatch.setattr(trt, "cuda_runtime", lambda: wrapper)
    monkeypatch.setattr(plan, "_deserialize", lambda _, file, __: Engine(backend, file.with_suffix(".onnx"), runtime))
    monkeypatch.setattr(plan, "_create_context", lambda _, engine, __: Context(engine))
    monkeypatch.setattr(backend.api, "IExecutionContext", Context)


class CudaRuntime:
    """The clock counts runs of an engine, a millisecond each."""

    def __init__(self):
        self.blocks, self.events, self.clock, self.handles = {}, {}, 0, itertools.count(1)

    def memory(self, address, size):
        assert address in self.blocks, "no such memory on the device"
        assert size <= self.blocks[address].size, "past the end of the device's memory"
        return self.blocks[address][:size]

    def cudaMalloc(self, address, size):
        block = np.full(size.value, 0xEE, np.uint8)
        address._obj.value = block.ctypes.data
        self.blocks[block.ctypes.data] = block
        return 0

    def cudaFree(self, address):
        if address.value:
            del self.blocks[address.value]
        return 0

    def cudaMemcpyAsync(self, target, source, size, kind, stream):
        if size.value:
            self.memory({1: target, 2: source}[getattr(kind, "value", kind)].value, size.value)
            ctypes.memmove(target, source, size.value)
        return 0

    def cudaEventRecord(self, event, stream):
        self.events[event.value] = self.clock

    def cudaEventElapsedTime(self, milliseconds, start, end):
        milliseconds._obj.value = self.events[end.value] - self.events[start.value]

    def cudaGraphLaunch(self, graph, stream):
        self.clock += 1

    def _new_handle(self, *arguments):
        next(argument for argument in arguments if hasattr(argument, "_obj"))._obj.value = next(self.handles)
        return 0

    def _succeed(self, *arguments):
        return 0

    cudaStreamCreate = cudaEventCreate = cudaStreamEndCapture = cudaGraphInstantiateWithFlags = _new_handle
    cudaStreamSynchronize = cudaStreamDestroy = cudaEventDestroy = cudaStreamBeginCapture = _succeed
    cudaGraphDestroy = cudaGraphExecDestroy = _succeed


class Engine:
    def __init__(self, backend, graph, runtime):
        self.api, self.runtime, self.runner, self.parsed = (
            backend.api,
            runtime,
            GraphRunner(graph),
            parse(backend, graph),
        )
        self.tensors = self.parsed.inputs | self.parsed.outputs
        self.num_io_tensors = len(self.tensors)
        self.on_host = {name for name, tensor in self.parsed.inputs.items() if tensor.is_shape_tensor}
        self.graph_types = {
            value.name: onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            for value in onnx.load(graph).graph.input
        }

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

    def __init__(self, engine):
        self.engine, self.addresses, self.allocators, self.active_optimization_profile = engine, {}, {}, 0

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
        for name, value in engine.runner.run({name: self._read(name) for name in engine.parsed.inputs}).items():
            data = value.astype(dtype_name(engine.tensors[name].dtype)).reshape(-1).view(np.uint8)
            address = self.addresses.get(name)
            if allocator := self.allocators.get(name):
                address = allocator.reallocate_output_async(name, 0, max(data.size, 1), 256, stream)
                allocator.notify_shape(name, value.shape)
            engine.runtime.memory(address, data.size)[:] = data
        engine.runtime.clock += 1
        return True

    def _read(self, name):
        engine = self.engine
        array = np.empty(self.get_tensor_shape(name), dtype_name(engine.tensors[name].dtype))
        if name not in engine.on_host:
            engine.runtime.memory(self.addresses[name], array.nbytes)
        ctypes.memmove(array.ctypes.data, self.addresses[name], array.nbytes)
        return array.astype(engine.graph_types[name])
