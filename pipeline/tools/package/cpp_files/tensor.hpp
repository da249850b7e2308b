// Tensors in host memory. Written by pth2trt; the same for every model.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

namespace pth2trt {

using Shape = std::vector<std::int64_t>;

// The bits of CUDA's __half and __nv_bfloat16, without their headers.
struct Half {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};
// One byte each, which std::vector<bool> would not give.
struct Bool {
  bool value;
};

template <class T>
struct Tensor {
  Shape shape;
  std::vector<T> values;  // Row-major, with no gaps.
};

inline std::size_t count(const Shape& shape) {
  std::size_t product = 1;
  for (const std::int64_t size : shape) product *= static_cast<std::size_t>(size);
  return product;
}

inline std::string describe(const Shape& shape) {
  std::string text;
  for (const std::int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

struct Dimension {
  const char* name;
  std::int64_t min, max, step;
};

inline std::int64_t size_at(const Shape& shape, std::size_t axis) { return axis < shape.size() ? shape[axis] : -1; }

// As in the config, for a positive divisor: C++'s own round towards zero.
inline std::int64_t modulo(std::int64_t a, std::int64_t b) { return (a % b + b) % b; }
inline std::int64_t floor_divide(std::int64_t a, std::int64_t b) { return (a - modulo(a, b)) / b; }

// TensorRT knows no constraints, and would run sizes that break one.
inline void require_constraint(bool met, const std::string& constraint) {
  if (!met) throw std::runtime_error("the sizes of the inputs break the constraint " + constraint);
}

inline bool takes(const Dimension& allowed, std::int64_t size) {
  return size >= allowed.min && size <= allowed.max && (size - allowed.min) % allowed.step == 0;
}

// TensorRT would run a size between two steps, though the engine was never checked there.
inline void require_size(const Shape& shape, std::size_t axis, const Dimension& allowed) {
  if (!takes(allowed, size_at(shape, axis))) {
    throw std::runtime_error("in the shape " + describe(shape) + ", " + allowed.name + " (axis " +
                             std::to_string(axis) + ") must be " + std::to_string(allowed.min) + " to " +
                             std::to_string(allowed.max) + " in steps of " + std::to_string(allowed.step));
  }
}

}  // namespace pth2trt
