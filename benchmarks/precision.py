"""Accuracy, share and engine size at low precision, with default settings and 32 samples, beside the peers.

usage: precision.py [--peers PYTHON] [--keep DIR] [CASE...]

PYTHON is the interpreter of an environment that has onnxruntime, onnxconverter-common and nvidia-modelopt[onnx].
The peers get the same fixed graph, norms folded, and the same samples. Every result runs in the same emulator, on
inputs that none of them saw, and padded positions are not scored. Exits 1 if a needed figure is missed.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import precision_models
import precision_peers
import yaml
from precision_models import CASES, MORE_CASES

from pth2trt.pipeline.build import build_engine
from pth2trt.pipeline.checks.criteria import Criteria
from pth2trt.pipeline.checks.judge import OutputJudge
from pth2trt.pipeline.config import load_config
from pth2trt.pipeline.errors import Pth2trtError
from pth2trt.pipeline.graph.shapes.declared import read_declared
from pth2trt.pipeline.precision.measure.emulate import Emulator
from pth2trt.pipeline.precision.measure.share import share_of, weights_by_precision

CALIBRATION_SAMPLES = 32
COLUMNS = {"error": ".4f", "cosine": ".4f", "top1": ".1%", "share": ".1%", "engine_mb": ".0f", "kernels": "d"}
COLUMNS |= {"cpu_s": ".0f", "wall_s": ".0f", "peak_gb": ".1f"}
# A child starts with its parent's peak memory as its own, so a small process stands between.
METER = """
import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=sys.stderr).pid, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9)
sys.exit(bool(status))
"""


def timed(command, log):
    """Time, and the memory of the largest process, or the last error in the log if the command fails."""
    started = time.monotonic()
    with log.open("w") as stream:
        done = subprocess.run([sys.executable, "-c", METER, *command], stdout=subprocess.PIPE, stderr=stream)
    if done.returncode:
        errors = [line for line in log.read_text().splitlines() if "error" in line.lower()]
        return {"note": f"fails: {errors[-1][:100] if errors else 'with no message'}"}
    cpu, peak = map(float, done.stdout.split())
    return {"cpu_s": cpu, "wall_s": time.monotonic() - started, "peak_gb": peak}


class Trial:
    def __init__(self, case, folder):
        self.case, self.folder, self.out = case, folder, folder / "out"
        samples = case.samples(CALIBRATION_SAMPLES + case.held_out)
        np.savez(folder / "calibration.npz", **{name: rows[:CALIBRATION_SAMPLES] for name, rows in samples.items()})
        starts = range(CALIBRATION_SAMPLES, CALIBRATION_SAMPLES + case.held_out, 8)
        self.feeds = [{name: rows[start : start + 8] for name, rows in samples.items()} for start in starts]
        shutil.copy(precision_models.__file__, folder)
        (folder / "model.yaml").write_text(yaml.safe_dump(case.config(), sort_keys=False))
        self.config, self.wanted = load_config(folder / "model.yaml"), []

    def ours(self):
        command = [Path(sys.executable).with_name("pth2trt"), "run", self.folder / "model.yaml", "--out", self.out]
        cost = timed([*command, "--force"], self.folder / "pth2trt.log")
        if "note" in cost:
            return cost
        self.wanted = list(map(Emulator(read_declared(self.out / "model.fixed.onnx")).run, self.feeds))
        return cost | self.scored(self.out / f"model.{self.case.precision}.onnx")

    def peer(self, python, name):
        files = [self.out / "model.fixed.onnx", self.folder / "calibration.npz", self.folder / f"{name}.onnx"]
        cost = timed([python, precision_peers.__file__, name, *files], self.folder / f"{name}.log")
        return cost if "note" in cost else cost | self.scored(files[-1])

    def scored(self, graph):
        precision, engine, figures = self.case.precision, self.folder / "scored.engine", {}
        try:
            document = read_declared(graph)
            judge = OutputJudge(Criteria(precision, self.config.verify, {}, "attention_mask"))
            emulator = Emulator(document)
            for feed, want in zip(self.feeds, self.wanted, strict=True):
                judge.add("", feed, emulator.run(feed), want)
            figures = {"note": "NaN or infinity"} if judge.faults else judge.verdict().figures
            if not self.case.image_input:
                figures.pop("top1", None)
            figures["share"] = share_of(weights_by_precision(document.graph), precision)
            references = self.out / "model.references.npz"
            built = build_engine(graph, engine, precision, self.config.profile, self.config.build, references)
        except Pth2trtError as error:
            return figures | {"note": f"invalid: {error.diagnostics[0].message[:100]}"}
        return figures | {"engine_mb": engine.stat().st_size / 1e6, "kernels": built.kernels}


def show(case, tool, figures):
    cells = ("" if figures.get(key) is None else format(figures[key], form) for key, form in COLUMNS.items())
    print("|", " | ".join([case.repo, case.precision, tool, *cells, figures.get("note", "")]), "|", flush=True)


def misses(case, figures):
    for key, limit in case.needed.items():
        if key not in figures or (figures[key] > limit if key in ("error", "engine_mb") else figures[key] < limit):
            yield f"{case.repo}: {key} is {figures.get(key)}, and {limit} is needed"


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("cases", nargs="*", metavar="|".join(CASES | MORE_CASES))
    parser.add_argument("--peers")
    parser.add_argument("--keep", type=Path)
    options, missed = parser.parse_args(), []
    print("|", " | ".join(["model", "precision", "tool", *COLUMNS, "note"]), "|\n" + "|---" * (len(COLUMNS) + 4) + "|")
    for name in options.cases or CASES:
        case = (CASES | MORE_CASES)[name]
        with tempfile.TemporaryDirectory() as scratch:
            folder = (options.keep or Path(scratch)).resolve() / name
            folder.mkdir(parents=True, exist_ok=True)
            trial = Trial(case, folder)
            show(case, "pth2trt", figures := trial.ours())
            missed += misses(case, figures)
            for peer in precision_peers.PEERS.get(case.precision, []) if options.peers and trial.wanted else []:
                show(case, peer.__name__, trial.peer(options.peers, peer.__name__))
    sys.exit("\n".join(missed) or 0)


if __name__ == "__main__":
    main()
