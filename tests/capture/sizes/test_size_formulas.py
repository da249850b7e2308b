import math
import random

import numpy as np
import onnx_ir as ir
import pytest

from pth2trt.pipeline.capture.sizes.advice import narrower_dims
from pth2trt.pipeline.capture.sizes.emit import FormulaWriter
from pth2trt.pipeline.capture.sizes.formula import all_of, apply, negation, size
from pth2trt.pipeline.capture.sizes.integer_form import integer_form, is_integer_form
from pth2trt.pipeline.capture.sizes.space import SizeSpace
from pth2trt.pipeline.config.profile import Dim, Profile, TensorSpec
from pth2trt.pipeline.graph.cpu_runner import GraphRunner
from pth2trt.pipeline.graph.spatial.emitter import Emitter

H, W = size("h"), size("w")


def space_of(**dims):
    return SizeSpace(Profile((TensorSpec("x", tuple(dims)),), {name: Dim(*dim) for name, dim in dims.items()}))


def test_one_size_in_millions_is_found():
    space = space_of(h=(1, 8, 3000), w=(1, 8, 3000))
    found = space.solve(all_of([apply("==", apply("*", H, W), 2999 * 2903), apply(">", H, W)]))
    assert (found.count, found.examples, space.exhaustive) == (1, ({"h": 2999, "w": 2903},), True)


def test_sizes_between_steps_do_not_count():
    assert space_of(h=(32, 64, 256, 32)).always(apply("==", apply("%", H, 32), 0))
    assert not space_of(h=(32, 64, 256, 16)).always(apply("==", apply("%", H, 32), 0))


def test_combinations_of_values_are_counted_where_a_condition_holds():
    space = space_of(h=(1, 8, 3000), w=(1, 8, 3000))
    corners = all_of([apply("==", apply("%", H, 1009), 1), apply("<", W, 3)])
    assert space.has_more_values([H, W], corners, 5)
    assert not space.has_more_values([H, W], corners, 6)
    assert not space.has_more_values([apply("%", H, 2), apply("%", W, 2)], apply(">", H, 0), 4)


def test_a_space_too_large_to_enumerate_is_searched_along_lines_and_says_so():
    space = space_of(h=(1, 8, 5000), w=(1, 8, 5000), d=(1, 8, 5000))
    found = space.solve(all_of([apply("==", H, 4321), apply(">", apply("+", W, size("d")), 3)]))
    assert found.examples[0]["h"] == 4321
    assert not space.exhaustive


FLOAT_SIZES = [
    (apply("int", apply("*", H, 0.7)), lambda h, w: int(h * 0.7)),
    (apply("floor", apply("*", H, apply("/", 800, H))), lambda h, w: math.floor(h * (800 / h))),
    (apply("round", apply("/", H, 4)), lambda h, w: round(h / 4)),
    (apply("ceil", apply("*", apply("/", H, 10), 1.1)), lambda h, w: math.ceil(h / 10 * 1.1)),
    (apply("int", apply("sqrt", apply("*", H, W))), lambda h, w: int(math.sqrt(h * w))),
    (apply("int", apply("*", W, apply("/", 64, apply("min", H, W)))), lambda h, w: int(w * (64 / min(h, w)))),
    (apply("int", apply("-", 3.5, apply("/", H, 9))), lambda h, w: int(3.5 - h / 9)),
    (apply(">", apply("/", H, W), 1.1), lambda h, w: h / w > 1.1),
]


@pytest.mark.parametrize(("formula", "python"), FLOAT_SIZES, ids=[str(formula) for formula, _ in FLOAT_SIZES])
def test_the_integer_form_gives_pythons_integers_in_onnx(formula, python):
    space = space_of(h=(3, 8, 400), w=(10, 10, 70, 3))
    exact = integer_form(formula, space)
    assert is_integer_form(exact)
    wanted = np.array([[python(h, w) for w in range(10, 71, 3)] for h in range(3, 401)])
    assert (np.broadcast_to(exact.at(space.mesh("hw")), wanted.shape) == wanted).all()

    tape, x = ir.tape.Tape(), ir.val("x", ir.DataType.FLOAT, ["h", "w"])

    def emit(operator, inputs, attributes):
        values = [emit("Constant", [], {"value": ir.tensor(a)}) if isinstance(a, np.ndarray) else a for a in inputs]
        return tape.op(operator, values, attributes)

    result = FormulaWriter(Emitter(emit), space, [x])(exact).value
    graph = ir.Graph([x], [result], nodes=tape.nodes, opset_imports={"": 20}, name="size")
    runner, generator = GraphRunner(ir.to_proto(ir.Model(graph, ir_version=10)).SerializeToString()), random.Random(0)
    for h, w in [(generator.randrange(3, 401), generator.randrange(10, 71, 3)) for _ in range(200)]:
        (got,) = runner.run({"x": np.empty((h, w), np.float32)}).values()
        assert got == python(h, w), (h, w)


def test_advice_names_the_step_or_the_range_that_keeps_a_condition():
    space = space_of(h=(12, 16, 70))
    assert (
        narrower_dims(apply("==", apply("%", H, 8), 0), space, {"h": 16}) == "`h: {min: 16, opt: 16, max: 64, step: 8}`"
    )
    assert narrower_dims(negation(apply(">", H, 40)), space, {"h": 16}) == "`h: {min: 12, opt: 16, max: 40}`"
