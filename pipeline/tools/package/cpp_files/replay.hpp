// Reads PyTorch's reference tensors and compares outputs with them. Written by pth2trt; the same for every model.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <fstream>
#include <iostream>
#include <type_traits>

#include "tensor.hpp"

namespace replay {

// For a selection, such as detections, which low precision may reorder. `pth2trt verify` compares those as sets.
constexpr double kAnyOrder = -1;

inline std::ifstream open(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path);
  return file;
}

template <class T>
void read_values(std::istream& file, T* values, std::size_t count) {
  if (!file.read(reinterpret_cast<char*>(values), static_cast<std::streamsize>(count * sizeof(T)))) {
    throw std::runtime_error("a reference file is cut short");
  }
}

// A tensor is its rank and shape as int64, then its values.
template <class T>
void read(std::istream& file, pth2trt::Tensor<T>& tensor) {
  std::int64_t rank = 0;
  read_values(file, &rank, 1);
  tensor.shape.resize(static_cast<std::size_t>(rank));
  read_values(file, tensor.shape.data(), tensor.shape.size());
  tensor.values.resize(pth2trt::count(tensor.shape));
  read_values(file, tensor.values.data(), tensor.values.size());
}

inline double number(float value) { return value; }

inline double number(pth2trt::BFloat16 value) {
  const std::uint32_t bits = static_cast<std::uint32_t>(value.bits) << 16;
  float wide = 0;
  std::memcpy(&wide, &bits, sizeof wide);
  return wide;
}

inline double number(pth2trt::Half value) {
  const int exponent = value.bits >> 10 & 31, fraction = value.bits & 1023;
  const double sign = value.bits >> 15 ? -1 : 1;
  if (exponent == 31) return fraction ? NAN : sign * INFINITY;
  return sign * (exponent ? std::ldexp(1024 + fraction, exponent - 25) : std::ldexp(fraction, -24));
}

// The relative error of floats, and the share of integers or booleans that differ.
template <class T>
double difference(const std::vector<T>& got, const std::vector<T>& want) {
  double error = 0, scale = 0;
  if constexpr (std::is_integral_v<T> || std::is_same_v<T, pth2trt::Bool>) {
    for (std::size_t i = 0; i < want.size(); ++i) error += std::memcmp(&got[i], &want[i], sizeof(T)) != 0;
    return error / static_cast<double>(std::max<std::size_t>(want.size(), 1));
  } else {
    for (std::size_t i = 0; i < want.size(); ++i) {
      const double a = number(got[i]), b = number(want[i]);
      if (a != b && !(std::isnan(a) && std::isnan(b))) error += (a - b) * (a - b);
      if (std::isfinite(b)) scale += b * b;
    }
    return std::sqrt(error / std::max(scale, 1e-12));
  }
}

// Holds an output against the next tensor in the file, and prints the result.
template <class T>
bool compare(const char* name, const pth2trt::Tensor<T>& got, std::istream& file, double limit) {
  pth2trt::Tensor<T> want;
  read(file, want);
  std::cout << "  " << name << " " << pth2trt::describe(got.shape);
  if (limit == kAnyOrder) {
    std::cout << ": not compared, since its order may differ\n";
    return true;
  }
  if (got.shape != want.shape) {
    std::cout << ": WRONG, PyTorch gives the shape " << pth2trt::describe(want.shape) << "\n";
    return false;
  }
  const double error = difference(got.values, want.values);
  std::cout << ": error " << error << (error <= limit ? ", within " : ", WRONG, beyond ") << limit << "\n";
  return error <= limit;
}

}  // namespace replay
