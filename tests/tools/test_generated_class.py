"""The generated C++ class at work, with stand-ins for CUDA and for TensorRT's runtime."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import support.engines
from pth2trt.pipeline.store.state import StatePair
from pth2trt.pipeline.tools.package import package
from support.engines import HISTORY, NOISY, RUNNING_SUM, WINDOW, in_order, make_case

pytestmark = pytest.mark.usefixtures("on_rtx")

STAND_INS = Path(support.engines.__file__).with_name("simulated_cpp")
PROGRAM = """\
#include "model.hpp"
#include "replay.hpp"
#include <thread>
#define CHECK(...) if (!(__VA_ARGS__)) return std::cerr << "not so: " #__VA_ARGS__, 1
#define THROWS(words, ...) try { __VA_ARGS__; CHECK(!#__VA_ARGS__); } \\
  catch (const std::runtime_error& e) { if (!std::strstr(e.what(), words)) return std::cerr << e.what(), 1; }
using Floats = std::vector<float>;
pth2trt::Tensor<float> filled(const pth2trt::Shape& shape, float value = 1) {
  return {shape, Floats(pth2trt::count(shape), value)};
}
int main() {
  models::net::Model net("model.engine");
  %s
}
"""
SUMS = """{{"x", "total"}, {"y", "next_total"},
  [](Tensors& t) { t["y"].shape = t["next_total"].shape = t["x"].shape; },
  [](Tensors& t) {
    for (std::size_t i = 0; i < t["x"].count(); ++i)
      t["y"].values()[i] = -(t["next_total"].values()[i] = t["total"].values()[i] + t["x"].values()[i]);
  }}"""
JOINS = """{{"x", "seen"}, {"y", "next_seen"},
  [](Tensors& t) { t["y"].shape = {1, 1}, t["next_seen"].shape = {1, t["seen"].shape[1] + t["x"].shape[1]}; },
  [](Tensors& t) {
    float *next = t["next_seen"].values(), sum = 0;
    for (const char* name : {"seen", "x"})
      for (std::size_t i = 0; i < t[name].count(); ++i) sum += *next++ = t[name].values()[i];
    *t["y"].values() = sum;
  }}"""
ADDS_NOISE = """{{"x", "normal", "uniform"}, {"a", "b"},
  [](Tensors& t) { t["a"].shape = t["b"].shape = t["x"].shape; },
  [](Tensors& t) {
    for (std::size_t i = 0; i < t["x"].count(); ++i) {
      t["a"].values()[i] = t["x"].values()[i] + t["normal"].values()[i];
      t["b"].values()[i] = t["x"].values()[i] + t["uniform"].values()[i];
    }
  }}"""
SLIDES = """{{"x", "start"}, {"y", "next_start"},
  [](Tensors& t) { t["y"].shape = {2}, t["next_start"].shape = {1}; },
  [](Tensors& t) {
    if (blocks.count(t["start"].address)) std::abort();
    const std::int64_t start = *static_cast<const std::int64_t*>(t["start"].address);
    std::memcpy(t["y"].values(), t["x"].values() + start, 8);
    *t["next_start"].values<std::int64_t>() = start + 2;
  },
  {"start"}}"""


@pytest.fixture
def run(tmp_path, program):
    """Compiles and runs these statements, or else the project's own `replay`, on an engine that computes `network`."""

    def compile_and_run(folder, network, statements=None):
        project = tmp_path / "cpp"
        package(folder, project, "cpp")
        source = PROGRAM % statements if statements else '#include "main.cpp"\n'
        (project / "test.cpp").write_text(f"{source}simulated::Network simulated::network() {{ return {network}; }}")
        flags = ["-std=c++17", "-Wall", "-Wextra", "-Wshadow", "-Werror", "-pthread", f"-I{STAND_INS}"]
        subprocess.run([program("c++"), *flags, "test.cpp"], cwd=project, check=True)
        return subprocess.run(["./a.out"], cwd=project, capture_output=True, text=True)

    return compile_and_run


def assert_passes(done):
    assert done.returncode == 0, done.stdout + done.stderr


def running_sum(folder):
    first, pair = {"total": np.float32([10, 20, 30, 40])}, StatePair("total", "next_total", None)
    case = make_case(folder, RUNNING_SUM, n=(1, 2, 4))
    return case.output_folder(in_order("y", "next_total"), state=[pair], first_values=first)


def plain_sum(folder):
    """With no `state`, so that the caller passes the total."""
    return make_case(folder, RUNNING_SUM, n=(1, 2, 4)).output_folder(in_order("y", "next_total"))


def test_state_stays_on_the_gpu_until_it_is_reset(tmp_path, run):
    statements = """
      CHECK(net.run({filled({2, 4})}).y.values == Floats{-11, -21, -31, -41, -11, -21, -31, -41});
      simulated::bytes_copied_over_the_bus = 0;
      for (float call = 2; call <= 5; ++call) CHECK(net.run({filled({2, 4})}).y.values[7] == -40 - call);
      CHECK(simulated::bytes_copied_over_the_bus == 4 * 2 * 8 * sizeof(float));
      THROWS("total is [2, 4] for [n, 4], x is [3, 4] for [n, 4]; call reset()", net.run({filled({3, 4})}));
      THROWS("no declared sizes", net.run({filled({2, 5})}));
      CHECK(net.run({filled({2, 4})}).y.values[0] == -16);
      net.reset();
      CHECK(net.run({filled({3, 4})}).y.values[11] == -41);
      CHECK(net.run({filled({3, 4}), filled({3, 4}, 100)}).y.values[0] == -101);
      CHECK(net.run({filled({3, 4})}).y.values[0] == -102);
      net.reset();
      simulated::largest_block = 100;
      THROWS("does not run", net.run({filled({4, 4})}));
      THROWS("the state is lost", net.run({filled({1, 4})}));
      net.reset();
      CHECK(net.run({filled({1, 4})}).y.values[0] == -11);"""
    assert_passes(run(running_sum(tmp_path), SUMS, statements))


def test_state_grows_until_it_breaks_a_constraint(tmp_path, run):
    case = make_case(tmp_path, HISTORY, constraints=("past + new <= 7",), new=(1, 2, 4), past=(0, 3, 6))
    folder = case.output_folder(in_order("y", "next_seen"), state=[StatePair("seen", "next_seen", 100)])
    statements = """
      CHECK(net.run({filled({1, 1})}).y.values[0] == 1);
      CHECK(net.run({filled({1, 4})}).y.values[0] == 5);
      THROWS("does not fit the state", net.run({filled({1, 3})}));
      CHECK(net.run({filled({1, 2})}).y.values[0] == 7);"""
    assert_passes(run(folder, JOINS, statements))


@pytest.mark.slow
def test_state_may_become_a_size(tmp_path, run):
    case = make_case(tmp_path, WINDOW, ranges={"start": (0, 6)})
    folder = case.output_folder(in_order("y", "next_start"), state=[StatePair("start", "next_start", 1)])
    statements = "for (float at : {1, 3, 5}) CHECK(net.run({{{8}, {0, 1, 2, 3, 4, 5, 6, 7}}}).y.values[0] == at);"
    assert_passes(run(folder, SLIDES, statements))


def test_noise_is_drawn_unless_it_is_given(tmp_path, run):
    case = make_case(tmp_path, NOISY, n=(1, 2, 4))
    statements = """
      models::net::Inputs inputs{filled({4, 500}, 0)};
      net.seed(1);
      const auto [a, b] = net.run(inputs);
      double sum = 0, squares = 0;
      for (const float value : a.values) sum += value / 2000, squares += value * value / 2000;
      CHECK(std::abs(sum) < 0.1 && std::abs(squares - 1) < 0.1);
      const auto [low, high] = std::minmax_element(b.values.begin(), b.values.end());
      CHECK(0 <= *low && *low < 0.01 && 0.99 < *high && *high < 1);
      CHECK(net.run(inputs).a.values != a.values);
      net.seed(1);
      inputs.uniform = filled({4, 500}, 7);
      const auto again = net.run(inputs);
      CHECK(again.a.values == a.values && again.b.values == inputs.uniform->values);
      for (const float value : {0.f, 0x1p-24f, 0x3p-16f, 0x1p-14f, 0.75f, -3.140625f})
        CHECK(replay::number(pth2trt::detail::to_half(value)) == value);
      CHECK(replay::number(pth2trt::detail::to_half(1 - 0x1p-24f)) == 1 - 0x1p-11);"""
    folder = case.output_folder(in_order("a", "b"), noise={"normal": "normal", "uniform": "uniform"})
    assert_passes(run(folder, ADDS_NOISE, statements))


@pytest.mark.slow
def test_replay_also_compares_the_state(tmp_path, run):
    folder = running_sum(tmp_path)
    assert_passes(run(folder, SUMS))
    done = run(folder, SUMS.replace('-(t["next_total"].values()[i] = ', "-("))
    wrong = {line.split()[0] for line in done.stdout.splitlines() if "WRONG" in line}
    assert (done.returncode, wrong) == (1, {"next_total"})


def test_a_buffer_that_grows_frees_nothing_that_is_bound_or_in_use(tmp_path, run):
    statements = """
      const auto two = filled({1, 2}), four = filled({1, 4});
      net.run({two, four});
      pth2trt::Engine& engine = net.engine();
      // An output is bound as an input, and then grows.
      engine.bind("seen", engine.shape("next_seen"), engine.address("next_seen"));
      const void* outgrown = engine.address("next_seen");
      engine.run();
      // It is bound again, when nothing else holds it.
      engine.bind("x", {1, 2}, outgrown);
      engine.bind("seen", engine.shape("next_seen"), engine.address("next_seen"));
      engine.run();
      engine.bind("x", {1, 2}, outgrown);
      engine.run();
      engine.set("x", two);
      engine.set("seen", four);
      // An input grows while a queued run reads it.
      engine.enqueue();
      engine.set("x", four);
      engine.run();
      // An input grows, and its new shape is then refused.
      const auto too_long = filled({1, 2000});
      THROWS("cannot have the shape", engine.set("x", too_long));
      engine.run();
      CHECK(net.run({two, four}).y.values[0] == 6 && simulated::blocks.size() == 5);  // with a spare"""
    folder = make_case(tmp_path, HISTORY, new=(1, 2, 4), past=(0, 3, 6)).output_folder(in_order("y", "next_seen"))
    assert_passes(run(folder, JOINS, statements))


def test_an_output_feeds_the_next_run_with_no_copy(tmp_path, run):
    statements = """
      pth2trt::Engine& engine = net.engine();
      net.run({filled({2, 4}), filled({2, 4}, 10)});
      simulated::bytes_copied_over_the_bus = 0;
      for (int call = 0; call < 5; ++call) {
        engine.bind("total", engine.shape("next_total"), engine.address("next_total"));
        engine.enqueue();
      }
      CHECK(simulated::bytes_copied_over_the_bus + simulated::bytes_copied_on_the_device == 0);
      pth2trt::Tensor<float> y;
      engine.get("y", y);
      CHECK(y.values == Floats(8, -16) && simulated::storage.size() == 5);"""
    assert_passes(run(plain_sum(tmp_path), SUMS, statements))


def test_outputs_go_to_the_callers_memory(tmp_path, run):
    statements = """
      pth2trt::Engine& engine = net.engine();
      void* memory = nullptr;
      cudaMalloc(&memory, 256);
      float *y = static_cast<float*>(memory), *total = y + 32;  // The stand-in's memory can be read from here.
      const auto x = filled({2, 4});
      // Straight there.
      simulated::bytes_asked_for_each_value = 4;
      engine.bind_output("y", y, 32);
      CHECK(net.run({x, filled({2, 4}, 10)}).y.values == Floats(8, -11));
      CHECK(y[7] == -11 && engine.address("y") == y && simulated::bytes_copied_on_the_device == 0);
      // State in place.
      std::fill_n(total, 8, 100.f);
      engine.bind("total", {2, 4}, total);
      engine.bind_output("next_total", total, 32);
      simulated::bytes_copied_over_the_bus = 0;
      for (int call = 0; call < 3; ++call) engine.enqueue();
      cudaStreamSynchronize(engine.stream());
      CHECK(total[7] == 103 && y[7] == -103 && simulated::bytes_copied_over_the_bus == 0);
      // Memory that is not aligned, and less than TensorRT asks for.
      y[0] = y[9] = 7;
      engine.bind_output("y", y + 1, 32);
      engine.run();
      CHECK(y[0] == 7 && y[1] == -104 && y[8] == -104 && y[9] == 7);
      simulated::bytes_asked_for_each_value = 8;
      engine.bind_output("y", y, 32);
      engine.run();
      CHECK(y[0] == -105 && y[8] == -104);
      // Less than the output takes.
      engine.bind_output("next_total", nullptr, 0);
      const auto more = filled({3, 4});
      THROWS("y takes 48 bytes at the shape [3, 4], and is bound to 32", net.run({more, more}));
      THROWS("no output x", engine.bind_output("x", y, 32));
      engine.bind_output("y", nullptr, 0);
      CHECK(net.run({more, more}).y.values == Floats(12, -2));
      CHECK(y[0] == -105 && y[8] == -104 && total[0] == 105 && simulated::blocks.count(memory));"""
    assert_passes(run(plain_sum(tmp_path), SUMS, statements))


def test_threads_share_the_weights_and_keep_their_own_state(tmp_path, run):
    statements = """
      net.run({filled({3, 4})});
      Floats last(4);
      std::vector<std::thread> threads;
      for (std::size_t index = 0; index < last.size(); ++index) {
        threads.emplace_back([&, index] {
          models::net::Model own = net.share_weights();
          for (int call = 0; call < 200; ++call) last[index] = own.run({filled({1, 4}, index)}).y.values[0];
        });
      }
      for (std::thread& thread : threads) thread.join();
      CHECK(last == Floats{-10, -210, -410, -610} && net.run({filled({3, 4})}).y.values[0] == -12);
      CHECK(simulated::engines_loaded == 1 && simulated::contexts == 1);
      // The weights last as long as any model that has them.
      models::net::Model heir = net.share_weights();
      net = models::net::Model("model.engine");
      CHECK(simulated::engines_loaded == 2 && heir.run({filled({1, 4})}).y.values[0] == -11);
      heir = net.share_weights();
      CHECK(simulated::engines_loaded == 1);"""
    assert_passes(run(running_sum(tmp_path), SUMS, statements))
