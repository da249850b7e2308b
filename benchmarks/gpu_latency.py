"""The two steps of timing a model, each of which gpu_qualify.py runs as a process. Each prints one line of JSON, last.

A stock engine is the model after `.half()`, through `torch.onnx.export` and nothing else, built as pth2trt's is. Every
runner takes and gives fp32.
"""

import argparse
import json
import statistics
import sys
from contextlib import ExitStack, nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path

import gpu_latency_models as models
import numpy as np
import torch
from gpu_cases import EXPORTERS, timed_config
from torch.utils._pytree import tree_leaves

from pth2trt.pipeline.build import build_engine
from pth2trt.pipeline.checks.probes import random_feed
from pth2trt.pipeline.checks.references import ReferenceWriter
from pth2trt.pipeline.config import Config
from pth2trt.pipeline.engine.session import Session, open_stored
from pth2trt.pipeline.engine.target import Runtime
from pth2trt.pipeline.engine.timing import as_cuda_graph, measure
from pth2trt.pipeline.store.manifest import open_folder

SECONDS = 0.05
"""Of each runner, in each round."""


class InHalf(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model.half()

    def forward(self, *inputs):
        outputs = self.model(*(x.half() if x.is_floating_point() else x for x in inputs))
        return tuple(y.float() if y.is_floating_point() else y for y in tree_leaves(outputs))


def config_of(name):
    return Config.from_dict(timed_config(name), Path.cwd(), name)


def build_stock(name, exporter):
    """In the working folder."""
    config, graph, references = config_of(name), Path("stock.onnx").resolve(), Path("none.npz")
    feed = random_feed(config.profile, {"batch": 2})
    if exporter == "default exporter":
        options = {"dynamo": True, "dynamic_shapes": (tuple({0: "batch"} for _ in feed),), "verbose": False}
    else:
        options = {"dynamo": False, "dynamic_axes": {key: {0: "batch"} for key in feed}}
    example = tuple(map(torch.from_numpy, feed.values()))
    torch.onnx.export(InHalf(models.model(name)).eval(), example, graph, input_names=[*feed], **options)
    with ReferenceWriter(references):
        pass
    built = build_engine(graph, graph.with_suffix(".engine"), "fp16", config.profile, config.build, references)
    Path("runtime.json").write_text(json.dumps(asdict(built.runtime)))
    return {"kernels": built.kernels}


def open_runner(runner, folder, config):
    """The session, and the names of the model's outputs in it."""
    if runner in EXPORTERS:
        runtime = Runtime.from_json(json.loads((folder / "runtime.json").read_text()))
        session = Session(folder / "stock.engine", runtime, config.profile, config.build, folder, tuned=True)
        return session, [*session.outputs]
    manifest = open_folder(folder)
    session = open_stored(folder, manifest, manifest.engine(folder), tuned=True)
    return session, [spec.name for spec in manifest.outputs]


def relative_error(outputs, expected):
    """Of the worst output. It is at most 1000, which also stands for NaN and for another shape."""

    def error(got, want):
        got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
        return np.linalg.norm(got - want) / np.linalg.norm(want) if got.shape == want.shape else np.nan

    return max(float(np.fmin(error(got, want), 1000)) for got, want in zip(outputs, expected, strict=True))


def in_pytorch(model, inputs, device):
    """A function that calls the model in the quickest way that works: each of these modes slows every operator."""
    for module in model.to(device).modules():
        # `.to()` leaves plain tensor attributes where they are.
        vars(module).update({k: v.to(device) for k, v in vars(module).items() if isinstance(v, torch.Tensor)})

    def call(*modes):
        with ExitStack() as stack:
            for mode in modes:
                stack.enter_context(mode())
            return model(*inputs)

    inputs = [x.to(device) for x in inputs]
    modes = [partial(torch.device, device), partial(torch.autocast, device, torch.float16)]
    for count in range(len(modes) + 1):
        try:
            call(*modes[:count])
            return partial(call, *modes[:count])
        except RuntimeError:
            if count == len(modes):
                raise


@torch.no_grad()
def time_model(name, folders, batch, rounds):
    """Loads and warms up every runner, and says so in the file `ready`. A line on stdin then gives it the GPU."""
    config, model, sizes = config_of(name), models.model(name), {"batch": batch}
    feed, device = random_feed(config.profile, sizes, seed=100), "cuda" if torch.cuda.is_available() else "cpu"
    inputs = [torch.from_numpy(array) for array in feed.values()]
    expected = [y.cpu() for y in tree_leaves(in_pytorch(model, inputs, device)())]
    results, work = {}, {}

    def prepare_engine(runner):
        session, names = open_runner(runner, Path(folders[runner]), config)
        outputs = session.run(sizes, feed)
        found = {"error": relative_error([outputs[name] for name in names], expected)}
        queue = partial(session.context.execute_async_v3, session.stream)
        capture = nullcontext() if session.sized_at_run_time else as_cuda_graph(queue, session.stream)
        if launch := graphs.enter_context(capture):
            work[runner, "graph_ms"] = launch, session.stream
        work[runner, "ms"] = session.enqueue, session.stream
        return found

    def prepare_pytorch(runner):
        call = in_pytorch(InHalf(model), inputs, device)
        found = {"error": relative_error([y.cpu() for y in call()], expected)}
        if device == "cpu":
            return found | {"failure": f"torch {torch.__version__} cannot use the GPU"}
        work[runner, "ms"] = call, torch.cuda.current_stream().cuda_stream
        return found

    with ExitStack() as graphs:
        for runner, prepare in (dict.fromkeys(folders, prepare_engine) | {"PyTorch": prepare_pytorch}).items():
            try:
                results[runner] = prepare(runner)
            except Exception as error:  # A stock engine that does not run must not cost the others their times.
                results[runner] = {"failure": f"{type(error).__name__}: {error}".partition("\n")[0][:200]}
        Path("ready").touch()
        if not sys.stdin.readline():
            sys.exit("the process that gives the turns is gone")
        # In rounds, so that a drifting clock rate meets every runner alike.
        medians = [{key: measure(*job, SECONDS).p50_ms for key, job in work.items()} for _ in range(rounds)]
    for runner, figure in work:
        results[runner][figure] = statistics.median(each[runner, figure] for each in medians)
    return results


if __name__ == "__main__":
    steps = {step.__name__: step for step in (build_stock, time_model)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=steps)
    parser.add_argument("arguments", type=json.loads, help="a JSON list")
    options = parser.parse_args()
    print("\n" + json.dumps(steps[options.step](*options.arguments)), flush=True)
