"""PyTorch's own operator catalogue (OpInfo), each operator as a model, through export, fix and TensorRT's builder.

usage: operators.py [NAME... | --failing | --all] [--pick N | --sweep] [--check] [--docs]

With no name it runs the operators that have no stored result, and `--all` runs them all again.
`--pick` chooses which of an operator's samples stands for it (0: the one with most arguments).
`--sweep` takes every sample's arguments, dynamic axes and edge values, and builds no engine.
`--check` stores nothing, and fails if a verdict is not the stored one.
`--docs` only writes docs/operators.md from the stored results. Needs the package expecttest.
"""

import argparse
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from forks import Limits, results_of
from operators_catalogue import CATALOGUE, Case, choose_case
from operators_page import render
from operators_sweep import swept
from stored import load, store
from torch.utils._pytree import tree_leaves
from whole_route import convert

from pth2trt.pipeline.config import Config
from pth2trt.pipeline.errors import Pth2trtError

ROOT = Path(__file__).resolve().parents[1]
CONVERTED, SWEPT = ROOT / "benchmarks/operators.json", ROOT / "benchmarks/operators_sweep.json"
LIMITS = Limits(cpu_seconds=120, wall_seconds=600, per_fork=50)
SCALE = 0.875
"""The result is also judged on the sample times this, so that baked values do not pass."""


def convert_case(case: Case, folder: Path, build: bool = True) -> Path:
    """The graph that the builder was given."""
    arrays = {f"x{index}": tensor.numpy() for index, tensor in enumerate(case.tensors)}
    np.savez(folder / "sample.npz", **arrays)
    inputs = {name: {"shape": list(array.shape), "dtype": array.dtype.name} for name, array in arrays.items()}
    config = Config.from_dict({"inputs": inputs, "data": "sample.npz"}, folder, "model")
    return convert(case.module, config, folder, build)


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
            problem = disagreement(convert_case(case, Path(folder), build), case)
        except Pth2trtError as error:
            first = error.diagnostics[0]
            return "refused", "; ".join([first.message, *first.notes[:1]])
    return ("WRONG", problem) if problem else ("ok", "")


def verdicts_of(names: list[str], options) -> Iterator[tuple[str, list, float]]:
    """Each result is a verdict and its reason, and after a sweep the counts of samples."""
    one = swept if options.sweep else partial(judge, pick=options.pick)
    warm_up = swept if options.sweep else partial(judge, pick=0, build=False)
    for name, result, seconds in results_of(one, names, partial(warm_up, "addmm"), LIMITS):
        verdict, reason, *counts = ("CRASH", result) if isinstance(result, str) else result
        yield name, [verdict, " ".join(reason.split())[:240], *counts], seconds


def run(verdicts: Iterator, results: dict, path: Path) -> None:
    for name, result, seconds in verdicts:
        results[name] = result
        store(results, path)
        print(f"{name} [{seconds:.1f} s]", *result[:2], flush=True)


def check(verdicts: Iterator, results: dict) -> int:
    same = []
    for name, (verdict, reason, *_), seconds in verdicts:
        stored = results[name][0] if name in results else "nothing"
        same.append(verdict == stored)
        if verdict != stored:
            print(f"{name} [{seconds:.1f} s] was {stored}, and is now {verdict}", reason, flush=True)
    print(f"{sum(same)} of {len(same)} as stored")
    return int(not all(same))


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--pick", type=int, default=0)
    for flag in ("--all", "--failing", "--sweep", "--check", "--docs"):
        parser.add_argument(flag, action="store_true")
    options = parser.parse_args()
    if unknown := set(options.names) - set(CATALOGUE):
        parser.error(f"not in the catalogue: {', '.join(sorted(unknown))}")
    path = SWEPT if options.sweep else ROOT / f"build/operators.{options.pick}.json" if options.pick else CONVERTED
    path.parent.mkdir(exist_ok=True)
    results = load(path)
    failing = [name for name, (verdict, *_) in results.items() if verdict not in ("ok", "no sample")]
    if options.check:
        return check(verdicts_of(options.names or list(CATALOGUE), options), results)
    if options.docs:
        (ROOT / "docs/operators.md").write_text(
            render(load(CONVERTED), load(SWEPT), torch.__version__.partition("+")[0])
        )
    else:
        due = failing if options.failing else [name for name in CATALOGUE if options.all or name not in results]
        run(verdicts_of(options.names or due, options), results, path)
    verdicts = Counter(verdict for verdict, *_ in results.values() if verdict != "no sample")
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()) + f", of {verdicts.total()}")
    return int("WRONG" in verdicts or "CRASH" in verdicts)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sys.exit(main())
