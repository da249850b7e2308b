"""Applies the rules to a graph written as ONNX text, and compares the result with the original over sizes."""

import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from pth2trt.pipeline.build import build_engine
from pth2trt.pipeline.checks.compare import compare_outputs, kind_of, peak_of
from pth2trt.pipeline.checks.probe_sizes import probe_sizes
from pth2trt.pipeline.checks.probes import random_feed
from pth2trt.pipeline.checks.references import ReferenceWriter, load_references
from pth2trt.pipeline.config.build_section import BuildSettings
from pth2trt.pipeline.config.fix_section import FixSettings
from pth2trt.pipeline.config.profile import Dim, Profile, TensorSpec
from pth2trt.pipeline.errors import SourceLine
from pth2trt.pipeline.graph.cpu_runner import GraphRunner
from pth2trt.pipeline.graph.provenance import all_nodes
from pth2trt.pipeline.surgery import fix_graph
from support.source_lines import set_source


@dataclass
class Fixed:
    model: onnx.ModelProto
    fired: Counter
    kernels: int | None = None
    """After TensorRT's fusion, when the graph was built."""

    @property
    def ops(self):
        return Counter(node.op_type for node in all_nodes(self.model.graph))

    def run(self, feed):
        return list(GraphRunner(self.model.SerializeToString()).run(feed).values())


def parse(text, opset=20, constants=None):
    """Node number N (from 1, bodies included) comes from line N of net.py."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "custom": 1, "acme": 1]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in (constants or {}).items())
    for number, node in enumerate(all_nodes(model.graph), 1):
        node.name = node.name or f"node_{number}"
        set_source(node, SourceLine("net.py", number))
    return model


def profile_of(model, dims=None, ranges=None):
    def spec(value):
        tensor = value.type.tensor_type
        shape = tuple(dim.dim_param or dim.dim_value for dim in tensor.shape.dim)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
        return TensorSpec(value.name, shape, dtype, (ranges or {}).get(value.name))

    return Profile(tuple(map(spec, model.graph.input)), {name: Dim(*sizes) for name, sizes in (dims or {}).items()})


def write_references(path, model, profile, expected=None, feeds=(), probes=4):
    names = [output.name for output in model.graph.output]
    original = None if expected else GraphRunner(model.SerializeToString())
    seeded = [random_feed(profile, sizes, seed) for seed, sizes in enumerate(probe_sizes(profile, probes))]
    with ReferenceWriter(path) as writer:
        for feed in (*seeded, *feeds):
            outputs = original.run(feed) if original else dict(zip(names, map(np.asarray, expected(feed)), strict=True))
            writer.add(profile.sizes_of({name: array.shape for name, array in feed.items()}), "random", feed, outputs)


def assert_equal_at_ties_too(graph, references):
    """The `fix` check sets aside what rounding could decide, and these tests choose their ties on purpose."""
    runner = GraphRunner(graph)
    for reference in load_references(references):
        want = reference.outputs()
        whole = {name: max(peak_of(array), 1e-2) for name, array in want.items() if kind_of(array) == "f"}
        assert compare_outputs(runner.run(reference.inputs()), want, whole).problem is None


def fixed(
    graph,
    dims=None,
    *,
    build=False,
    opset=20,
    constants=None,
    ranges=None,
    expected=None,
    feeds=(),
    probes=4,
    **settings,
):
    """Fails unless the fixed graph gives the original's results, or those of `expected(feed)`, a list of arrays.

    `graph` is ONNX text or a model. `feeds` are inputs to try beside the random ones. With `build`, TensorRT must
    build the result and agree on its shapes. Other keywords are settings of the `fix` section.
    """
    model = parse(graph, opset, constants) if isinstance(graph, str) else graph
    profile = profile_of(model, dims, ranges)
    with tempfile.TemporaryDirectory() as name:
        source, target, references = (Path(name, file) for file in ("net.onnx", "net.fixed.onnx", "references.npz"))
        onnx.save(model, source)
        write_references(references, model, profile, expected, feeds, probes)
        result = fix_graph(source, target, profile, FixSettings(**settings), references, Path(name))
        assert result.check.status == "passed", "\n".join(map(str, result.check.errors))
        assert_equal_at_ties_too(target, references)
        outcome = Fixed(onnx.load(target), Counter({firing.rule: firing.count for firing in result.fired}))
        if build:
            built = build_engine(target, Path(name, "net.engine"), "fp32", profile, BuildSettings(), references)
            assert built.check.status == "passed", "\n".join(map(str, built.check.errors))
            outcome.kernels = built.kernels
    return outcome
