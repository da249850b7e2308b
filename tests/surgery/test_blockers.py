import onnx

from pth2trt.pipeline.config.fix_section import FixSettings
from pth2trt.pipeline.graph.builder import Context
from pth2trt.pipeline.graph.files import read_graph
from pth2trt.pipeline.graph.shapes import declare_inputs
from pth2trt.pipeline.surgery import mend_rejected
from support.graphs import parse, profile_of


def test_a_typed_graph_has_its_rejected_nodes_mended_or_named_and_keeps_its_casts(tmp_path):
    model = parse("""g (float[4] x) => (float[4] y)
        { h = Cast<to=10>(x) f = Cast<to=1>(h) s = Softmax(f) y = acme.Mystery(s) }""")
    onnx.save(model, tmp_path / "net.onnx")
    graph = read_graph(tmp_path / "net.onnx").graph
    declare_inputs(graph, profile_of(model))
    (blocker,) = mend_rejected(Context(graph, profile_of(model), FixSettings()))
    assert (blocker.message, blocker.where.line) == ("TensorRT has no operator acme::Mystery", 4)
    assert [node.op for node in graph.nodes].count("Cast") == 2
    assert next(node for node in graph.nodes if node.op == "Softmax").inputs[0].rank == 2
