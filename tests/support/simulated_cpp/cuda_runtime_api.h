// Stands in for CUDA. Device memory is host memory with its bounds checked, and queued work waits for a synchronisation.
#pragma once

#include <cstdlib>
#include <cstring>
#include <functional>
#include <iostream>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

struct CUstream_st {};
using cudaStream_t = CUstream_st*;
enum cudaError_t { cudaSuccess, cudaErrorMemoryAllocation };
enum cudaMemcpyKind { cudaMemcpyHostToDevice = 1, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };

namespace simulated {

inline std::map<const void*, std::size_t> blocks;
inline std::vector<std::vector<char>> storage;  // Never reused, so that an address that was freed stays wrong.
inline std::vector<std::function<void()>> queue;
inline std::size_t largest_block = 1 << 30, bytes_copied_over_the_bus = 0, bytes_copied_on_the_device = 0;
inline std::recursive_mutex device;  // Guards all of the above.

inline void require(bool holds, const char* otherwise) {
  if (holds) return;
  std::cerr << otherwise << "\n";
  std::abort();
}

inline void require_on_device(const void* address, std::size_t bytes) {
  auto block = blocks.upper_bound(address);
  require(block != blocks.begin(), "no such memory on the device");
  --block;
  const char* end = static_cast<const char*>(block->first) + block->second;
  require(static_cast<const char*>(address) + bytes <= end, "no such memory on the device");
}

}  // namespace simulated

inline const char* cudaGetErrorString(cudaError_t) { return "out of memory"; }

inline cudaError_t cudaMalloc(void** address, std::size_t bytes) {
  const std::lock_guard lock(simulated::device);
  if (bytes > simulated::largest_block) return cudaErrorMemoryAllocation;
  simulated::blocks[*address = simulated::storage.emplace_back(bytes, '\x6e').data()] = bytes;
  return cudaSuccess;
}

inline cudaError_t cudaFree(void* address) {
  const std::lock_guard lock(simulated::device);
  return simulated::blocks.erase(address), cudaSuccess;
}

inline cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t) {
  const std::lock_guard lock(simulated::device);
  (kind == cudaMemcpyDeviceToDevice ? simulated::bytes_copied_on_the_device : simulated::bytes_copied_over_the_bus) +=
      bytes;
  simulated::queue.push_back([=] {
    if (kind != cudaMemcpyDeviceToHost) simulated::require_on_device(to, bytes);
    if (kind != cudaMemcpyHostToDevice) simulated::require_on_device(from, bytes);
    if (bytes) std::memcpy(to, from, bytes);
  });
  return cudaSuccess;
}

inline cudaError_t cudaDeviceSynchronize() {
  const std::lock_guard lock(simulated::device);
  for (const auto& work : std::exchange(simulated::queue, {})) work();
  return cudaSuccess;
}

inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaDeviceSynchronize(); }
inline cudaError_t cudaStreamCreate(cudaStream_t* stream) { return *stream = new CUstream_st, cudaSuccess; }
inline cudaError_t cudaStreamDestroy(cudaStream_t stream) { return delete stream, cudaSuccess; }
