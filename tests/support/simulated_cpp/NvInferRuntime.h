// Stands in for TensorRT's runtime, whose headers no package holds. A test says in C++ what the engine computes.
// This tests the generated code's handling of buffers, shapes and state, and says nothing about TensorRT.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdint>
#include <set>
#include <string>

namespace simulated {

struct Tensor {
  std::vector<std::int64_t> shape;
  const void* address = nullptr;

  std::size_t count() const {
    std::size_t product = 1;
    for (const std::int64_t size : shape) product *= static_cast<std::size_t>(size);
    return product;
  }
  template <class T = float>
  T* values() const {
    require_on_device(address, count() * sizeof(T));
    return static_cast<T*>(const_cast<void*>(address));
  }
};
using Tensors = std::map<std::string, Tensor>;

struct Network {
  std::vector<std::string> inputs, outputs;
  std::function<void(Tensors&)> shape_outputs, compute;
  std::set<std::string> on_host = {};
};
Network network();

inline int engines_loaded = 0, contexts = 0;
inline std::size_t bytes_asked_for_each_value = 8;  // Enough for any type. TensorRT too may ask for more than it uses.

}  // namespace simulated

namespace nvinfer1 {

struct Dims {
  static constexpr std::int32_t MAX_DIMS = 8;
  std::int32_t nbDims;
  std::int64_t d[MAX_DIMS];
};
enum class TensorIOMode { kINPUT, kOUTPUT };
enum class DataType { kFLOAT, kHALF, kINT32, kBF16, kINT64 };

struct ILogger {
  enum class Severity { kERROR };
  virtual void log(Severity, const char*) noexcept = 0;
  virtual ~ILogger() = default;
};

struct IOutputAllocator {
  virtual void* reallocateOutputAsync(const char*, void*, std::uint64_t, std::uint64_t, cudaStream_t) = 0;
  virtual void notifyShape(const char*, const Dims&) noexcept = 0;
  virtual ~IOutputAllocator() = default;
};

struct IExecutionContext {
  IExecutionContext() { count(1); }
  ~IExecutionContext() { count(-1); }
  static void count(int more) {
    const std::lock_guard lock(simulated::device);
    simulated::contexts += more;
  }

  bool setOutputAllocator(const char* name, IOutputAllocator* allocator) { return allocators[name] = allocator, true; }
  bool setInputTensorAddress(const char* name, const void* address) { return tensors[name].address = address, true; }
  bool setOptimizationProfileAsync(int index, cudaStream_t) { return index == 0; }

  bool setInputShape(const char* name, const Dims& dims) {
    for (int axis = 0; axis < dims.nbDims; ++axis) {
      if (dims.d[axis] > 1000) return false;
    }
    tensors[name].shape.assign(dims.d, dims.d + dims.nbDims);
    return true;
  }

  bool enqueueV3(cudaStream_t stream) {
    simulated::network().shape_outputs(tensors);
    for (const auto& [name, allocator] : allocators) {
      simulated::Tensor& output = tensors[name];
      const std::size_t bytes = std::max<std::size_t>(output.count() * simulated::bytes_asked_for_each_value, 1);
      output.address = allocator->reallocateOutputAsync(name.c_str(), nullptr, bytes, 16, stream);
      if (!output.address) return false;
      simulated::require(reinterpret_cast<std::uintptr_t>(output.address) % 16 == 0, "an output is not aligned");
      for (const std::string& input : simulated::network().inputs) {
        simulated::require(tensors[input].address != output.address, "an output would overwrite an input");
      }
      Dims dims{};
      for (const std::int64_t size : output.shape) dims.d[dims.nbDims++] = size;
      allocator->notifyShape(name.c_str(), dims);
    }
    const std::lock_guard lock(simulated::device);
    simulated::queue.push_back([bound = tensors]() mutable { simulated::network().compute(bound); });
    return true;
  }

  simulated::Tensors tensors;
  std::map<std::string, IOutputAllocator*> allocators;
};

struct ICudaEngine {
  ICudaEngine() { names.insert(names.end(), network.outputs.begin(), network.outputs.end()); }
  ~ICudaEngine() { simulated::require(--simulated::engines_loaded || !simulated::contexts, "a context has no engine"); }
  IExecutionContext* createExecutionContext() { return new IExecutionContext; }
  int getNbIOTensors() const { return static_cast<int>(names.size()); }
  const char* getIOTensorName(int index) const { return names[static_cast<std::size_t>(index)].c_str(); }
  DataType getTensorDataType(const char*) const { return DataType::kFLOAT; }
  bool isShapeInferenceIO(const char* name) const { return network.on_host.count(name); }

  TensorIOMode getTensorIOMode(const char* name) const {
    return std::set(network.inputs.begin(), network.inputs.end()).count(name) ? TensorIOMode::kINPUT
                                                                              : TensorIOMode::kOUTPUT;
  }

  simulated::Network network = simulated::network();
  std::vector<std::string> names = network.inputs;
};

struct IRuntime {
  ICudaEngine* deserializeCudaEngine(const void*, std::size_t) { return ++simulated::engines_loaded, new ICudaEngine; }
};
inline IRuntime* createInferRuntime(ILogger&) { return new IRuntime; }

}  // namespace nvinfer1
