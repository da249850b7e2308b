"""`fix.rules` that are plain functions of one gs.Graph."""

import textwrap

import numpy as np
import onnx
import pytest

from pth2trt.pipeline.config.fix_section import FixSettings
from pth2trt.pipeline.errors import ConversionError, InputError
from pth2trt.pipeline.graph import onnx_files
from pth2trt.pipeline.graph.provenance import all_nodes, source_of
from pth2trt.pipeline.graph.weights import WeightReader
from pth2trt.pipeline.surgery import fix_graph
from support.graphs import fixed, parse, profile_of, write_references

DIMS = {"n": (1, 2, 4)}
CHAIN = "g (float[n,40] x) => (float[n,40] y) { a = MatMul(x, w) b = Relu(a) c = MatMul(b, v) y = Tanh(c) }"
WEIGHTS = dict(zip("wv", np.random.default_rng(0).standard_normal((2, 40, 40), np.float32) / 6, strict=True))
PRELUDE = """import numpy as np, onnx, onnx_graphsurgeon as gs
def relu_by_abs(graph):
    for inner in (graph, *graph.subgraphs(recursive=True)):
        for node in [node for node in inner.nodes if node.op == "Relu"]:
            (x,), (y,) = node.inputs, node.outputs
            node.outputs.clear()
            size = inner.layer(op="Abs", inputs=[x], outputs=["size"])
            twice = inner.layer(op="Add", inputs=[x, *size], outputs=["twice"])
            inner.layer(op="Mul", inputs=[*twice, 0.5], outputs=[y])
def edit(graph):
    first, relu, second, last = graph.nodes[:4]
"""
FIRST_LINE = PRELUDE.count("\n") + 1


@pytest.fixture
def script(tmp_path):
    """Writes the body of `edit(graph)`, and gives the `rules` setting."""

    def write(body, name="edit", after=""):
        file = tmp_path / f"script_{tmp_path.name}.py"
        file.write_text(f"{PRELUDE}{textwrap.indent(body, '    ')}\n{after}")
        return [f"{file.as_posix()}:{name}"]

    return write


def lines_of(model):
    return [(node.op_type, source_of(node).line) for node in all_nodes(model.graph)]


def errors_of(folder, rules, text=CHAIN):
    model = parse(text, constants=WEIGHTS)
    profile, references = profile_of(model, DIMS), folder / "references.npz"
    write_references(references, model, profile)
    onnx.save(model, folder / "net.onnx", save_as_external_data=True)
    try:
        result = fix_graph(
            folder / "net.onnx", folder / "f.onnx", profile, FixSettings(rules=rules), references, folder
        )
    except ConversionError as error:
        return error.diagnostics
    return result.check.errors


@pytest.mark.parametrize(
    "body",
    [
        "relu_by_abs(graph)",
        "relu_by_abs(graph); return 1",
        "graph = graph.copy(); relu_by_abs(graph); return graph.cleanup().toposort()",
        "graph = graph.copy(); relu_by_abs(graph); return graph, 1",
        "graph = gs.import_onnx(onnx.shape_inference.infer_shapes(gs.export_onnx(graph)))\n"
        "relu_by_abs(graph); return gs.export_onnx(graph.cleanup().toposort())",
        "relu_by_abs(graph); graph.inputs[0].name = 'image'; graph.outputs = [gs.Variable('y')]",
    ],
)
def test_a_function_is_applied_and_the_lines_survive(script, body):
    result = fixed(CHAIN, DIMS, constants=WEIGHTS, rules=script(body))
    assert lines_of(result.model) == [("MatMul", 1), ("Abs", 2), ("Add", 2), ("Mul", 2), ("MatMul", 3), ("Tanh", 4)]
    assert result.fired == {"edit": 3}


def test_a_replacement_with_tensors_of_its_own_has_the_line_of_what_it_replaced(script):
    body = """second.inputs[0] = graph.layer(op="Max", inputs=[*relu.inputs, 0.0], outputs=["larger"])[0]
half = graph.layer(op="Sinh", inputs=last.inputs, outputs=["sinh"])
other = graph.layer(op="Cosh", inputs=last.inputs, outputs=["cosh"])
graph.outputs = graph.layer(op="Div", inputs=half + other, outputs=["ratio"])
graph.nodes.remove(relu)"""
    model = fixed(CHAIN, DIMS, constants=WEIGHTS, rules=script(body)).model
    assert lines_of(model) == [("MatMul", 1), ("Max", 2), ("MatMul", 3), ("Sinh", 4), ("Cosh", 4), ("Div", 4)]


def test_a_function_reaches_into_bodies_and_they_still_share_their_weights(script):
    text = """g (float[n,40] x, bool flag) => (float[n,40] y) { y = If(flag) <
        then_branch = one () => (float[n,40] p) { a = MatMul(x, w) p = Relu(a) },
        else_branch = other () => (float[n,40] q) { b = Neg(x) q = MatMul(b, w) }> }"""
    rules = script("", "relu_by_abs")
    model = fixed(text, DIMS, constants={"w": WEIGHTS["w"]}, rules=rules, target="tensorrt").model
    assert {op for op, line in lines_of(model) if line == 3} == {"Abs", "Add", "Mul"}
    assert [list(tensor.dims) for tensor in model.graph.initializer].count([40, 40]) == 1


def test_a_function_meets_the_file_as_it_is_with_its_opset_and_constant_nodes(script):
    text = """g (float[n] x) => (float[1,n] y)
        { c = Constant<value=float{2}>() a = Div(x, c) b = Unsqueeze<axes=[0]>(a) y = Neg(b) }"""
    body = """assert graph.opset == 11 and second.attrs["axes"] == [0]
relu.op, first.attrs["value"].values = "Mul", np.array(1 / first.attrs["value"].values)"""
    assert fixed(text, DIMS, opset=11, rules=script(body)).ops == {"Mul": 1, "Unsqueeze": 1, "Neg": 1}


def test_a_function_removes_an_unknown_operator_from_an_old_file_or_is_named_for_adding_one(script):
    text = "g (float[n] x) => (float[n] y) { a = Neg(x) b = Marker(a) c = Neg(b) y = Abs(c) }"
    body = """second.inputs = relu.inputs
if graph.inputs[0].shape == [7]:
    last.op = "AbsPlugin\""""
    settings = {"opset": 11, "rules": script(body), "expected": lambda feed: [abs(feed["x"])]}
    assert fixed(text, DIMS, **settings).ops == {"Neg": 2, "Abs": 1}
    with pytest.raises(ConversionError, match=r"(?s)net.py:4: .* no operator AbsPlugin.*the rule `edit`"):
        fixed(text.replace("[n]", "[7]"), **settings)


def test_attributes_of_an_older_opset_become_inputs(script):
    text = "g (float[n,3] x) => (float[n] y) { a = Neg(x) b = Relu(a) c = ReduceMax(b, one) y = Squeeze(c, one) }"
    body = """relu.op, relu.attrs = "Clip", {"min": 0.0}
second.inputs, second.attrs = second.inputs[:1], {"axes": [-1]}"""
    assert fixed(text, DIMS, constants={"one": [1]}, rules=script(body)).fired["edit"] == 2


def test_a_function_finds_types_and_shapes_that_the_file_lacks(script):
    body = """(hidden,) = relu.outputs
assert (hidden.dtype, hidden.shape) == (np.float32, ["n", 40])
second.inputs[0] = graph.layer(op="Reshape", inputs=[hidden, [-1, hidden.shape[1]]], outputs=["same"])[0]"""
    assert fixed(CHAIN, DIMS, constants=WEIGHTS, rules=script(body)).fired["edit"] == 2


def test_functions_and_rules_share_a_list_run_in_order_and_can_be_switched_off(script):
    after = """from pth2trt import rule
def abs_by_max(graph):
    for node in [node for node in graph.nodes if node.op == "Abs"]:
        node.op = "Max"
        node.inputs += graph.layer(op="Neg", inputs=node.inputs, outputs=["negated"])
negation = rule("Neg", name="negation")(lambda node, op: op.Mul(node.inputs[0], -1))
ALL = [negation, relu_by_abs, abs_by_max, lambda graph: graph.cleanup()]"""
    rules = script("", "ALL", after)
    assert fixed(CHAIN, DIMS, constants=WEIGHTS, rules=rules).fired == {
        "relu-by-abs": 3,
        "abs-by-max": 2,
        "negation": 1,
    }
    assert not fixed(CHAIN, DIMS, constants=WEIGHTS, rules=rules, disable=["relu-by-abs"]).fired


def test_external_weights_are_read_only_to_be_edited_or_written(script, tmp_path, monkeypatch):
    read = []
    original = WeightReader._bytes
    monkeypatch.setattr(WeightReader, "_bytes", lambda self, tensor: read.append(tensor.name) or original(self, tensor))
    monkeypatch.setattr(onnx_files, "EXTERNAL_DATA_ABOVE", 0)
    body = """first.inputs[1].values *= 2
relu.inputs = graph.layer(op="Mul", inputs=[*first.outputs, 0.5], outputs=["halved"])"""
    assert not errors_of(tmp_path, script(body))
    assert read.count("v") == 1


@pytest.mark.parametrize(
    ("body", "problem", "line"),
    [
        ("relu.op = 'Abs'", "changes the result", 2),
        ("second.inputs[1].values[0, 0] += 1", "changes the result", 3),
        ("graph.outputs = second.outputs", "changes the result", 3),
        ("graph.nodes.remove(relu)", "reads 'b', which none of `graph.nodes` makes", 3),
        ("gs.Node('Abs', inputs=relu.inputs, outputs=[relu.outputs.pop()])", "none of `graph.nodes` makes", 3),
        ("graph.layer(op='Abs', inputs=relu.inputs, outputs=relu.outputs)", "makes 'b' a second time", 2),
        ("relu.inputs = second.outputs", "depends on that node's own result", 3),
        ("relu.attrs['alpha'] = 0.1", "Unrecognized attribute: alpha", 2),
        ("relu.inputs.clear()", "input size 0", 2),
        ("second.inputs[1].values = np.zeros((40, 40))", "inconsistent type", 3),
        ("second.inputs[1].values = np.zeros((7, 40), np.float32)", "Incompatible dimensions", 3),
        ("relu.op = 'ReluPlugin'", "has no operator ReluPlugin", 2),
        ("graph.outputs += relu.outputs", "outputs must stay the model's (y), and are now: y, b", None),
        ("graph.inputs[0].dtype = np.uint8", "'x' must keep its type", None),
        ("relu.op = 'LeakyRelu'; relu.attrs['alpha'] = None", "cannot be written as ONNX", None),
    ],
)
def test_a_faulty_function_is_named_at_the_models_line(script, tmp_path, body, problem, line):
    after = "def harmless(graph): graph.nodes[0].outputs[0].name = 'a2'\n"
    (error,) = errors_of(tmp_path, script(body, "ALL", after + "ALL = [harmless, edit, lambda graph: None]"))
    assert problem in error.message and "the rule `edit`" in str(error)
    assert (error.where and error.where.line) == line


@pytest.mark.parametrize(("body", "problem"), [("last.o()", "IndexError"), ("raise SystemExit(1)", "sys.exit(1)")])
def test_a_function_that_raises_is_named_at_its_own_line(script, tmp_path, body, problem):
    (error,) = errors_of(tmp_path, script(body))
    assert error.message.startswith("the rule `edit` failed") and problem in error.message
    assert (error.where.line, error.where.text) == (FIRST_LINE, body)


@pytest.mark.parametrize("definition", ["def other(node, op): pass", "def other(): pass", "class other: pass"])
def test_what_cannot_take_one_graph_is_refused(script, tmp_path, definition):
    with pytest.raises(InputError, match="is not a rule, a function of the graph"):
        errors_of(tmp_path, script("", "other", definition))
