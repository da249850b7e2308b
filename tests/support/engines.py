"""Small graphs, written as ONNX text, with all that the build stage needs beside them."""

from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from pth2trt.pipeline.build import build_engine
from pth2trt.pipeline.checks.probes import probe_sizes, random_feed
from pth2trt.pipeline.checks.references import ReferenceWriter
from pth2trt.pipeline.config import Config
from pth2trt.pipeline.config.build_section import BuildSettings
from pth2trt.pipeline.config.profile import Dim, Profile, TensorSpec
from pth2trt.pipeline.errors import SourceLine
from pth2trt.pipeline.graph.cpu_runner import GraphRunner
from pth2trt.pipeline.runner.outcome import plain
from pth2trt.pipeline.store.digests import file_digest
from pth2trt.pipeline.store.manifest import Artifact, Key, Manifest, Record
from pth2trt.pipeline.verify import check_engine
from support.source_lines import set_source

RELU = "g (float[n,4] x) => (float[n,4] y) { y = Relu(x) }"
PRODUCTS = (
    """g (float[n,64] x, float[64,64] w) => (float[n,64] y) { a = MatMul(x, w) b = Softmax(a) y = MatMul(b, w) }"""
)
PAIR = """g (float[n,3,h,8] left, float[n,3,h,8] right) => (float[n,3,h,8] difference, int64[n,h,8] channel) {
    difference = Sub(left, right)
    channel = ArgMax<axis=1, keepdims=0>(difference)
}"""
PAIR_DIMS = {"n": (1, 2, 4), "h": (4, 8, 16, 4)}
POSITIVES = """g (float[1,n] x) => (float[1,m] y)
    <int64[1] zero = {0}, int64[1] one = {1}, int64 axis = {1}, float nought = {0}> {
    positive = Greater(x, nought)
    ones = Cast<to=7>(positive)
    running = CumSum(ones, axis)
    total = ReduceMax<keepdims=0>(running, one)
    y = Slice(x, zero, total, one)
}"""
"""As many values as are positive: an output whose size depends on the data."""
FIRST_FEW = "g (float[n] x, int64[1] k) => (float[m] y) <int64[1] zero = {0}> { y = Slice(x, zero, k, zero) }"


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

    def check_engine(self, result, graph=None, precision="fp32", **settings):
        config = self.config(**settings)
        return check_engine(self.engine, graph or self.graph, precision, self.references, result.runtime, config)

    def config(self, **build):
        config = Config.from_dict({"inputs": {"x": [1]}, "build": build}, self.graph.parent)
        return replace(config, profile=self.profile)

    def output_folder(self, structure=None, name="net", **settings):
        """Build, and write the manifest that `pth2trt run` would."""
        folder, outputs = self.graph.parent, [_spec(value, None) for value in onnx.load(self.graph).graph.output]
        manifest = Manifest(name, self.profile.inputs, self.profile.dims, {"build": settings})
        manifest = replace(manifest, constraints=self.profile.constraints)
        details = plain(self.build(**settings))
        self.engine = self.engine.rename(folder / manifest.file_of("build", "fp32"))
        self.graph = self.graph.rename(folder / manifest.file_of("precision", "fp32"))
        self.references = self.references.rename(folder / manifest.references_file)
        exported = {"outputs": plain(outputs), "structure": structure or {"tensor": outputs[0].name}}
        built = {self.engine.name: Artifact(file_digest(self.engine), self.engine.stat().st_size)}
        manifest = manifest.with_stage("export", Record(Key({}, {}, {}), {}, {}, (), exported, ()))
        manifest = manifest.with_stage("build.fp32", Record(Key({}, {}, {}), {}, built, (), details, ()))
        (folder / manifest.file).write_text(manifest.text())
        return folder


def parse_graph(text):
    """Node number N (from 1) is called `node_N`, and comes from line N of net.py."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20, "custom": 1]> {text}')
    for number, node in enumerate(model.graph.node, 1):
        node.name = f"node_{number}"
        set_source(node, SourceLine("net.py", number))
    return model


def make_case(folder, text, model=None, ranges=None, probes=4, constraints=(), **dims):
    """`model` stands for PyTorch: a function from the inputs to a dict of outputs. By default the graph does."""
    graph = parse_graph(text)
    specs = tuple(_spec(value, (ranges or {}).get(value.name)) for value in graph.graph.input)
    profile = Profile(specs, {name: Dim(*bounds) for name, bounds in dims.items()}, constraints)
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
