import subprocess
import sys

import pytest

import pth2trt


def test_every_public_name_resolves_and_none_is_imported_early():
    code = "import sys, pth2trt; print([m for m in sys.modules if m.startswith('pth2trt.')])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
    assert [getattr(pth2trt, name).__name__ for name in pth2trt.__all__] == pth2trt.__all__


def test_a_config_file_gives_a_result(repo):
    result = pth2trt.build(repo.path / "model.yaml")
    assert result.engines == {"fp32": repo.out / "model.fp32.engine"}
    assert {check.name for check in result.checks if check.status == "passed"} >= {"export", "fix", "profile"}


def test_failures_are_raised(repo):
    with pytest.raises(pth2trt.InputError, match="there is no model"):
        pth2trt.run({"inputs": {"x": [1, 2]}}, out=repo.path / "other")
    with pytest.raises(TypeError, match="precison"):
        pth2trt.run(repo.path / "model.yaml", precison="fp16")
    (repo.out / "model.fp32.engine").unlink()
    with pytest.raises(pth2trt.ConversionError, match="missing"):
        pth2trt.verify(repo.out)


def test_a_live_module_is_exported_each_time(tmp_path):
    import torch

    torch.manual_seed(0)
    model = torch.nn.Linear(4, 3)
    config = {"inputs": {"x": {"shape": ["batch", 4]}}, "dims": {"batch": {"min": 1, "opt": 2, "max": 8}}}
    lines = []
    first = pth2trt.run(config, model, out=tmp_path, progress=lines.append)
    assert first.engines["fp32"].stat().st_size > 1000 and "build fp32" in lines

    with torch.no_grad():
        model.weight += 1
    second = pth2trt.export(config, model, out=tmp_path)
    assert second.manifest["artifacts"]["model.onnx"] != first.manifest["artifacts"]["model.onnx"]
