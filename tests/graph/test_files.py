import ml_dtypes
import numpy as np
import onnx
import pytest

from pth2trt.pipeline.config.fix_section import FixSettings
from pth2trt.pipeline.errors import InputError
from pth2trt.pipeline.graph import onnx_files
from pth2trt.pipeline.graph.cpu_runner import GraphRunner
from pth2trt.pipeline.graph.files import read_graph, without_weights
from pth2trt.pipeline.graph.provenance import all_nodes, source_of
from pth2trt.pipeline.surgery import check_fix, fix_graph
from support.graphs import fixed, parse, profile_of, write_references

DIMS = {"n": (1, 2, 4)}
LINEAR = "g (float[n,200] x) => (float[n,200] y) { t = Transpose(w) a = MatMul(x, t) y = MatMul(a, v) }"
WEIGHTS = dict(zip("wv", np.random.default_rng(0).standard_normal((2, 200, 200), np.float32), strict=True))


@pytest.fixture
def external(tmp_path):
    """Fixes a graph whose weights lie in a file beside it, into another folder."""
    model = parse(LINEAR, constants=WEIGHTS)
    profile, references = profile_of(model, DIMS), tmp_path / "references.npz"
    write_references(references, model, profile)
    onnx.save(model, tmp_path / "net.onnx", save_as_external_data=True, location="net.onnx.data")
    (tmp_path / "out").mkdir()
    return lambda: fix_graph(
        tmp_path / "net.onnx", tmp_path / "out/net.onnx", profile, FixSettings(), references, tmp_path
    )


@pytest.mark.parametrize("large", [False, True])
def test_the_fixed_graph_needs_no_file_but_its_own(external, tmp_path, monkeypatch, large):
    if large:
        monkeypatch.setattr(onnx_files, "EXTERNAL_DATA_ABOVE", 1000)
    external()
    (tmp_path / "net.onnx.data").unlink()
    assert (tmp_path / "out/net.onnx.data").exists() == large
    assert check_fix(tmp_path / "out/net.onnx", tmp_path / "references.npz").status == "passed"


def test_the_check_fails_on_a_graph_that_was_changed(external, tmp_path):
    external()
    onnx.save(parse(LINEAR.replace("Transpose", "Identity"), constants=WEIGHTS), tmp_path / "out/net.onnx")
    assert check_fix(tmp_path / "out/net.onnx", tmp_path / "references.npz").status == "failed"


def test_weights_that_are_cut_short_or_missing_are_named(external, tmp_path):
    data = tmp_path / "net.onnx.data"
    data.write_bytes(data.read_bytes()[:1000])
    with pytest.raises(InputError, match=r"net\.onnx\.data is cut short"):
        external()
    data.unlink()
    with pytest.raises(InputError, match=r"cannot read net\.onnx\.data"):
        external()


def test_the_same_graph_gives_the_same_bytes(external, tmp_path):
    files = []
    for _ in range(2):
        external()
        files.append((tmp_path / "out/net.onnx").read_bytes())
    assert files[0] == files[1]


def test_outputs_keep_their_names_when_they_are_inputs_constants_or_each_other():
    text = """g (float[n] x, float[2] unused) => (float[n] a, float[n] b, float[n] c, float[1] d)
        { a = Identity(x) b = Neg(x) c = Neg(x) d = Constant<value_floats=[2.0]>() }"""
    graph = fixed(text, DIMS, build=True).model.graph
    assert [value.name for value in (*graph.input, *graph.output)] == ["x", "unused", "a", "b", "c", "d"]


def test_new_nodes_have_unique_names_and_the_line_of_what_they_replace():
    text = "g (float[n,5] x) => (float[5,n] y) { a = Transpose(x) b = Slice(a, zero, one) y = ScatterND(a, at, b) }"
    model = fixed(text, DIMS, constants={"zero": [0], "one": [1], "at": [[2]]}).model
    nodes = list(all_nodes(model.graph))
    assert len({node.name for node in nodes}) == len(nodes)
    assert {source_of(node).line for node in nodes if node.op_type == "Concat"} == {3}
    onnx.checker.check_model(model, full_check=True)


def test_functions_are_inlined():
    text = """g (float[n] x) => (float[n] y) { a = custom.Twice(x) y = custom.Twice(a) }
        <domain: "custom", opset_import: ["": 20]> Twice (v) => (w) { w = Add(v, v) }"""
    assert fixed(text, DIMS).ops == {"Add": 2}


def test_an_old_opset_is_upgraded():
    text = "g (float[n,3] x) => (float[n,1] y) { a = ReduceMean<axes=[1], keepdims=0>(x) y = Unsqueeze<axes=[1]>(a) }"
    assert fixed(text, DIMS, opset=11, build=True).model.opset_import[0].version == 18


def test_a_long_chain_in_reverse_order_is_sorted():
    model = parse(f"g (float[n] x0) => (float[n] x1500) {{ {' '.join(f'x{i + 1} = Neg(x{i})' for i in range(1500))} }}")
    model.graph.node.reverse()
    result = fixed(model, DIMS, expected=lambda feed: [feed["x0"]], probes=0)
    assert result.model.graph.node[0].input == ["x0"]


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_a_graph_in_memory_runs_with_its_weights_as_inputs(tmp_path, dtype):
    weight = WEIGHTS["w"].astype(dtype)
    text = "g (float[200,200] x) => (float[200,200] y) { wide = Cast<to=1>(w) y = Add(x, wide) }"
    onnx.save(parse(text, constants={"w": weight}), tmp_path / "net.onnx")
    model, weights = without_weights(read_graph(tmp_path / "net.onnx"))
    assert list(weights) == ["w"] and not model.graph.initializer
    result = GraphRunner(model.SerializeToString(), weights).run({"x": WEIGHTS["v"]})
    np.testing.assert_array_equal(result["y"], WEIGHTS["v"] + weight.astype(np.float32))


def test_packed_weights_pass_through_an_external_file(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_files, "EXTERNAL_DATA_ABOVE", 0)
    weight = np.random.default_rng(0).integers(-8, 8, (301, 301)).astype(ml_dtypes.int4)
    model = parse("g (float s) => (float[301,301] y) { y = DequantizeLinear(w, s) }", opset=21)
    onnx_files.save_model(model, tmp_path / "net.onnx", [("w", weight)], weight.nbytes)
    assert (tmp_path / "net.onnx.data").stat().st_size == (weight.size + 1) // 2
    np.testing.assert_array_equal(read_graph(tmp_path / "net.onnx").graph.nodes[0].inputs[0].const, weight)


@pytest.mark.parametrize("count", [0, 1, 5000, 1_000_000])
def test_a_model_saved_piece_by_piece_reads_as_one_saved_whole(tmp_path, count):
    text, weight = "g (float[1] x) => (float[n] y) { t = Add(x, b) y = Add(t, w) }", np.arange(count, dtype=np.float32)
    whole = parse(text, constants={"b": np.float32(1), "w": weight})
    onnx_files.save_model(parse(text, constants={"b": np.float32(1)}), tmp_path / "net.onnx", [("w", weight)], 0)
    assert onnx.load(tmp_path / "net.onnx") == whole and (tmp_path / "net.onnx").stat().st_size == whole.ByteSize()
