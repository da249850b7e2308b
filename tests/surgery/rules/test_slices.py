"""Assignments to slices, in the spellings of both exporters, against NumPy."""

import random

import numpy as np
import pytest

from pth2trt.pipeline.surgery.rules.slices import shifted_products
from support.assignments import Program
from support.graphs import fixed

SPELLINGS = ("dynamo", "torchscript")
ALL = slice(None)


def random_index(generator, least):
    if generator.random() < 0.25:
        return generator.randrange(-least, least)
    bound = lambda: generator.choice([None, generator.randint(-9, 9)])  # noqa: E731
    return slice(bound(), bound(), generator.choice([1, 1, 1, 2, 3])) if generator.random() < 0.7 else ALL


def check(program, **options):
    result = fixed(program.model(), program.dims, expected=program.expected, **options)
    assert not [operator for operator in result.ops if operator.startswith("Scatter")]
    return result


def random_program(seed, spelling):
    generator = random.Random(seed)
    shape = generator.sample(["n", "w", 5, 4, 1], generator.randint(1, 4))
    dims = {name: sizes for name, sizes in {"n": (1, 2, 4), "w": (3, 8, 13)}.items() if name in shape}
    program = Program(shape, dims, spelling, fill=generator.choice([None, 0.0, 2.5]))
    for _ in range(generator.randint(1, 5)):
        index = tuple(random_index(generator, dims[size][0] if size in dims else size) for size in shape)
        program.assign(index, add=generator.random() < 0.3)
    return program


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("seed", range(20))
def test_random_assignments_leave_no_scatter(seed, spelling):
    check(random_program(seed, spelling), probes=8, build=seed < 3)


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("width", [(16, 24, 40), (3, 6, 20), (5, 5, 5)])
def test_a_loop_of_shifted_products_is_computed_once_even_where_shifts_pass_the_width(spelling, width):
    result = check(Program.cost_volume(9, width, spelling), build=True, probes=10)
    assert result.ops["ReduceMean"] == 1
    assert result.kernels <= 3


def test_shifts_are_grouped_or_left_apart_to_stay_within_memory(monkeypatch):
    program = Program.cost_volume(12, (16, 24, 40), "dynamo")
    one_shift = 2 * 4 * 3 * 40 * 4
    for shifts, reductions in ((4, 3), (2, 12)):
        monkeypatch.setattr(shifted_products, "MEMORY_BUDGET", shifts * one_shift)
        assert check(program).ops["ReduceMean"] == reductions


def shifted_loop(body, shifts=range(4)):
    """Pads and stacks `body`, which makes `c` of the slices `a` and `b`."""
    nodes, constants = [], {"last": [3], "end": [99], "zero": [0], "one": [1], "two": [2], "groups": [0, 2, 2, 3, -1]}
    for d in shifts:
        constants |= {f"d{d}": [d], f"e{d}": [-d or 99], f"pads{d}": [0, 0, 0, d, 0, 0, 0, 0]}
        own = body(d) if callable(body) else body
        step = f"a# = Slice(x, d#, end, last) b# = Slice(z, zero, e#, last) {own} p# = Pad(c#, pads#)"
        nodes.append(f"{step} u# = Unsqueeze(p#, two)".replace("#", str(d)))
    stack = ", ".join(f"u{d}" for d in shifts)
    text = f"g (float[n,4,3,w] x, float[n,4,3,w] z) => (float[] y) {{ {' '.join(nodes)} y = Concat<axis=2>({stack}) }}"
    return fixed(text, {"n": (1, 2, 2), "w": (9, 12, 30)}, constants=constants)


@pytest.mark.parametrize(
    "body",
    [
        "s# = Sub(a#, b#) c# = Abs(s#)",
        "m# = Mul(a#, b#) g# = Reshape(m#, groups) c# = ReduceSum<keepdims=0>(g#, two)",
        "m# = Mul(a#, b#) c# = Concat<axis=1>(m#, a#, b#)",
    ],
)
def test_other_loop_bodies_are_batched_too(body):
    assert shifted_loop(body, shifts=(0, 1, 3, 6)).ops["Gather"] == 1


@pytest.mark.parametrize(
    "body",
    [
        "m# = Mul(a#, b#) c# = Softmax<axis=3>(m#)",
        "m# = ReduceMax(a#, last) c# = Mul(m#, b#)",
        lambda d: "c# = Mul(a#, b#)" if d % 2 else "c# = Add(a#, b#)",
    ],
)
def test_bodies_that_look_along_the_shifted_axis_or_differ_are_not(body):
    assert "batch-shifted-slices" not in shifted_loop(body).fired


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "min", "max"])
@pytest.mark.parametrize("indices", [[[1], [2], [3]], [[4], [2], [0]], [[-3], [-2], [-1]]])
def test_constant_indices_in_steps_are_a_slice(indices, reduction):
    text = f'g (float[5,n] x, float[3,n] v) => (float[5,n] y) {{ y = ScatterND<reduction="{reduction}">(x, at, v) }}'
    assert fixed(text, {"n": (1, 2, 5)}, constants={"at": indices}).fired["scatter-to-slices"] == 1


@pytest.mark.parametrize("indices", [[[0, 0], [1, 1], [2, 2]], [[0, 0], [0, 1], [0, 3]], [[0, -1], [0, 0], [0, 1]]])
def test_a_diagonal_uneven_steps_or_a_wrap_round_stay_a_scatter(indices):
    text = "g (float[4,4] x, float[3] v) => (float[4,4] y) { y = ScatterND(x, at, v) }"
    assert fixed(text, constants={"at": indices}).ops["ScatterND"] == 1


def test_an_index_from_the_data_stays_a_scatter():
    text = "g (float[4,4] x, int64[1,1] at, float[1,4] v) => (float[4,4] y) { y = ScatterND(x, at, v) }"
    assert fixed(text, ranges={"at": (-4, 3)}).ops["ScatterND"] == 1


@pytest.mark.parametrize("dtype", [np.int64, np.bool_, np.float16])
def test_other_types_are_assigned_too(dtype):
    program = Program(["n", 6], {"n": (1, 2, 4)}, "dynamo", fill=1, dtype=dtype)
    program.assign((ALL, slice(1, None, 2)))
    check(program, build=True)
