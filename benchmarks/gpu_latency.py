"""Latency of pth2trt's engines, beside the stock exporters' on the same TensorRT and beside PyTorch.

usage: gpu_latency.py [--limit SECONDS] [--results FILE] [--keep DIR] [CASE...]

All engines are made and loaded in parallel. Then each case has the GPU to itself, and its runners take turns. A stock
engine is the model after `.half()`, through `torch.onnx.export` and nothing else. Every runner takes and gives fp32.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from pathlib import Path

import gpu_latency_models as models
import numpy as np
import torch
from gpu_support import describe_machine, run_pth2trt
from torch.utils._pytree import tree_leaves

from pth2trt.pipeline.build import build_engine
from pth2trt.pipeline.checks.references import ReferenceWriter
from pth2trt.pipeline.config import load_config
from pth2trt.pipeline.engine.runtime import open_session
from pth2trt.pipeline.engine.session import Session
from pth2trt.pipeline.engine.timing import as_cuda_graph, measure
from pth2trt.pipeline.store.manifest import open_folder

EXPORTERS = ("default exporter", "TorchScript exporter")
ROUNDS, SECONDS = 5, 0.08
PROCESSES = multiprocessing.get_context("spawn")


class InHalf(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model.half()

    def forward(self, *inputs):
        outputs = self.model(*(x.half() if x.is_floating_point() else x for x in inputs))
        return tuple(output.float() for output in tree_leaves(outputs))


def write_config(name, folder):
    case = models.CASES[name]
    values = {"dtype": "int64", "range": [0, case.vocabulary - 1]} if case.vocabulary else {"range": [0, 1]}
    keys = {
        "model": {"factory": f"{models.__file__}:model", "args": [name]},
        "inputs": {key: {"shape": ["batch", *shape], **values} for key, shape in case.shapes.items()},
        "dims": {"batch": {"min": 1, "opt": case.batch, "max": case.batch}},
        "data": {"factory": f"{models.__file__}:samples", "args": [name]},
        # Every layer that has an 8-bit form takes it: an untrained model cannot say which should not.
        "calibration": {"search": False},
        "verify": {"probes": 0},
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.yaml").write_text(json.dumps(keys))


def build_stock(name, exporter, folder):
    case, config = models.CASES[name], load_config(folder / "model.yaml")
    graph, references = folder / f"{exporter}.onnx", folder / f"{exporter}.npz"
    if exporter == "default exporter":
        options = {"dynamo": True, "dynamic_shapes": (tuple({0: "batch"} for _ in case.shapes),), "verbose": False}
    else:
        options = {"dynamo": False, "dynamic_axes": {key: {0: "batch"} for key in case.shapes}}
    torch.onnx.export(
        InHalf(models.model(name)).eval(), (*case.sample(2),), graph, input_names=[*case.shapes], **options
    )
    with ReferenceWriter(references):
        pass
    built = build_engine(graph, graph.with_suffix(".engine"), "fp16", config.profile, config.build, references)
    return built.runtime


def in_process(limit, function, *arguments):
    """What the function returns, or why it did not."""
    with PROCESSES.Pool(1) as pool:
        try:
            return pool.apply_async(function, arguments).get(limit)
        except Exception as error:
            return f"{type(error).__name__}: {str(error)[:200]}"


def relative_error(outputs, expected):
    pairs = zip(outputs, expected, strict=True)
    return max(float(np.linalg.norm(got - want) / np.linalg.norm(want)) for got, want in pairs)


def time_case(name, folder, precisions, stock, turn):
    """Loads and warms up, then waits for its turn."""
    case, config = models.CASES[name], load_config(folder / "model.yaml")
    sessions = {p: open_session(folder / p, open_folder(folder / p), p, tuned=True) for p in precisions}
    for exporter, runtime in stock.items():
        sessions[exporter] = Session(folder / f"{exporter}.engine", runtime, config.profile, config.build, folder, True)
    inputs, model = case.sample(case.batch, seed=100), models.model(name)
    with torch.no_grad(), ExitStack() as stack:
        expected = [output.numpy() for output in tree_leaves(model(*inputs))]
        work, results = {}, {}
        for runner, session in sessions.items():
            addresses = {key: session.upload(key, x.numpy()) for key, x in zip(case.shapes, inputs, strict=True)}
            session.bind({"batch": case.batch}, addresses, session.buffer)
            session.enqueue()
            outputs = [session.download(key) for key in session.outputs]
            session.synchronize()
            results[runner] = {"error": relative_error(outputs, expected)}
            work[runner, "ms"] = session.enqueue, session.stream
            queue = lambda session=session: session.context.execute_async_v3(session.stream)  # noqa: E731
            if launch := stack.enter_context(as_cuda_graph(queue, session.stream)):
                work[runner, "graph_ms"] = launch, session.stream
        for module in model.modules():
            vars(module).update({k: v.cuda() for k, v in vars(module).items() if isinstance(v, torch.Tensor)})
        peer, on_gpu = InHalf(model).cuda(), [x.cuda() for x in inputs]
        stack.enter_context(torch.device("cuda") if case.makes_tensors else nullcontext())
        results["PyTorch"] = {"error": relative_error([y.cpu().numpy() for y in peer(*on_gpu)], expected)}
        work["PyTorch", "ms"] = (lambda: peer(*on_gpu)), torch.cuda.current_stream().cuda_stream
        turn.send("ready")
        turn.recv()
        rounds = [{key: measure(*job, SECONDS).p50_ms for key, job in work.items()} for _ in range(ROUNDS)]
    for runner, figure in work:
        results[runner][figure] = statistics.median(times[runner, figure] for times in rounds)
    turn.send({runner: {key: float(f"{x:.4g}") for key, x in found.items()} for runner, found in results.items()})


def answer(connection, seconds):
    try:
        return connection.recv() if connection.poll(max(seconds, 0)) else None
    except EOFError:
        return None


def make_engines(names, folder, limit):
    """Each runner's runtime, or the reason why it has no engine."""

    def ours(name, precision):
        result = run_pth2trt(folder / name / "model.yaml", precision, folder / name / precision, limit, threads=2)
        return None if result["status"] == "passed" else f"{result['status']}: {result['summary']}"

    made = {}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for name in names:
            write_config(name, folder / name)
            made[name] = {precision: pool.submit(ours, name, precision) for precision in models.CASES[name].precisions}
        for name in names:
            made[name] |= {e: pool.submit(in_process, limit, build_stock, name, e, folder / name) for e in EXPORTERS}
    return {name: {runner: future.result() for runner, future in runners.items()} for name, runners in made.items()}


def time_cases(made, folder, limit):
    turns = {}
    for name, runners in made.items():
        engines = {runner: found for runner, found in runners.items() if not isinstance(found, str)}
        stock = {exporter: engines.pop(exporter) for exporter in EXPORTERS if exporter in engines}
        turns[name], theirs = PROCESSES.Pipe()
        PROCESSES.Process(target=time_case, args=(name, folder / name, [*engines], stock, theirs), daemon=True).start()
        theirs.close()
    deadline = time.monotonic() + limit
    ready = [name for name, turn in turns.items() if answer(turn, deadline - time.monotonic())]
    for name, turn in turns.items():
        if name in ready:
            turn.send("go")
        timed = answer(turn, 60) if name in ready else None
        failures = {runner: {"failure": found} for runner, found in made[name].items() if isinstance(found, str)}
        yield name, failures | (timed or {"timing": {"failure": "it did not finish"}})


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("cases", nargs="*", default=[*models.CASES])
    parser.add_argument("--limit", type=float, default=300)
    parser.add_argument("--results", type=Path, default=Path(__file__).with_suffix(".json"))
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(models.CASES):
        parser.error(f"there is no case {min(unknown)}: choose from {', '.join(models.CASES)}")
    document = {"machine": describe_machine(), "results": {}}
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        made = make_engines(options.cases, folder, options.limit)
        for name, runners in time_cases(made, folder, options.limit / 3):
            document["results"][name] = {"batch": models.CASES[name].batch, "runners": runners}
            options.results.write_text(json.dumps(document, indent=1) + "\n")
            print(name, *(f"  {runner:<22}{figures}" for runner, figures in runners.items()), sep="\n", flush=True)
    # A stock exporter may fail: that is a finding, and no fault of this machine or of pth2trt.
    found = (item for result in document["results"].values() for item in result["runners"].items())
    return any("failure" in figures and runner not in EXPORTERS for runner, figures in found)


if __name__ == "__main__":
    sys.exit(main())
