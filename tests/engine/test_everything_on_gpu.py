"""Every example and every case of the corpus, run and timed on the GPU: the larger part of `make test-gpu`."""

from pathlib import Path

import pytest

import pth2trt
from pth2trt.pipeline.tools.bench import bench

pytestmark = [pytest.mark.gpu, pytest.mark.slow]

PROJECT = Path(__file__).parents[2]


def confirm(config, module=None, **options):
    result = pth2trt.run(config, module, require_gpu=True, **options)
    checks = [check for check in result.checks if check.name == "engine"]
    assert {check.status for check in checks} == {"passed"}
    timed = bench(result.folder, seconds=0.2)
    assert {timing.precision for timing in timed.timings} == result.engines.keys()
    print(*(f"{check.precision}: {check.summary}" for check in checks), timed.text(), sep="\n")


@pytest.mark.parametrize("config", sorted(PROJECT.glob("configs/*.yaml")), ids=lambda path: path.stem)
def test_example(config, tmp_path):
    confirm(config, out=tmp_path)


@pytest.mark.parametrize(
    "case", sorted(PROJECT.glob("tests/corpus/*/*.py")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_corpus_case(case, tmp_path):
    from support.convert import load_case

    module, inputs, dims = load_case(case)
    bounds = {name: dict(zip(("min", "opt", "max", "step"), sizes, strict=False)) for name, sizes in dims.items()}
    precision = ["fp32", "fp16"] if case.parent.name == "models" else ["fp32"]
    confirm({"inputs": inputs, "dims": bounds}, module, out=tmp_path, precision=precision)


@pytest.mark.parametrize("precision", ["fp16", "bf16", "int8", "fp8"])
def test_precision(precision, tmp_path):
    import numpy as np
    import torch
    from torch import nn

    torch.manual_seed(0)
    convolutions = [layer for _ in range(3) for layer in (nn.Conv2d(32, 32, 3, padding=1), nn.ReLU())]
    module = nn.Sequential(*convolutions, nn.Flatten(2), nn.Linear(256, 64), nn.ReLU(), nn.Linear(64, 32))
    np.savez(tmp_path / "data.npz", x=np.random.default_rng(0).standard_normal((256, 32, 16, 16), np.float32))
    config = {
        "inputs": {"x": {"shape": ["batch", 32, 16, 16]}},
        "dims": {"batch": {"min": 1, "opt": 4, "max": 8}},
        "data": str(tmp_path / "data.npz"),
    }
    confirm(config, module, out=tmp_path / "out", precision=[precision])
