"""The architectures of timm and transformers, through pth2trt and through PyTorch's two exporters. Needs no GPU.

usage: architectures.py [LIBRARY/NAME... | --every N [--start K] | --failing] [--route ROUTE]... [--again] [--docs]

It runs what has no stored result, or with `--again` all that is named. The routes are pth2trt, dynamo and torchscript.
`--failing` runs pth2trt again where it did not convert. `--docs` only writes docs/architectures.md.
"""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

import torch
from architectures_catalogue import CATALOGUE, VERSIONS, Case, LeftOut, case_of
from architectures_page import LEFT_OUT, ROUTES, render
from forks import Limits, results_of
from stock_route import builds, export_stock, first_difference
from stored import load, store
from whole_route import convert

from pth2trt.pipeline.config import Config
from pth2trt.pipeline.errors import Pth2trtError

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "benchmarks/architectures.json"
LIMITS = Limits(cpu_seconds=300, wall_seconds=1500, per_fork=1)


def ours(case: Case, folder: Path) -> list[str]:
    try:
        graph = convert(case.module, case.config, folder)
    except Pth2trtError as error:
        return ["refused", error.diagnostics[0].message]
    difference = first_difference(graph, case.module, case.config.profile)
    return ["WRONG", difference] if difference else ["ok", ""]


def stock(case: Case, dynamo: bool, folder: Path) -> list[str]:
    graph, profile = folder / "stock.onnx", case.config.profile
    try:
        export_stock(case.module, profile, dynamo, graph)
    except Exception:
        return ["does not export", ""]
    if not builds(graph, profile):
        return ["does not build", ""]
    difference = first_difference(graph, case.module, profile)
    return ["wrong", difference] if difference else ["ok", ""]


def judge(job: str) -> list[str]:
    library, name, route = job.split("/")
    try:
        case = case_of(library, name)
    except LeftOut as error:
        return [LEFT_OUT, str(error)]
    with tempfile.TemporaryDirectory() as folder:
        return ours(case, Path(folder)) if route == "pth2trt" else stock(case, route == "dynamo", Path(folder))


def warm_up() -> None:
    """Imports and tables that every fork would otherwise make for itself."""
    import transformers.modeling_utils  # noqa: F401

    with tempfile.TemporaryDirectory() as folder:
        convert(torch.nn.Linear(2, 2), Config.from_dict({"inputs": {"x": {"shape": [2]}}}), Path(folder), build=False)


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--route", action="append", choices=ROUTES)
    for flag in ("--failing", "--again", "--docs"):
        parser.add_argument(flag, action="store_true")
    options, results = parser.parse_args(), load(RESULTS)
    known = {library: [f"{library}/{name}" for name in names] for library, names in CATALOGUE.items()}
    if unknown := set(options.names).difference(*known.values()):
        parser.error(f"not in the catalogue: {', '.join(sorted(unknown))}")
    if options.docs:
        versions = {**VERSIONS, "torch": torch.__version__.partition("+")[0]}
        (ROOT / "docs/architectures.md").write_text(render(results, CATALOGUE, versions), encoding="utf-8")
        return 0

    def verdict_of(name: str, route: str) -> str | None:
        return results.get(name, {}).get(route, [None])[0]

    names = options.names or [name for each in known.values() for name in each[options.start :: options.every]]
    for route in ["pth2trt"] if options.failing else options.route or ROUTES:
        if options.failing:
            due = [name for name in names if verdict_of(name, route) not in (None, "ok", LEFT_OUT)]
        else:
            due = [name for name in names if options.again or not verdict_of(name, route)]
        jobs = [f"{name}/{route}" for name in due if route == "pth2trt" or verdict_of(name, "pth2trt") != LEFT_OUT]
        for job, result, seconds in results_of(judge, jobs, warm_up, LIMITS):
            verdict, reason = ("no answer", result) if isinstance(result, str) else result
            row = results.setdefault(job.rpartition("/")[0], {})
            row[route] = [verdict, " ".join(reason.split())[:160], round(seconds)]
            store(results, RESULTS)
            print(job, *row[route], flush=True)
    return int(any(verdict_of(name, "pth2trt") in ("WRONG", "no answer") for name in names))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sys.exit(main())
