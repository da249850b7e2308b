// Runs a TensorRT engine by the names of its tensors. Written by pth2trt; the same for every model.
#pragma once

#include <NvInferRuntime.h>
#if PTH2TRT_CLASSIC_TENSORRT
#include <NvInferPlugin.h>
#endif
#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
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

struct Range {
  const void* start = nullptr;
  std::size_t bytes = 0;

  bool overlaps(const Range& other) const {
    const auto ours = reinterpret_cast<std::uintptr_t>(start), theirs = reinterpret_cast<std::uintptr_t>(other.start);
    return ours < theirs + other.bytes && theirs < ours + bytes;
  }
};

// GPU memory of our own. It lasts while a buffer has it or an input is bound to it.
struct Block {
  Block() = default;
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  ~Block() {
    if (address == nullptr) return;
    cudaDeviceSynchronize();  // Work that is still queued may use it.
    cudaFree(address);
  }

  void* address = nullptr;
  std::size_t bytes = 0;
};
using SharedBlock = std::shared_ptr<Block>;

// GPU memory that grows as needed. As an output's allocator, it also learns sizes that depend on the data.
class Buffer : public nvinfer1::IOutputAllocator {
 public:
  Buffer() = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  // Null when the GPU is full. TensorRT wants an address even for an empty tensor.
  void* reserve(std::size_t bytes) noexcept {
    if (block_ == nullptr || block_->address == nullptr || bytes > block_->bytes) {
      block_ = std::make_shared<Block>();
      const std::size_t wanted = std::max<std::size_t>(bytes, 1);
      if (void* fresh = nullptr; cudaMalloc(&fresh, wanted) == cudaSuccess) {
        block_->address = fresh;
        block_->bytes = wanted;
      }
    }
    return address_ = block_->address;
  }

  // TensorRT writes straight into the caller's memory where it can. It may ask for more than the output will take.
  void* reallocateOutputAsync(const char*, void*, std::uint64_t bytes, std::uint64_t alignment, cudaStream_t) override {
    const bool is_aligned = reinterpret_cast<std::uintptr_t>(target) % std::max<std::uint64_t>(alignment, 1) == 0;
    if (target && !target_is_read && bytes <= target_bytes && is_aligned) return address_ = target;
    // An input that is bound to the last output reads it during this run.
    if (block_.use_count() > 1) std::swap(block_, spare_);
    if (block_.use_count() > 1) block_.reset();
    return reserve(bytes);
  }

  void notifyShape(const char*, const nvinfer1::Dims& dims) noexcept override { dims_ = dims; }

  // Brings the output to the caller's memory, if TensorRT wrote it elsewhere.
  void deliver(std::size_t bytes, cudaStream_t stream) {
    if (address_ != target) check(cudaMemcpyAsync(target, address_, bytes, cudaMemcpyDeviceToDevice, stream));
    address_ = target;
  }

  const void* address() const { return address_; }
  Shape shape() const { return Shape(dims_.d, dims_.d + dims_.nbDims); }
  std::array<SharedBlock, 2> blocks() const { return {block_, spare_}; }

  void* target = nullptr;  // The caller's memory, for an output that is bound.
  std::size_t target_bytes = 0;
  bool target_is_read = false;  // By an input of the same run.

 private:
  SharedBlock block_, spare_;
  void* address_ = nullptr;
  nvinfer1::Dims dims_{};
};

// The engine with its weights, which any number of contexts share.
struct Loaded {
  std::unique_ptr<nvinfer1::IRuntime> runtime;
  std::unique_ptr<nvinfer1::ICudaEngine> engine;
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

// Use one for each thread.
class Engine {
 public:
  Engine(const std::string& path, const Needs& needs) : Engine(load(path, needs)) {}

  // One for another thread: the same weights, with a context, a stream and buffers of its own.
  Engine share_weights() const { return Engine(loaded_); }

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

  // Points an input at your own GPU memory, or at the `address` of an output.
  void bind(const std::string& name, const Shape& shape, const void* address) {
    nvinfer1::Dims dims{};
    require(shape.size() <= nvinfer1::Dims::MAX_DIMS, name + " has too many dimensions");
    dims.nbDims = static_cast<std::int32_t>(shape.size());
    std::copy(shape.begin(), shape.end(), dims.d);
    require(context_->setInputShape(name.c_str(), dims), name + " cannot have the shape " + describe(shape));
    require(context_->setInputTensorAddress(name.c_str(), address), name + " cannot be read at that address");
    bound_[name] = {{address, bytes_of(name, shape)}, block_at(address)};
  }

  // Has each run leave an output in your own GPU memory, which an input may be bound to as well. Null undoes it.
  void bind_output(const std::string& name, void* address, std::size_t bytes) {
    require(buffers_.count(name) && is_output(name), "the engine has no output " + name);
    buffers_.at(name).target = address;
    buffers_.at(name).target_bytes = bytes;
  }

  // Profile 0, the default, takes every declared size. Choose another before setting the inputs.
  void use_profile(int index) {
    require(context_->setOptimizationProfileAsync(index, stream()), "there is no profile " + std::to_string(index));
  }

  // Queues the engine on `stream()`, and does not wait.
  void enqueue() {
    for (auto& [name, buffer] : buffers_) {
      if (buffer.target) buffer.target_is_read = is_read({buffer.target, buffer.target_bytes});
    }
    require(context_->enqueueV3(stream()), "the engine does not run");
    for (auto& [name, buffer] : buffers_) {
      if (!buffer.target) continue;
      const std::size_t bytes = bytes_of(name, buffer.shape());
      if (bytes > buffer.target_bytes) {
        throw std::runtime_error(name + " takes " + std::to_string(bytes) + " bytes at the shape " +
                                 describe(buffer.shape()) + ", and is bound to " + std::to_string(buffer.target_bytes));
      }
      buffer.deliver(bytes, stream());
    }
  }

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

  struct Binding {
    detail::Range range;
    detail::SharedBlock block;  // Where the memory is ours: its buffer may grow meanwhile.
  };

  explicit Engine(const std::shared_ptr<detail::Loaded>& loaded) : loaded_(loaded) {
    // The deleter keeps the engine until its context is gone.
    context_.reset(loaded->engine->createExecutionContext(), [loaded](auto* context) { delete context; });
    require(context_ != nullptr, "cannot prepare the engine to run");
    for (int index = 0; index < loaded->engine->getNbIOTensors(); ++index) {
      const char* name = loaded->engine->getIOTensorName(index);
      if (is_output(name)) {
        require(context_->setOutputAllocator(name, &buffers_[name]), std::string("cannot hold output ") + name);
      }
    }
    cudaStream_t stream = nullptr;
    detail::check(cudaStreamCreate(&stream));
    stream_.reset(stream);
  }

  static std::shared_ptr<detail::Loaded> load(const std::string& path, const Needs& needs) {
    const std::vector<char> plan = detail::read_file(path);
    auto loaded = std::make_shared<detail::Loaded>();
    loaded->runtime.reset(nvinfer1::createInferRuntime(detail::Log::instance()));
    require(loaded->runtime != nullptr, "TensorRT does not start");
#if PTH2TRT_CLASSIC_TENSORRT
    initLibNvInferPlugins(static_cast<nvinfer1::ILogger*>(&detail::Log::instance()), "");
    loaded->runtime->setEngineHostCodeAllowed(needs.has_host_code);
    if (needs.dla_core >= 0) loaded->runtime->setDLACore(needs.dla_core);
#endif
    loaded->engine.reset(loaded->runtime->deserializeCudaEngine(plan.data(), plan.size()));
    require(loaded->engine != nullptr, "cannot load " + path + ", which needs " + needs.runtime);
    return loaded;
  }

  static void require(bool holds, const std::string& otherwise) {
    if (!holds) detail::Log::instance().fail(otherwise);
  }

  // TensorRT reads an input on the CPU when its values become sizes.
  bool is_on_host(const std::string& name) const { return loaded_->engine->isShapeInferenceIO(name.c_str()); }

  bool is_output(const std::string& name) const {
    return loaded_->engine->getTensorIOMode(name.c_str()) == nvinfer1::TensorIOMode::kOUTPUT;
  }

  bool is_read(const detail::Range& range) const {
    const auto reads = [&](const auto& input) { return input.second.range.overlaps(range); };
    return std::any_of(bound_.begin(), bound_.end(), reads);
  }

  std::size_t bytes_of(const std::string& name, const Shape& shape) const {
    using Type = nvinfer1::DataType;
    const Type type = loaded_->engine->getTensorDataType(name.c_str());
    if (type == Type::kINT64) return count(shape) * 8;
    if (type == Type::kFLOAT || type == Type::kINT32) return count(shape) * 4;
    return count(shape) * (type == Type::kHALF || type == Type::kBF16 ? 2 : 1);
  }

  // Null for the caller's memory.
  detail::SharedBlock block_at(const void* address) const {
    const auto holds = [&](const detail::SharedBlock& block) {
      return block && detail::Range{block->address, block->bytes}.overlaps({address, 1});
    };
    for (const auto& entry : buffers_) {
      for (const detail::SharedBlock& block : entry.second.blocks()) {
        if (holds(block)) return block;
      }
    }
    for (const auto& entry : bound_) {
      if (holds(entry.second.block)) return entry.second.block;
    }
    return nullptr;
  }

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
  std::map<std::string, Binding> bound_;
  std::map<std::string, std::vector<char>> on_host_;  // State that becomes sizes. Its own size is fixed.
  std::shared_ptr<detail::Loaded> loaded_;
  std::shared_ptr<nvinfer1::IExecutionContext> context_;
  std::unique_ptr<CUstream_st, DestroyStream> stream_;
};

}  // namespace pth2trt
