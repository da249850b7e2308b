"""Peak memory of each stage on a model with large weights, and on a large profile.

usage: large_models.py [GIGABYTES]      (3 by default; it needs about six times that on disk)

A stage's figure is the peak resident size of its largest process, with mapped files counted.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROGRAM = Path(sys.executable).with_name("pth2trt")
WIDTH = 4096
MODELS = f"""
import torch
from torch import nn

def wide(layers):
    blocks = (nn.Sequential(nn.Linear({WIDTH}, {WIDTH}), nn.LayerNorm({WIDTH})) for _ in range(layers))
    return nn.Sequential(*blocks)

def convolutional():
    return nn.Sequential(
        nn.Conv2d(3, 32, 3, 2, 1), nn.ReLU(), nn.Conv2d(32, 32, 3, 2, 1), nn.ReLU(), nn.Conv2d(32, 4, 1)
    )
"""


def measure(folder, *arguments):
    started = time.perf_counter()
    process = subprocess.Popen([PROGRAM, *arguments, "model.yaml", "-q"], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    return usage.ru_maxrss * 1024, time.perf_counter() - started, os.waitstatus_to_exitcode(status)


def report(folder, config, stages, weights=None):
    (folder / "model.yaml").write_text(json.dumps(config))
    for stage in stages:
        peak, seconds, code = measure(folder, *stage.split())
        ratio = f"{peak / weights:5.2f} x the weights" if weights else ""
        print(f"  {stage:14} {peak / 1e9:5.2f} GB {ratio} {seconds:5.0f} s  exit {code}", flush=True)


def large_weights(folder, gigabytes):
    layers = round(gigabytes * 1e9 / (4 * WIDTH**2))
    save = f"import net, torch; torch.save(net.wide({layers}).state_dict(), 'weights.pth')"
    subprocess.run([sys.executable, "-c", save], cwd=folder, check=True)
    weights = (folder / "weights.pth").stat().st_size
    print(f"{weights / 1e9:.2f} GB of weights")
    config = {
        "model": {"factory": "net.py:wide", "args": [layers], "weights": "weights.pth"},
        "inputs": {"x": {"shape": ["batch", WIDTH]}},
        "dims": {"batch": {"min": 1, "opt": 2, "max": 4}},
    }
    report(folder, config, ["export", "fix", "build", "verify", "fix --fp16"], weights)


def large_profile(folder):
    print("batch 64 at 1024x1024")
    side = {"min": 64, "opt": 256, "max": 1024}
    config = {
        "model": {"factory": "net.py:convolutional"},
        "inputs": {"x": {"shape": ["batch", 3, "height", "width"]}},
        "dims": {"batch": {"min": 1, "opt": 8, "max": 64}, "height": side, "width": side},
    }
    report(folder, config, ["build", "verify"])


if __name__ == "__main__":
    for benchmark in (large_profile, lambda folder: large_weights(folder, float(next(iter(sys.argv[1:]), 3)))):
        with tempfile.TemporaryDirectory() as scratch:
            (Path(scratch) / "net.py").write_text(MODELS)
            benchmark(Path(scratch))
