"""Graphs written as ONNX text, with the config, data and references that the precision stage needs."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from pth2trt.pipeline.build import build_engine
from pth2trt.pipeline.checks.probe_sizes import probe_sizes
from pth2trt.pipeline.checks.probes import random_feed
from pth2trt.pipeline.checks.references import ReferenceWriter
from pth2trt.pipeline.config import Config
from pth2trt.pipeline.errors import SourceLine
from pth2trt.pipeline.graph.cpu_runner import GraphRunner
from pth2trt.pipeline.graph.emulation import runnable_graph
from pth2trt.pipeline.graph.provenance import all_nodes
from pth2trt.pipeline.graph.shapes.declared import read_declared
from pth2trt.pipeline.precision.check import check_precision
from pth2trt.pipeline.precision.measure.share import precision_of
from pth2trt.pipeline.precision.write import PrecisionResult, write_precision
from support.source_lines import set_source


def normal(*shape, seed=0, scale=None):
    """By default, a weight that keeps its input's size."""
    scale = scale or np.prod(shape[1:] if len(shape) > 2 else shape[:1]) ** -0.5
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * scale).astype(np.float32)


def save_graph(path, text, constants=None, opset=20):
    """The node that makes `y` is called `node_y`, in module `net.y`. Node number N comes from line N of net.py."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {text}')
    for name, value in (constants or {}).items():
        value = np.float32(value) if isinstance(value, float) else value
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    for number, node in enumerate(all_nodes(model.graph), 1):
        node.name = f"node_{node.output[0]}"
        set_source(node, SourceLine("net.py", number, module=f"net.{node.output[0]}"))
    onnx.save(model, path)
    return model


@dataclass
class Typed:
    fixed: Path
    path: Path
    precision: str
    config: Config
    references: Path
    result: PrecisionResult

    @property
    def check(self):
        return self.result.check

    @property
    def nodes(self):
        return {node.name: node for node in read_declared(self.path).graph.walk()}

    @property
    def ops(self):
        return Counter(node.op for node in self.nodes.values())

    def precisions(self, *outputs):
        nodes = self.nodes
        return [precision_of(nodes[f"node_{name}"]) for name in outputs]

    def run(self, **feed):
        return GraphRunner(runnable_graph(self.path, self.path.parent)).run(feed)

    def exact(self, **feed):
        return GraphRunner(self.fixed).run(feed)

    def recheck(self):
        return check_precision(self.fixed, self.path, self.precision, self.references, self.config.verify)

    def build(self):
        onnx.checker.check_model(self.path, full_check=True)
        config, engine = self.config, self.path.with_suffix(".engine")
        result = build_engine(self.path, engine, self.precision, config.profile, config.build, self.references)
        assert result.check.status == "passed", result.check
        return result


def typed(
    folder,
    precision,
    text,
    constants=None,
    dims=None,
    data=None,
    ranges=None,
    opset=20,
    edges=(),
    specs=None,
    **sections,
):
    """`data` maps each input to all its samples. The first two are stored as a reference too, and so are `edges`."""
    fixed, references = folder / "net.fixed.onnx", folder / "net.references.npz"
    model = save_graph(fixed, text, constants, opset)
    mapping = {"inputs": {value.name: _input(value, ranges or {}) for value in model.graph.input}, **sections}
    for name, keys in (specs or {}).items():
        mapping["inputs"][name] |= keys
    mapping["dims"] = {
        name: dict(zip(("min", "opt", "max"), sizes, strict=True)) for name, sizes in (dims or {}).items()
    }
    if data:
        np.savez(folder / "data.npz", **data)
        mapping["data"] = "data.npz"
    config = Config.from_dict(mapping, folder, "net")
    runner = GraphRunner(runnable_graph(fixed, folder))
    with ReferenceWriter(references) as writer:
        feed = {name: values[:2] for name, values in (data or {}).items()}
        if feed and (sizes := config.profile.sizes_of({name: values.shape for name, values in feed.items()})):
            writer.add(sizes, "data", feed, runner.run(feed))
        for seed, sizes in enumerate(probe_sizes(config.profile, 1)):
            feed = random_feed(config.profile, sizes, seed)
            writer.add(sizes, "random", feed, runner.run(feed))
        for feed in edges:
            sizes = config.profile.sizes_of({name: values.shape for name, values in feed.items()})
            writer.add(sizes, "edge", feed, runner.run(feed), pattern="large values")
    path = folder / f"net.{precision}.onnx"
    return Typed(
        fixed, path, precision, config, references, write_precision(fixed, path, precision, config, references)
    )


def _input(value, ranges):
    tensor = value.type.tensor_type
    spec = {"shape": [dim.dim_param or dim.dim_value for dim in tensor.shape.dim]}
    spec["dtype"] = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    return spec | ({"range": ranges[value.name]} if value.name in ranges else {})


def relative_error(got, want):
    got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))
