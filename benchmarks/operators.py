"""PyTorch's own operator catalogue (OpInfo), each operator as a model, through export, fix and TensorRT's builder.

usage: operators.py [NAME... | --failing | --all] [--pick N] [--check] [--docs]

With no name it runs the operators that have no stored result, and `--all` runs them all again.
`--pick` chooses which of an operator's samples stands for it (0: the one with most arguments).
`--check` stores nothing, and fails if a verdict is not the stored one.
`--docs` only writes docs/operators.md from the stored results. Needs the package expecttest.
"""

import argparse
import gc
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import warnings
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from operators_catalogue import CATALOGUE, Case, choose_case
from operators_page import render
from torch.utils._pytree import tree_leaves

from pth2trt.pipeline.build import build_engine
from pth2trt.pipeline.config import Config
from pth2trt.pipeline.errors import ConversionError, Pth2trtError
from pth2trt.pipeline.export import export_model
from pth2trt.pipeline.precision.write import write_precision
from pth2trt.pipeline.surgery import fix_graph

ROOT = Path(__file__).resolve().parents[1]
CPU_SECONDS, WALL_SECONDS = 60, 600
OPERATORS_PER_FORK = 50
SCALE = 0.875
"""The result is also judged on the sample times this, so that baked values do not pass."""


def convert(case: Case, folder: Path, build: bool = True) -> Path:
    """The graph that the builder was given."""
    arrays = {f"x{index}": tensor.numpy() for index, tensor in enumerate(case.tensors)}
    np.savez(folder / "sample.npz", **arrays)
    inputs = {name: {"shape": list(array.shape), "dtype": array.dtype.name} for name, array in arrays.items()}
    config = Config.from_dict({"inputs": inputs, "data": "sample.npz"}, folder, "model")
    exported, fixed, typed, references = (folder / name for name in ("a.onnx", "b.onnx", "c.onnx", "references.npz"))
    require(export_model(config, exported, references, case.module).check)
    require(fix_graph(exported, fixed, config.profile, config.fix, references, folder).check)
    write_precision(fixed, typed, "fp32", config, references)
    if build:
        require(build_engine(typed, folder / "model.engine", "fp32", config.profile, config.build, references).check)
    return typed


def require(check):
    if check.status == "failed":
        raise ConversionError(*check.errors or [check.summary])


def disagreement(graph: Path, case: Case) -> str | None:
    """An opinion that owes nothing to the product's own checks."""
    session = onnxruntime.InferenceSession(str(graph), providers=["CPUExecutionProvider"])
    for scale in (1, SCALE):
        tensors = [tensor * scale if tensor.is_floating_point() else tensor.clone() for tensor in case.tensors]
        got = session.run(None, {each.name: tensors[int(each.name[1:])].numpy() for each in session.get_inputs()})
        want = [output.detach().numpy() for output in tree_leaves(case.module(*tensors))]
        if [(a.shape, a.dtype.kind) for a in got] != [(a.shape, a.dtype.kind) for a in want]:
            return "the outputs differ in number, shape or type"
        for actual, expected in zip(got, want, strict=True):
            tolerance = 1e-3 if expected.dtype.kind == "f" else 0
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
            peak = np.abs(expected[np.isfinite(expected)]).max(initial=0.01)
            if not np.allclose(actual, expected, rtol=tolerance, atol=tolerance * peak / 10, equal_nan=True):
                return f"values differ by {np.abs(actual - expected).max():.3g} on the sample times {scale}"
    return None


def judge(name: str, pick: int, build: bool = True) -> tuple[str, str]:
    if (case := choose_case(name, pick)) is None:
        return "no sample", ""
    with tempfile.TemporaryDirectory() as folder:
        try:
            problem = disagreement(convert(case, Path(folder), build), case)
        except Pth2trtError as error:
            first = error.diagnostics[0]
            return "refused", "; ".join([first.message, *first.notes[:1]])
    return ("WRONG", problem) if problem else ("ok", "")


def _work(names, pick, pipe):
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    for name in names:
        started = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # Ends the process, also from inside the builder.
        try:
            result = judge(name, pick)
        except Exception as error:
            result = "CRASH", f"{type(error).__name__}: {error}"
        pipe.send((*result, time.process_time() - started))


def verdicts_of(names: list[str], pick: int) -> Iterator[tuple[str, str, str, float]]:
    """A fork works through the names. When it crashes or hangs, that costs one operator, and a new fork goes on."""
    torch.set_num_threads(1)
    judge("addmm", 0, build=False)  # The forks inherit what this imports and caches.
    gc.freeze()
    pending = deque(names)
    while pending:
        share = list(pending)[:OPERATORS_PER_FORK]
        receiver, sender = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(target=_work, args=(share, pick, sender))
        child.start()
        sender.close()
        try:
            for _ in share:
                if not receiver.poll(WALL_SECONDS):
                    yield pending.popleft(), "CRASH", "hung", 0
                    break
                result = receiver.recv()
                yield pending.popleft(), *result
        except EOFError:
            child.join()
            yield pending.popleft(), "CRASH", f"ended with code {child.exitcode}", 0
        finally:
            child.kill()
            child.join()


def run(names: list[str], pick: int, results: dict, store: Path) -> None:
    for name, verdict, reason, seconds in verdicts_of(names, pick):
        results[name] = [verdict, " ".join(reason.split())[:240]]
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in sorted(results.items()))
        store.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        print(f"{name} [{seconds:.1f} s]", *results[name], flush=True)


def check(names: list[str], pick: int, results: dict) -> int:
    changed = 0
    for name, verdict, reason, seconds in verdicts_of(names, pick):
        stored = results[name][0] if name in results else "nothing"
        if verdict != stored:
            changed += 1
            print(f"{name} [{seconds:.1f} s] was {stored}, and is now {verdict}", reason, flush=True)
    print(f"{len(names) - changed} of {len(names)} as stored")
    return int(changed > 0)


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--pick", type=int, default=0)
    for flag in ("--all", "--failing", "--check", "--docs"):
        parser.add_argument(flag, action="store_true")
    options = parser.parse_args()
    if unknown := set(options.names) - set(CATALOGUE):
        parser.error(f"not in the catalogue: {', '.join(sorted(unknown))}")
    store = ROOT / (f"build/operators.{options.pick}.json" if options.pick else "benchmarks/operators.json")
    store.parent.mkdir(exist_ok=True)
    results = json.loads(store.read_text()) if store.exists() else {}
    failing = [name for name, (verdict, _) in results.items() if verdict not in ("ok", "no sample")]
    if options.check:
        return check(options.names or list(CATALOGUE), options.pick, results)
    if options.docs:
        (ROOT / "docs/operators.md").write_text(render(results, torch.__version__.partition("+")[0]))
    else:
        due = failing if options.failing else [name for name in CATALOGUE if options.all or name not in results]
        run(options.names or due, options.pick, results, store)
    verdicts = [verdict for verdict, _ in results.values() if verdict != "no sample"]
    counts = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in ("ok", "refused", "WRONG", "CRASH"))
    print(f"{counts}, of {len(verdicts)}")
    return int("WRONG" in verdicts or "CRASH" in verdicts)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sys.exit(main())
