"""Runs the engine of every corpus case and example on this machine's GPU, through `pth2trt run --require-gpu`.

usage: gpu_engines.py [--jobs N] [--limit SECONDS] [--results FILE] [--keep DIR] [PATTERN...]

A PATTERN, such as `models/*` or `*:int8`, chooses among the names `GROUP/CASE:PRECISION`. Each result is written as it
comes. Exits 1 unless every engine passed its check.
"""

import argparse
import fnmatch
import json
import os
import runpy
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import yaml
from gpu_support import PROJECT, describe_machine, run_pth2trt

PRECISION_MODELS = Path(__file__).with_name("gpu_precision_models.py")
NEEDS_NETWORK = {"resnet18"}


def runs(folder):
    """The name, config and precision of each run, those that take longest first."""
    for config in sorted(PROJECT.glob("configs/*.yaml")):
        precisions = yaml.safe_load(config.read_text())["precision"]
        if config.stem not in NEEDS_NETWORK:
            for precision in [precisions] if isinstance(precisions, str) else precisions:
                yield f"examples/{config.stem}", config, precision
    for case in sorted(PROJECT.glob("tests/corpus/*/*.py"), key=lambda path: (path.parent.name != "models", path)):
        name, found = f"{case.parent.name}/{case.stem}", runpy.run_path(str(case))
        if "REFUSED_AT" in found:
            continue
        dims = found.get("DIMS", {})
        bounds = {dim: dict(zip(("min", "opt", "max", "step"), sizes, strict=False)) for dim, sizes in dims.items()}
        config = write(folder, name, {"model": {"factory": f"{case}:Model"}, "inputs": found["INPUTS"], "dims": bounds})
        for precision in ("fp32", "fp16") if case.parent.name == "models" else ("fp32",):
            yield name, config, precision
    for model, shape in {"convolutions": ["batch", 32, 16, 16], "transformer": ["batch", 32, 64]}.items():
        keys = {
            "model": {"factory": f"{PRECISION_MODELS}:{model}"},
            "inputs": {"x": {"shape": shape}},
            "dims": {"batch": {"min": 1, "opt": 4, "max": 8}},
            "data": {"factory": f"{PRECISION_MODELS}:samples", "args": [shape[1:]]},
        }
        config = write(folder, f"precisions/{model}", keys)
        for precision in ("fp16", "bf16", "int8", "fp8"):
            yield f"precisions/{model}", config, precision


def write(folder, name, keys):
    path = folder / name / "model.yaml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(keys))
    return path


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--limit", type=float, default=300)
    parser.add_argument("--results", type=Path, default=Path(__file__).with_suffix(".json"))
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    document = {"machine": describe_machine(), "results": {}}
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        folder, started = (options.keep or Path(scratch)).resolve(), {}
        for name, config, precision in runs(folder):
            if any(fnmatch.fnmatch(f"{name}:{precision}", pattern) for pattern in options.patterns):
                future = pool.submit(run_pth2trt, config, precision, folder / name / precision, options.limit)
                started[future] = f"{name}:{precision}"
        if not started:
            parser.error("no name matches")
        for future in as_completed(started):
            result = future.result()
            document["results"] = dict(sorted({**document["results"], started[future]: result}.items()))
            options.results.write_text(json.dumps(document, indent=1) + "\n")
            print(f"{started[future]:<50}{result['status']:<12}{result['summary']}", flush=True)
    passed = sum(result["status"] == "passed" for result in document["results"].values())
    print(f"{passed} passed, {len(started) - passed} failed")
    return passed < len(started)


if __name__ == "__main__":
    sys.exit(main())
