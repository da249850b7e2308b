"""The graph that rules see, through graph-surgeon's own API."""

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest

from pth2trt import rule
from pth2trt.pipeline.checks.probes import random_feed
from pth2trt.pipeline.config.fix_section import FixSettings
from pth2trt.pipeline.graph.builder import Context
from pth2trt.pipeline.graph.cpu_runner import GraphRunner
from pth2trt.pipeline.graph.files import read_graph, without_weights
from pth2trt.pipeline.graph.shapes import declare_inputs
from pth2trt.pipeline.graph.weights import WeightReader
from pth2trt.pipeline.surgery.driver import Driver
from pth2trt.pipeline.surgery.rules import RULES
from support.graphs import parse, profile_of

CONTROL_FLOW = """g (float[n,40] x, bool flag) => (float[n,40] y, float[n,40] z) {
    t = Transpose(w) a = MatMul(x, t) s = Shape(a) ones = ConstantOfShape<value=float[1]{1.5}>(s) b = Add(a, ones)
    only_returned = Tanh(b)
    c = If(flag) <then_branch = one () => (float[n,40] p) { p = Identity(only_returned) },
                  else_branch = other () => (float[n,40] q) { m = MatMul(b, w) q = Neg(m) }>
    d = Loop(three, "", c) <body = step (int64 i, bool on, float[n,40] v) => (bool still, float[n,40] next) {
        still = Identity(on) e = Sigmoid(v) next = Add(e, a) }>
    y = Identity(d) z = Identity(d) }"""
WEIGHT = np.random.default_rng(0).standard_normal((40, 40), np.float32)
MODEL = parse(CONTROL_FLOW, constants={"w": WEIGHT, "three": 3})
PROFILE = profile_of(MODEL, {"n": (1, 2, 5)})


@gs.Graph.register()
def logistic_by_tanh(self, x):
    half = np.array(0.5, np.float32)
    (scaled,) = self.layer(op="Mul", inputs=[x, half], outputs=["scaled"])
    (squashed,) = self.layer(op="Tanh", inputs=[scaled], outputs=["squashed"])
    (halved,) = self.layer(op="Mul", inputs=[squashed, half], outputs=["scaled"])
    return self.layer(op="Add", inputs=[halved, half], outputs=["logistic"])[0]


@pytest.fixture
def document(tmp_path):
    onnx.save(onnx.ModelProto.FromString(MODEL.SerializeToString()), tmp_path / "g.onnx", save_as_external_data=True)
    document = read_graph(tmp_path / "g.onnx")
    declare_inputs(document.graph, PROFILE)
    return document


def apply(document, *rules):
    driver = Driver(Context(document.graph, PROFILE, FixSettings(target="tensorrt")), rules)
    driver.run()
    return driver.steps


def assert_same_results(model, weights=None):
    runners = GraphRunner(model.SerializeToString(), weights), GraphRunner(MODEL.SerializeToString())
    for flag in (True, False):
        feed = random_feed(PROFILE, {"n": 3}, 0) | {"flag": np.array(flag)}
        ours, original = (runner.run(feed) for runner in runners)
        assert list(ours) == list(original)
        for name in original:
            np.testing.assert_allclose(ours[name], original[name], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("phase", ["simplify", "finish"])
@pytest.mark.parametrize("method", [None, "copy", "cleanup", "toposort"])
def test_the_graph_exports_at_every_node_of_a_sweep(document, phase, method):
    exported = []

    @rule("*", phase=phase)
    def look(node, op):
        graph = op.context.graph
        exported.append(gs.export_onnx(getattr(graph, method)() if method else graph))

    apply(document, look, *RULES)
    assert len(exported) > 10
    for model in {model.SerializeToString(): model for model in exported}.values():
        assert_same_results(model)


def test_weights_are_constants_that_stay_on_disk_until_they_are_read(document, monkeypatch):
    read = []
    original = WeightReader._bytes
    monkeypatch.setattr(WeightReader, "_bytes", lambda self, tensor: read.append(tensor.name) or original(self, tensor))
    weight, copied = document.graph.tensors()["w"], document.graph.copy().tensors()["w"]
    assert isinstance(weight, gs.Constant) and not isinstance(weight, gs.Variable)
    assert isinstance(document.graph.inputs[0], gs.Variable) and not isinstance(document.graph.inputs[0], gs.Constant)
    assert (weight.shape, copied.shape, copied.dtype, read) == ((40, 40), (40, 40), np.float32, [])
    assert not weight.values.flags.owndata
    copied.values[...] = 0
    np.testing.assert_array_equal(weight.values, WEIGHT)


def test_neighbours_are_nodes_of_the_graph(document):
    tensors = document.graph.tensors()
    product = tensors["a"].inputs[0]
    assert (product.i(1).op, product.o().op, tensors["b"].i().name) == ("Transpose", "Shape", "a")
    assert tensors["y"].outputs == [] and tensors["y"].is_output
    pattern = gs.GraphPattern()
    pattern.set_output_tensors([pattern.add("tanh", "Tanh", inputs=[pattern.variable()])])
    assert [match["tanh"].onnx_node for match in pattern.match_all(document.graph)] == tensors["only_returned"].inputs


def test_tensors_have_unique_names_after_rules_have_built_some(document):
    apply(
        document, rule("Tanh", name="twice")(lambda node, op: op.Sub(op.Mul(op.Sigmoid(op.Mul(*node.inputs, 2)), 2), 1))
    )
    tensors = document.graph.tensors(check_duplicates=True)
    assert all(tensors[value.name] is value for node in document.graph.nodes for value in node.inputs if value.name)
    assert document.graph.copy().tensors().keys() == tensors.keys()


def by_layers(node, op):
    result = op.graph.logistic_by_tanh(node.inputs[0])
    assert op.same_shape(result.shape, node.inputs[0].shape)
    return result


def by_hand(node, op):
    (x,) = node.inputs
    negated, power, total, result = (gs.Variable("t", x.dtype, x.shape) for _ in range(4))
    op.graph.nodes += [
        gs.Node("Neg", inputs=[x], outputs=[negated]),
        gs.Node("Exp", inputs=[negated], outputs=[power]),
        gs.Node("Add", inputs=[power, gs.Constant("one", np.ones(1, np.float32))], outputs=[total]),
        gs.Node("Reciprocal", inputs=[total], outputs=[result]),
    ]
    return result


@pytest.mark.parametrize("rewrite", [by_layers, by_hand])
def test_a_rule_builds_with_graph_surgeon_inside_a_loop(document, rewrite):
    (line,) = (node.source for node in document.graph.walk() if node.op == "Sigmoid")
    assert len(apply(document, rule("Sigmoid")(rewrite))) == 1
    assert [node.source for node in document.graph.walk()].count(line) == 4
    assert_same_results(*without_weights(document))


def test_layers_that_a_rule_does_not_return_are_taken_back(document):
    before = list(document.graph.walk())
    apply(document, rule("Sigmoid", "Tanh", name="idle")(lambda node, op: by_layers(node, op) and None))
    assert list(document.graph.walk()) == before


def test_edits_keep_the_links_and_the_order(document):
    graph = document.graph
    tanh = graph.tensors()["only_returned"].inputs[0]
    (negated,) = graph.layer(op="Neg", inputs=tanh.inputs, outputs=["negated"])
    (squashed,) = graph.layer(op="Tanh", inputs=[negated], outputs=["squashed"])
    outputs, tanh.outputs = list(tanh.outputs), []
    graph.nodes.append(gs.Node("Neg", inputs=[squashed], outputs=outputs))
    graph.cleanup().toposort().fold_constants().cleanup()
    assert tanh not in graph.nodes and isinstance(graph.tensors()["t"], gs.Constant)
    assert_same_results(*without_weights(document))
    assert_same_results(gs.export_onnx(graph))
