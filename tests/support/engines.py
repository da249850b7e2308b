"""Small graphs, written as ONNX text, with all that the build stage needs beside them."""

from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from pth2trt.pipeline.build import build_engine
from pth2trt.pipeline.checks.probe_sizes import probe_sizes
from pth2trt.pipeline.checks.probes import random_feed
from pth2trt.pipeline.checks.references import ReferenceWriter
from pth2trt.pipeline.config import Config
from pth2trt.pipeline.config.build_section import BuildSettings
from pth2trt.pipeline.config.profile import Dim, Profile, TensorSpec
from pth2trt.pipeline.errors import SourceLine
from pth2trt.pipeline.graph.arrays import save_arrays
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

RUNNING_SUM = """g (float[n,4] x, float[n,4] total) => (float[n,4] y, float[n,4] next_total) {
    next_total = Add(total, x)
    y = Neg(next_total)
}"""
HISTORY = """g (float[1,new] x, float[1,past] seen) => (float[1,1] y, float[1,m] next_seen) {
    next_seen = Concat<axis=1>(seen, x)
    y = ReduceSum(next_seen)
}"""
NOISY = """g (float[n,500] x, float[n,500] normal, float[n,500] uniform) => (float[n,500] a, float[n,500] b) {
    a = Add(x, normal)
    b = Add(x, uniform)
}"""
WINDOW = """g (float[8] x, int64[1] start) => (float[m] y, int64[1] next_start) <int64[1] two = {2}> {
    next_start = Add(start, two)
    y = Slice(x, start, next_start)
}"""
"""Its state becomes a size, so TensorRT reads it on the CPU."""


def in_order(*names):
    return {"tuple": [{"tensor": name} for name in names]}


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

    def output_folder(self, structure=None, name="net", state=(), noise=None, first_values=None, **settings):
        """Build, and write the manifest that `pth2trt run` would. `noise` gives the kind of the last inputs."""
        folder, outputs = self.graph.parent, [_spec(value, None) for value in onnx.load(self.graph).graph.output]
        added = [replace(spec, noise=noise[spec.name]) for spec in self.profile.inputs if spec.name in (noise or ())]
        declared = tuple(spec for spec in self.profile.inputs if spec.name not in (noise or ()))
        manifest = Manifest(name, declared, self.profile.dims, {"build": settings})
        manifest = replace(manifest, constraints=self.profile.constraints)
        details = plain(self.build(**settings))
        self.engine = self.engine.rename(folder / manifest.file_of("build", "fp32"))
        self.graph = self.graph.rename(folder / manifest.file_of("precision", "fp32"))
        self.references = self.references.rename(folder / manifest.references_file)
        exported = {"outputs": plain(outputs), "structure": structure or {"tensor": outputs[0].name}}
        exported |= {"state": plain(state), "added_inputs": plain(added)}
        if first_values:
            save_arrays(folder / manifest.state_file, first_values)
        manifest = manifest.with_stage("export", _record(exported, *folder.glob("*.state.npz")))
        if state or noise:
            manifest = manifest.with_stage("precision.fp32", _record({}, self.graph))
        manifest = manifest.with_stage("build.fp32", _record(details, self.engine))
        (folder / manifest.file).write_text(manifest.text())
        return folder


def _record(details, *files):
    artifacts = {file.name: Artifact(file_digest(file), file.stat().st_size) for file in files}
    return Record(Key({}, {}, {}), {}, artifacts, (), details, ())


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
