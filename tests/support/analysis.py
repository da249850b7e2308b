"""Holds what the shape analysis says of every tensor against what ONNX Runtime computes."""

import tempfile
from pathlib import Path

import numpy as np
import onnx

from pth2trt.pipeline.checks.probe_sizes import probe_sizes
from pth2trt.pipeline.checks.probes import random_feed
from pth2trt.pipeline.graph.cpu_runner import GraphRunner
from pth2trt.pipeline.graph.files import read_graph
from pth2trt.pipeline.graph.shapes import declare_inputs, refresh
from pth2trt.pipeline.graph.shapes.spans import numbers
from pth2trt.pipeline.graph.sizes import evaluate, follows_profile, symbols_in


def analysed(model, profile):
    """The main graph, with its facts."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "net.onnx"))
        graph = read_graph(Path(folder, "net.onnx")).graph
    declare_inputs(graph, profile)
    for node in graph.nodes:
        refresh(node)
    return graph


def assert_sound(model, profile, probes=6):
    """Returns the tensors by name."""
    graph = analysed(model, profile)
    values = {v.name: v for node in graph.nodes for v in node.outputs if v.name and v.facts.dtype is not None}
    symbols = symbols_in(size for value in graph.inputs for size in value.shape)
    exposed = onnx.ModelProto.FromString(model.SerializeToString())
    del exposed.graph.output[:], exposed.graph.value_info[:]
    exposed.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, values))
    runner = GraphRunner(exposed.SerializeToString())
    for seed, sizes in enumerate(probe_sizes(profile, probes)):
        names = {symbol: symbol.name.strip("()").partition("/")[0] for symbol in symbols}
        grid = {symbol: np.int64(sizes[name] // profile.dims[name].step) for symbol, name in names.items()}
        for name, array in runner.run(random_feed(profile, sizes, seed)).items():
            _assert_true_of(values[name], array, grid, graph.region, f"{values[name]} at {sizes}")
    return values


def _assert_true_of(value, array, grid, region, label):
    assert value.dtype == array.dtype, label
    claims = [] if value.facts.shape is None else list(zip(value.shape, array.shape, strict=True))
    if value.sizes is not None:
        claims += zip(value.sizes, map(int, array.flat), strict=True)
    for size, actual in claims:
        low, high = region.bounds(size)
        assert low <= actual <= high, f"{label}: {size} is {actual}"
        assert not follows_profile(size) or evaluate(size, grid) == actual, f"{label}: {size} is {actual}"
    if value.facts.span and array.size:
        low, high = numbers(value.facts.span, region)
        assert low <= array.min() and array.max() <= high, label
