// Stands in for CUDA. Device memory is host memory with its bounds checked, and queued work waits for a synchronisation.
#pragma once

#include <cstdlib>
#include <cstring>
#include <functional>
#include <iostream>
#include <map>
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
inline std::size_t largest_block = 1 << 30, bytes_copied_over_the_bus = 0;

inline void require_on_device(const void* address, std::size_t bytes) {
  if (blocks.count(address) && bytes <= blocks.at(address)) return;
  std::cerr << "no such memory on the device\n";
  std::abort();
}

}  // namespace simulated

inline const char* cudaGetErrorString(cudaError_t) { return "out of memory"; }

inline cudaError_t cudaMalloc(void** address, std::size_t bytes) {
  if (bytes > simulated::largest_block) return cudaErrorMemoryAllocation;
  simulated::blocks[*address = simulated::storage.emplace_back(bytes, '\x6e').data()] = bytes;
  return cudaSuccess;
}

inline cudaError_t cudaFree(void* address) { return simulated::blocks.erase(address), cudaSuccess; }

inline cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t) {
  if (kind != cudaMemcpyDeviceToDevice) simulated::bytes_copied_over_the_bus += bytes;
  simulated::queue.push_back([=] {
    if (kind != cudaMemcpyDeviceToHost) simulated::require_on_device(to, bytes);
    if (kind != cudaMemcpyHostToDevice) simulated::require_on_device(from, bytes);
    if (bytes) std::memcpy(to, from, bytes);
  });
  return cudaSuccess;
}

inline cudaError_t cudaDeviceSynchronize() {
  for (const auto& work : std::exchange(simulated::queue, {})) work();
  return cudaSuccess;
}

inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaDeviceSynchronize(); }
inline cudaError_t cudaStreamCreate(cudaStream_t* stream) { return *stream = new CUstream_st, cudaSuccess; }
inline cudaError_t cudaStreamDestroy(cudaStream_t stream) { return delete stream, cudaSuccess; }
