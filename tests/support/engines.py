"""Small graphs, written as ONNX text, with all that the build stage needs beside them."""

from dataclasses import dataclass
from pathlib import Path

import onnx

from pth2trt.pipeline.build import build_engine
from pth2trt.pipeline.config.build_section import BuildSettings
from pth2trt.pipeline.errors import SourceLine
from pth2trt.pipeline.graph_runner import GraphRunner
from pth2trt.pipeline.probes import probe_sizes, random_feed
from pth2trt.pipeline.profile import Dim, Profile, TensorSpec
from pth2trt.pipeline.provenance import set_source
from pth2trt.pipeline.references import ReferenceWriter


@dataclass
class Case:
    graph: Path
    engine: Path
    references: Path
    profile: Profile

    def build(self, precision="fp32", **settings):
        settings = BuildSettings(**settings)
        folder = self.graph.parent
        return build_engine(self.graph, self.engine, precision, self.profile, settings, self.references, folder)


def parse_graph(text):
    """Node number N (from 1) is called `node_N`, and comes from line N of net.py."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20, "custom": 1]> {text}')
    for number, node in enumerate(model.graph.node, 1):
        node.name = f"node_{number}"
        set_source(node, SourceLine("net.py", number))
    return model


def make_case(folder, text, model=None, ranges=None, probes=4, **dims):
    """`model` stands for PyTorch: a function from the inputs to a dict of outputs. By default the graph does."""
    graph = parse_graph(text)
    specs = tuple(_spec(value, (ranges or {}).get(value.name)) for value in graph.graph.input)
    profile = Profile(specs, {name: Dim(*bounds) for name, bounds in dims.items()})
    case = Case(folder / "net.onnx", folder / "net.engine", folder / "net.references.npz", profile)
    onnx.save(graph, case.graph)
    run = (lambda feed: model(*feed.values())) if model else GraphRunner(case.graph).run
    with ReferenceWriter(case.references) as writer:
        for seed, sizes in enumerate(probe_sizes(profile, probes)):
            feed = random_feed(profile, sizes, seed)
            writer.add(sizes, "random", feed, run(feed))
    return case


def _spec(value, bounds):
    tensor = value.type.tensor_type
    shape = tuple(dim.dim_param or dim.dim_value for dim in tensor.shape.dim)
    return TensorSpec(value.name, shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name, bounds)
