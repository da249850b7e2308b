// Runs a TensorRT engine by the names of its tensors. Written by pth2trt; the same for every model.
#pragma once

#include <NvInferRuntime.h>
#if PTH2TRT_CLASSIC_TENSORRT
#include <NvInferPlugin.h>
#endif
#include <cuda_runtime_api.h>

#include <algorithm>
#include <fstream>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "tensor.hpp"

namespace pth2trt {
namespace detail {

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

// TensorRT's calls return only false or null, and give the reason here. It takes one logger for the process.
class Log : public nvinfer1::ILogger {
 public:
  static Log& instance() {
    static Log log;
    return log;
  }

  void log(Severity severity, const char* message) noexcept override {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (severity <= Severity::kERROR) errors_ += std::string("\n  ") + message;
  }

  [[noreturn]] void fail(const std::string& what) {
    const std::lock_guard<std::mutex> lock(mutex_);
    throw std::runtime_error(what + std::exchange(errors_, {}));
  }

 private:
  std::mutex mutex_;
  std::string errors_;
};

inline void release(void* address) {
  cudaDeviceSynchronize();  // Work that is still queued may use it.
  cudaFree(address);
}

// GPU memory that grows as needed. As an output's allocator, it also learns sizes that depend on the data.
class Buffer : public nvinfer1::IOutputAllocator {
 public:
  Buffer() = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  // Null when the GPU is full. TensorRT wants an address even for an empty tensor.
  void* reserve(std::size_t bytes) noexcept {
    if (memory_ == nullptr || bytes > bytes_) {
      memory_.reset();
      bytes_ = std::max<std::size_t>(bytes, 1);
      if (void* fresh = nullptr; cudaMalloc(&fresh, bytes_) == cudaSuccess) memory_.reset(fresh, release);
    }
    return memory_.get();
  }

  // Null unless the address lies in it. The memory then lasts as long as the result, even if the buffer grows.
  std::shared_ptr<void> share(const void* inside) const {
    const auto* start = static_cast<const char*>(memory_.get());
    const std::less<const void*> before;
    return start && !before(inside, start) && before(inside, start + bytes_) ? memory_ : nullptr;
  }

  void* reallocateOutputAsync(const char*, void*, std::uint64_t bytes, std::uint64_t, cudaStream_t) override {
    return reserve(bytes);
  }

  void notifyShape(const char*, const nvinfer1::Dims& dims) noexcept override { dims_ = dims; }

  const void* address() const { return memory_.get(); }
  Shape shape() const { return Shape(dims_.d, dims_.d + dims_.nbDims); }

 private:
  std::shared_ptr<void> memory_;
  std::size_t bytes_ = 0;
  nvinfer1::Dims dims_{};
};

inline std::vector<char> read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  std::vector<char> bytes(file ? static_cast<std::size_t>(file.tellg()) : 0);
  if (!file.seekg(0).read(bytes.data(), static_cast<std::streamsize>(bytes.size()))) {
    throw std::runtime_error("cannot read " + path);
  }
  return bytes;
}

}  // namespace detail

struct Needs {
  const char* runtime;
  bool has_host_code;
  int dla_core;
};

class Engine {
 public:
  Engine(const std::string& path, const Needs& needs) {
    const std::vector<char> plan = detail::read_file(path);
    runtime_.reset(nvinfer1::createInferRuntime(detail::Log::instance()));
    require(runtime_ != nullptr, "TensorRT does not start");
#if PTH2TRT_CLASSIC_TENSORRT
    initLibNvInferPlugins(static_cast<nvinfer1::ILogger*>(&detail::Log::instance()), "");
    runtime_->setEngineHostCodeAllowed(needs.has_host_code);
    if (needs.dla_core >= 0) runtime_->setDLACore(needs.dla_core);
#endif
    engine_.reset(runtime_->deserializeCudaEngine(plan.data(), plan.size()));
    require(engine_ != nullptr, "cannot load " + path + ", which needs " + needs.runtime);
    context_.reset(engine_->createExecutionContext());
    require(context_ != nullptr, "cannot prepare " + path + " to run");
    for (int index = 0; index < engine_->getNbIOTensors(); ++index) {
      const char* name = engine_->getIOTensorName(index);
      if (engine_->getTensorIOMode(name) == nvinfer1::TensorIOMode::kOUTPUT) {
        require(context_->setOutputAllocator(name, &buffers_[name]), std::string("cannot hold output ") + name);
      }
    }
    cudaStream_t stream = nullptr;
    detail::check(cudaStreamCreate(&stream));
    stream_.reset(stream);
  }

  // Copies an input to the GPU. Keep the tensor as it is until `run` returns.
  template <class T>
  void set(const std::string& name, const Tensor<T>& tensor) {
    require(tensor.values.size() == count(tensor.shape),
            name + " has " + std::to_string(tensor.values.size()) + " values for the shape " + describe(tensor.shape));
    set(name, tensor.shape, tensor.values.data(), tensor.values.size() * sizeof(T));
  }

  void set(const std::string& name, const Shape& shape, const void* values, std::size_t bytes) {
    if (is_on_host(name)) return bind(name, shape, values);
    void* address = room_for(name, bytes);
    detail::check(cudaMemcpyAsync(address, values, bytes, cudaMemcpyHostToDevice, stream()));
    bind(name, shape, address);
  }

  // After a run, copies an output into an input's own memory. `use_kept` then gives it to the next run.
  void keep(const std::string& output, const std::string& input, std::size_t element_bytes) {
    const std::size_t bytes = count(shape(output)) * element_bytes;
    const cudaMemcpyKind kind = is_on_host(input) ? cudaMemcpyDeviceToHost : cudaMemcpyDeviceToDevice;
    detail::check(cudaMemcpyAsync(room_for(input, bytes), address(output), bytes, kind, stream()));
    if (is_on_host(input)) detail::check(cudaStreamSynchronize(stream()));
  }

  void use_kept(const std::string& name, const Shape& shape) { bind(name, shape, room_for(name, 0)); }

  // Points an input at your own GPU memory.
  void bind(const std::string& name, const Shape& shape, const void* address) {
    nvinfer1::Dims dims{};
    require(shape.size() <= nvinfer1::Dims::MAX_DIMS, name + " has too many dimensions");
    dims.nbDims = static_cast<std::int32_t>(shape.size());
    std::copy(shape.begin(), shape.end(), dims.d);
    require(context_->setInputShape(name.c_str(), dims), name + " cannot have the shape " + describe(shape));
    require(context_->setInputTensorAddress(name.c_str(), address), name + " cannot be read at that address");
    std::shared_ptr<void> ours;
    for (const auto& entry : buffers_) ours = ours ? ours : entry.second.share(address);
    bound_[name] = ours;
  }

  // Profile 0, the default, takes every declared size. Choose another before setting the inputs.
  void use_profile(int index) {
    require(context_->setOptimizationProfileAsync(index, stream()), "there is no profile " + std::to_string(index));
  }

  // Queues the engine on `stream()`, and does not wait.
  void enqueue() { require(context_->enqueueV3(stream()), "the engine does not run"); }

  void run() {
    enqueue();
    detail::check(cudaStreamSynchronize(stream()));
  }

  // An output where it lies on the GPU, until the next run.
  const void* address(const std::string& name) const { return buffers_.at(name).address(); }
  Shape shape(const std::string& name) const { return buffers_.at(name).shape(); }

  // Copies an output from the GPU.
  template <class T>
  void get(const std::string& name, Tensor<T>& tensor) const {
    tensor.shape = shape(name);
    tensor.values.resize(count(tensor.shape));
    const std::size_t bytes = tensor.values.size() * sizeof(T);
    detail::check(cudaMemcpyAsync(tensor.values.data(), address(name), bytes, cudaMemcpyDeviceToHost, stream()));
    detail::check(cudaStreamSynchronize(stream()));
  }

  cudaStream_t stream() const { return stream_.get(); }

 private:
  struct DestroyStream {
    void operator()(cudaStream_t stream) const {
      cudaStreamSynchronize(stream);
      cudaStreamDestroy(stream);
    }
  };

  static void require(bool holds, const std::string& otherwise) {
    if (!holds) detail::Log::instance().fail(otherwise);
  }

  // TensorRT reads an input on the CPU when its values become sizes.
  bool is_on_host(const std::string& name) const { return engine_->isShapeInferenceIO(name.c_str()); }

  // Memory that is bound lasts until its input is bound again, so a call that throws halfway leaves nothing dangling.
  void* room_for(const std::string& name, std::size_t bytes) {
    if (is_on_host(name)) {
      std::vector<char>& values = on_host_[name];
      values.resize(std::max({values.size(), bytes, std::size_t{1}}));
      return values.data();
    }
    void* address = buffers_[name].reserve(bytes);
    require(address != nullptr, "the GPU has no room for " + name);
    return address;
  }

  // Each is destroyed before those above it, which it uses.
  std::map<std::string, detail::Buffer> buffers_;
  std::map<std::string, std::shared_ptr<void>> bound_;  // An input may point at an output, whose buffer may grow.
  std::map<std::string, std::vector<char>> on_host_;  // State that becomes sizes. Its own size is fixed.
  std::unique_ptr<nvinfer1::IRuntime> runtime_;
  std::unique_ptr<nvinfer1::ICudaEngine> engine_;
  std::unique_ptr<nvinfer1::IExecutionContext> context_;
  std::unique_ptr<CUstream_st, DestroyStream> stream_;
};

}  // namespace pth2trt
