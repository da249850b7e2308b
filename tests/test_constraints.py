"""`constraints`, from the trace to the engine and the code that runs it."""

import itertools
import subprocess

import pytest
import torch
from torch import nn

import pth2trt
from pth2trt.pipeline.capture.sizes.advice import narrower_dims
from pth2trt.pipeline.capture.sizes.formula import all_of, apply, size
from pth2trt.pipeline.capture.sizes.space import SizeSpace
from pth2trt.pipeline.checks.references import load_references
from pth2trt.pipeline.config.build_section import Tuning
from pth2trt.pipeline.engine import arguments
from pth2trt.pipeline.engine.profiles import all_profiles
from pth2trt.pipeline.tools.package import package
from support.convert import config_for, convert
from support.engines import make_case

INPUTS = {"ids": {"shape": ["batch", "new"], "dtype": "int64", "range": [0, 49]}, "keys": ["batch", "past", 8]}
DIMS = {"batch": (1, 2, 2), "past": (0, 64, 400), "new": (1, 4, 448)}
WINDOW = ["past + new <= 448"]
ALLOWED = sum(past + new <= 448 for past in range(401) for new in range(1, 449))
PROFILE = config_for(INPUTS, DIMS, constraints=WINDOW).profile


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions, self.key = nn.Embedding(50, 8), nn.Embedding(448, 8), nn.Linear(8, 8)
        self.register_buffer("causal", torch.ones(1, 448, 448).tril().bool())

    def forward(self, ids, keys):
        past, total = keys.shape[1], keys.shape[1] + ids.shape[1]
        if total > 448:
            return ids.float().cos()  # needs no variant
        x = self.tokens(ids) + self.positions.weight[past:total]
        keys = torch.cat([keys, self.key(x)], 1)
        scores = (x @ keys.transpose(1, 2)).masked_fill(~self.causal[:, past:total, :total], -1e4)
        return scores.softmax(-1) @ keys


class FixedCache(Decoder):
    def forward(self, ids, keys):
        past, x = keys.shape[1], self.tokens(ids)
        cache = x.new_zeros(x.shape[0], 448, 8)
        cache[:, :past] = keys
        cache[:, past : past + x.shape[1]] = self.key(x)
        return (x @ (cache + self.positions.weight).transpose(1, 2)).softmax(-1) @ cache


def test_a_decoder_whose_maxima_together_leave_its_position_table():
    result = convert(Decoder().eval(), INPUTS, DIMS, constraints=WINDOW)
    probed = {(r.sizes["past"], r.sizes["new"]) for r in load_references(result.references)}
    assert {(400, 48), (0, 448)} <= probed and max(map(sum, probed)) == 448
    assert (result.export.evidence["variants"], result.export.evidence["declared_sizes"]) == (1, 2 * ALLOWED)
    assert result.fired["gather-constrained-slice"] and not result.export.warnings and not result.build.warnings
    result.assert_right_at({"batch": 2, "past": 301, "new": 147}, {"batch": 1, "past": 0, "new": 1})


def test_a_graph_that_cannot_run_at_the_undeclared_maximum_builds_with_a_warning():
    result = convert(FixedCache().eval(), INPUTS, DIMS, constraints=WINDOW)
    (warning,) = result.build.warnings
    assert "plans for sizes that break `constraints`" in warning.message
    result.assert_right_at({"batch": 2, "past": 301, "new": 147}, {"batch": 1, "past": 7, "new": 2})


def test_a_slice_that_is_cut_short_at_declared_sizes_stays_one():
    class Cut(Decoder):
        def forward(self, ids, keys):
            return self.positions.weight[:447][keys.shape[1] : keys.shape[1] + ids.shape[1]].sum(0) + ids[:, :1]

    result = convert(Cut().eval(), INPUTS, DIMS, build=False, constraints=WINDOW)
    assert not result.fired["gather-constrained-slice"]
    result.assert_right_at({"batch": 1, "past": 301, "new": 147})


def test_conditions_are_solved_among_the_allowed_sizes():
    space, total = SizeSpace(PROFILE), apply("+", size("past"), size("new"))
    assert space.always(apply("<=", total, 448)) and not space.always(apply("<", total, 448))
    long = space.solve(apply(">", size("new"), 446))
    assert long.count == 3 and all(PROFILE.allows(sizes) for sizes in long.examples)
    assert (space.combinations(["new"]), space.combinations(["batch"])) == (ALLOWED, 2)
    late = apply(">=", size("past"), 400)
    assert [space.has_more_values([size("new")], late, limit) for limit in (47, 48)] == [True, False]


def test_a_bound_on_several_dimensions_is_suggested_as_a_constraint():
    space = SizeSpace(config_for(INPUTS, DIMS).profile)
    needed = all_of([apply("<=", apply("+", size("past"), size("new")), 448), apply(">", size("new"), 1)])
    advice = narrower_dims(needed, space, {"batch": 1, "past": 9, "new": 9})
    assert advice == "`new: {min: 2, opt: 4, max: 448}` and `constraints: [past + new <= 448]`"


def test_a_further_profile_is_tuned_for_allowed_sizes():
    _, prompts = all_profiles(PROFILE, [{"new": Tuning(min=100, opt=440, max=448)}])
    assert prompts.bounds("opt") == {"batch": 2, "past": 8, "new": 440}
    with pytest.raises(pth2trt.InputError, match=r"build.profiles\[0\] .* breaks the constraint `past \+ new <= 448`"):
        all_profiles(PROFILE, [{"new": Tuning(min=1, opt=440, max=448), "past": Tuning(min=9, opt=9, max=9)}])


def test_a_call_that_breaks_a_constraint_is_refused_by_its_text():
    assert arguments.sizes_of(PROFILE, {"ids": (1, 48), "keys": (1, 400, 8)}) == {"batch": 1, "past": 400, "new": 48}
    with pytest.raises(pth2trt.InputError, match=r"past=400, new=49 break the constraint `past \+ new <= 448`"):
        arguments.sizes_of(PROFILE, {"ids": (1, 49), "keys": (1, 400, 8)})


def test_the_header_refuses_the_same_shapes_as_python(tmp_path, program):
    """`b` is no axis by itself, and C++ rounds a negative quotient the other way."""
    constraints = ("3 <= a + b <= 12", "a == 1 or (b - 7) / 2 % 3 != 0 and a * b < 30")
    text = 'g (float[a] x, float["a+b"] y) => (float[a] u, float["a+b"] v) { u = Neg(x) v = Neg(y) }'
    case = make_case(tmp_path, text, constraints=constraints, a=(1, 1, 9), b=(0, 4, 8, 2))
    project = tmp_path / "cpp"
    package(case.output_folder(), project, "cpp")
    header = (project / "model.hpp").read_text()
    assert "    check_shapes(inputs);\n" in header
    (project / "test.cpp").write_text(f"""#include <iostream>\n#include "tensor.hpp"
        {header[header.index("namespace models") : header.index("// Use one")]} }}
        int main() {{
          for (int a = 1; a <= 9; ++a) {{
            for (int b = 0; b <= 8; b += 2) try {{
              models::net::check_shapes({{{{{{a}}, {{}}}}, {{{{a + b}}, {{}}}}}});
              std::cout << "\\n";
            }} catch (const std::runtime_error& error) {{ std::cout << error.what() << "\\n"; }}
          }}
        }}""")
    subprocess.run([program("c++"), "-std=c++17", "-Wall", "-Wextra", "-Werror", "test.cpp"], cwd=project, check=True)
    said = subprocess.check_output(["./a.out"], cwd=project, text=True).splitlines()
    broken = [case.profile.broken_by({"a": a, "b": b}) for a, b in itertools.product(range(1, 10), range(0, 9, 2))]
    assert set(broken) == {None, *constraints}
    assert said == [f"the sizes of the inputs break the constraint {each}" if each else "" for each in broken]
    warnings = package(tmp_path, tmp_path / "triton", "triton").warnings
    assert "its clients must keep to 3 <= a + b <= 12" in warnings[-1].message
