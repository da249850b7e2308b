// Keeps a model's state from call to call, and draws its noise. Written by pth2trt; the same for every such model.
#pragma once

#include <cmath>
#include <cstring>
#include <optional>
#include <random>

#include "engine.hpp"

namespace pth2trt {

using Sizes = std::vector<std::int64_t>;  // One for each dimension.
using Shapes = std::map<std::string, Shape>;
using Bytes = std::vector<unsigned char>;

struct Axis {
  std::string text;
  std::vector<std::size_t> dimensions;  // Those that `size` reads.
  std::int64_t (*size)(const Sizes&);
};

struct Profile {
  std::vector<Dimension> dimensions;
  std::map<std::string, std::vector<Axis>> inputs;
  bool (*meets_constraints)(const Sizes&);
};

struct StatePair {
  std::string input, output;
  std::size_t element_bytes;
  Shape first_shape;  // Of the input's rank. An axis of 1 is repeated.
  Bytes first;
};

struct Noise {
  std::string input;
  bool is_normal;  // Or else uniform in [0, 1).
  bool is_half;
};

namespace detail {

// Finds the sizes that give the inputs their shapes. A dimension that nothing gives is at its smallest.
class SizeSearch {
 public:
  SizeSearch(const Profile& profile, const Shapes& shapes) : profile_(profile), shapes_(shapes) {}

  std::optional<Sizes> run() {
    sizes_.assign(profile_.dimensions.size(), kUnknown);
    for (const auto& [name, shape] : shapes_) {
      const std::vector<Axis>& axes = profile_.inputs.at(name);
      if (axes.size() != shape.size()) return std::nullopt;
      for (std::size_t axis = 0; axis < axes.size(); ++axis) {
        for (const std::size_t index : axes[axis].dimensions) {
          if (axes[axis].text != profile_.dimensions[index].name) continue;
          if (!takes(profile_.dimensions[index], shape[axis])) return std::nullopt;
          sizes_[index] = shape[axis];
        }
      }
    }
    return extend() ? std::optional(sizes_) : std::nullopt;
  }

 private:
  static constexpr std::int64_t kUnknown = -1;

  bool fits() const {
    const auto is_known = [&](std::size_t index) { return sizes_[index] != kUnknown; };
    for (const auto& [name, shape] : shapes_) {
      auto actual = shape.begin();
      for (const Axis& axis : profile_.inputs.at(name)) {
        const bool can_tell = std::all_of(axis.dimensions.begin(), axis.dimensions.end(), is_known);
        if (can_tell && axis.size(sizes_) != *actual) return false;
        ++actual;
      }
    }
    return true;
  }

  bool extend() {
    if (!fits()) return false;
    const auto size = std::find(sizes_.begin(), sizes_.end(), kUnknown);
    if (size == sizes_.end()) return profile_.meets_constraints(sizes_);
    const Dimension& allowed = profile_.dimensions[static_cast<std::size_t>(size - sizes_.begin())];
    for (*size = allowed.min; *size <= allowed.max; *size += allowed.step) {
      if (extend()) return true;
    }
    *size = kUnknown;
    return false;
  }

  const Profile& profile_;
  const Shapes& shapes_;
  Sizes sizes_;
};

inline void broadcast(const StatePair& pair, const Shape& shape, Bytes& values) {
  values.resize(count(shape) * pair.element_bytes);
  for (std::size_t target = 0; target * pair.element_bytes < values.size(); ++target) {
    std::size_t source = 0, stride = 1, rest = target;
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      const auto size = static_cast<std::size_t>(shape[axis]), own = static_cast<std::size_t>(pair.first_shape[axis]);
      source += rest % size % own * stride;
      stride *= own;
      rest /= size;
    }
    std::memcpy(&values[target * pair.element_bytes], &pair.first[source * pair.element_bytes], pair.element_bytes);
  }
}

// Towards zero, so that a number below 1 stays so. For what is finite in 16 bits.
inline Half to_half(float value) {
  const int exponent = value == 0 ? -14 : std::max(std::ilogb(value), -14);
  const int steps = static_cast<int>(std::ldexp(std::fabs(value), 10 - exponent));
  return {static_cast<std::uint16_t>((value < 0 ? 0x8000 : 0) + ((exponent + 14) << 10) + steps)};
}

}  // namespace detail

// One call is `plan`, `supply`, the run, and `keep`.
class Supplier {
 public:
  Supplier(Profile profile, std::vector<StatePair> state, std::vector<Noise> noise)
      : profile_(std::move(profile)), state_(std::move(state)), noise_(std::move(noise)) {}

  void reset() {
    kept_.clear();
    is_lost_ = false;
  }

  void seed(std::uint32_t value) { generator_.seed(value); }

  // Takes the shapes of the caller's inputs. If it throws, the state is as it was.
  void plan(const Shapes& given) {
    if (is_lost_) throw std::runtime_error("the last call did not finish, so the state is lost: call reset()");
    Shapes shapes = given_ = given;
    shapes.insert(kept_.begin(), kept_.end());
    const std::optional<Sizes> found = detail::SizeSearch(profile_, shapes).run();
    if (found) {
      sizes_ = *found;
    } else if (detail::SizeSearch(profile_, given).run()) {
      throw std::runtime_error("this call does not fit the state that earlier calls left: " + listed(shapes) +
                               "; call reset() to start again");
    } else {
      throw std::runtime_error("no declared sizes give these shapes: " + listed(given));
    }
  }

  // Sets the state and the noise that the caller has not given.
  void supply(Engine& engine) {
    is_lost_ = !state_.empty();
    for (const StatePair& pair : state_) {
      if (given_.count(pair.input)) continue;
      if (kept_.count(pair.input)) {
        engine.use_kept(pair.input, kept_.at(pair.input));
      } else {
        detail::broadcast(pair, shape_of(pair.input), values_[pair.input]);
        send(engine, pair.input);
      }
    }
    for (const Noise& noise : noise_) {
      if (given_.count(noise.input)) continue;
      draw(noise, values_[noise.input]);
      send(engine, noise.input);
    }
  }

  void keep(Engine& engine) {
    for (const StatePair& pair : state_) {
      engine.keep(pair.output, pair.input, pair.element_bytes);
      kept_[pair.input] = engine.shape(pair.output);
    }
    is_lost_ = false;
  }

 private:
  Shape shape_of(const std::string& name) const {
    Shape shape;
    for (const Axis& axis : profile_.inputs.at(name)) shape.push_back(axis.size(sizes_));
    return shape;
  }

  void send(Engine& engine, const std::string& name) {
    engine.set(name, shape_of(name), values_[name].data(), values_[name].size());
  }

  void draw(const Noise& noise, Bytes& values) {
    const std::size_t width = noise.is_half ? sizeof(Half) : sizeof(float);
    std::normal_distribution<float> normal;
    values.resize(count(shape_of(noise.input)) * width);
    for (std::size_t at = 0; at < values.size(); at += width) {
      // The standard library's uniform floats can round up to 1.
      const float value = noise.is_normal ? normal(generator_) : static_cast<float>(generator_() >> 8) * 0x1p-24f;
      const Half half = noise.is_half ? detail::to_half(value) : Half{};
      std::memcpy(&values[at], noise.is_half ? static_cast<const void*>(&half) : &value, width);
    }
  }

  std::string listed(const Shapes& shapes) const {
    std::string text;
    for (const auto& [name, shape] : shapes) {
      std::string declared;
      for (const Axis& axis : profile_.inputs.at(name)) declared += (declared.empty() ? "" : ", ") + axis.text;
      text += (text.empty() ? "" : ", ") + name + " is " + describe(shape) + " for [" + declared + "]";
    }
    return text;
  }

  Profile profile_;
  std::vector<StatePair> state_;
  std::vector<Noise> noise_;
  Shapes given_, kept_;
  Sizes sizes_;
  std::map<std::string, Bytes> values_;  // They outlive their copies to the GPU.
  std::mt19937 generator_{std::random_device{}()};
  bool is_lost_ = false;
};

}  // namespace pth2trt
