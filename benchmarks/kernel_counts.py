"""Kernels after TensorRT's fusion: pth2trt's graph against those of PyTorch's two exporters. Needs no GPU.

usage: kernel_counts.py [--fp16] [--cache DIR] CASE.py...     (cases are in tests/corpus)

A count is a stand-in for speed, not a latency. A stock graph that is wrong at some size, or does not build, is no peer.
`--cache` keeps the exported graphs, which take most of the time, for the next run.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import onnx
from stock_route import export_stock

from pth2trt.pipeline.build import build_engine
from pth2trt.pipeline.checks.references import load_references
from pth2trt.pipeline.checks.replay import replay
from pth2trt.pipeline.errors import Pth2trtError
from pth2trt.pipeline.precision.write import write_precision
from pth2trt.pipeline.surgery import fix_graph
from support.convert import config_for, exported, load_case


def try_stock(module, profile, dynamo, path):
    try:
        export_stock(module, profile, dynamo, path)
    except Exception as error:
        print(f"{path.name}: {type(error).__name__}", file=sys.stderr)


def kernels(graph, config, references, scratch, precision="fp32"):
    try:
        built = build_engine(graph, scratch / "engine", precision, config.profile, config.build, references)
    except Pth2trtError:
        return "does not build"
    return built.kernels if built.check.status == "passed" else "wrong"


def stock_kernels(graph, config, references, scratch):
    if not graph.exists():
        return "does not export"
    # The stock exporters name outputs as they please.
    model, probes = onnx.load(graph), load_references(references)
    names = {output.name: name for output, name in zip(model.graph.output, probes[0].output_shapes, strict=False)}
    for output in model.graph.output:
        output.name = names.get(output.name, output.name)
    for node in model.graph.node:
        node.input[:], node.output[:] = ([names.get(name, name) for name in side] for side in (node.input, node.output))
    onnx.save(model, scratch / "stock.onnx")
    if replay(scratch / "stock.onnx", probes, stop_early=True).mismatches:
        return "wrong"
    return kernels(scratch / "stock.onnx", config, references, scratch)


def measure(case, cache, scratch, fp16):
    module, inputs, dims = load_case(case)
    config = config_for(inputs, dims)
    ours, dynamo, torchscript = (cache / f"{case.stem}.{route}.onnx" for route in ("ours", "dynamo", "torchscript"))
    references, fixed = ours.with_suffix(".npz"), scratch / "fixed.onnx"
    if not references.exists():
        try_stock(module, config.profile, True, dynamo)
        try_stock(module, config.profile, False, torchscript)
        result = exported(module, inputs, dims)
        shutil.copy(result.exported_path, ours)
        shutil.copy(result.references, references)
    check = fix_graph(ours, fixed, config.profile, config.fix, references, config.folder).check
    row = [stock_kernels(graph, config, references, scratch) for graph in (dynamo, torchscript)]
    row.append(kernels(fixed, config, references, scratch) if check.status == "passed" else "wrong")
    if fp16:
        write_precision(fixed, scratch / "fp16.onnx", "fp16", config, references)
        row.append(kernels(scratch / "fp16.onnx", config, references, scratch, "fp16"))
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--fp16", action="store_true")
    parser.add_argument("--cache", type=Path)
    options = parser.parse_args()
    columns = ["case", "default exporter", "TorchScript exporter", "pth2trt", *["pth2trt, fp16"] * options.fp16]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    with tempfile.TemporaryDirectory() as folder:
        cache = options.cache or Path(folder)
        cache.mkdir(parents=True, exist_ok=True)
        for case in options.cases:
            row = measure(case.resolve(), cache, Path(folder), options.fp16)
            print(f"| {' | '.join(map(str, [case.stem, *row]))} |", flush=True)
