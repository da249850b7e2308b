"""The output folder may hold the checkpoint, the code and the data: they count, and our own files there do not."""

import numpy as np
import pytest

import pth2trt


def test_everything_in_one_folder_beside_the_config(repo, monkeypatch):
    def write_data(seed):
        np.savez(out / "a.npz", image=np.random.default_rng(seed).random((4, 3, 8, 8), dtype="float32"))

    def stale():
        with pytest.raises(pth2trt.ConversionError, match="is stale") as caught:
            pth2trt.verify(config, out=out)
        return str(caught.value)

    config, out = repo.path / "model.yaml", repo.path / "run"
    out.mkdir()
    repo.edit("net.py", "import json\n", "import json, os\n\nos.listdir('run'), os.getenv('NET_TOKEN')\n")
    repo.configure("data: run/*.npz")
    for name in ("net.py", "gain.json", "weights.safetensors"):
        (repo.path / name).rename(out / name)
    repo.edit("model.yaml", "net.py:Net, weights: weights.safetensors", "run/net.py:Net, weights: run")
    write_data(0)
    monkeypatch.setenv("NET_TOKEN", "a-secret")
    pth2trt.run(config, out=out)
    repo.run("package", "run", "--triton")
    assert set(repo.actions("build", "model.yaml", "--out", "run", env={"TERM": "new"}).values()) == {"up to date"}
    assert not [path for path in out.rglob("*") if path.is_file() and b"a-secret" in path.read_bytes()]

    for name in ("net.py", "gain.json", "weights.safetensors", "a.npz"):
        original = (out / name).read_bytes()
        (out / name).write_bytes(original + b"\n")
        assert f"run/{name} changed" in stale()
        (out / name).write_bytes(original)
    monkeypatch.delenv("NET_TOKEN")
    assert "environment variable NET_TOKEN changed" in stale()
    assert set(repo.actions("build", out.rename(repo.path / "moved")).values()) == {"up to date"}


def test_another_checkpoint_takes_over_in_the_folder_that_weights_names(repo):
    import torch
    from safetensors.torch import load_file

    (repo.path / "checkpoint").mkdir()
    torch.save(load_file(repo.path / "weights.safetensors"), repo.path / "checkpoint/pytorch_model.bin")
    repo.edit("model.yaml", "weights.safetensors", "checkpoint")
    repo.run("export", "model.yaml")
    (repo.path / "weights.safetensors").rename(repo.path / "checkpoint/model.safetensors")
    assert "stale: model.safetensors changed" in repo.run("verify", "model.yaml", exits=1).stderr
