import argparse
import io
import json
import os
import pickle
import struct
import tarfile
from collections import OrderedDict
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from pth2trt.pipeline.capture.loading import load_model
from support.repos import refusal

NET = """
from torch import nn

def net(width=5):
    return nn.Sequential(nn.Linear(4, width), nn.BatchNorm1d(width), nn.Linear(width, 2))
"""
X = torch.linspace(-1, 1, 12).reshape(3, 4)


def trained(seed=1):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Linear(5, 2))
    model(torch.randn(8, 4))
    return model.eval()


def load(repo, weights="w.pth", code=NET, **model):
    repo.write("net.py", code)
    return load_model(repo.config(model={"factory": "net.py:net", "weights": weights, **model}))


def prefixed(state, prefix):
    return {prefix + key: value for key, value in state.items()}


class Hyperparameters(dict):
    pass


LAYOUTS = {
    "plain": lambda s: s,
    "nested": lambda s: {"run": {"anything": s}, "epoch": 3},
    "in a tuple": lambda s: (s, 3),
    "data parallel": lambda s: prefixed(s, "module."),
    "compiled": lambda s: prefixed(s, "_orig_mod.module."),
    "compiled inside": lambda s: {key.replace("0.", "0._orig_mod."): value for key, value in s.items()},
    "lightning": lambda s: {"state_dict": prefixed(s, "model."), "hyper_parameters": Hyperparameters(a=Path("x"))},
    "averaged": lambda s: {**prefixed(s, "module."), "n_averaged": torch.tensor(3)},
    "beside plain values": lambda s: {**s, "epoch": 3},
    "old batch norm": lambda s: {key: value for key, value in s.items() if "tracked" not in key},
    "numpy weights": lambda s: {key: value.numpy() for key, value in s.items()},
    "parameters": lambda s: {k: nn.Parameter(v, requires_grad=False) for k, v in s.items()},
    "whole module": lambda s: {"model": trained(), "ema": None},
    "training state": lambda s: {
        "net": s,
        "optimizer": {"state": {0: {"exp_avg": torch.ones(5, 4)}}, "param_groups": [{"lr": 0.1}]},
        "args": argparse.Namespace(lr=0.1, device=torch.device("cuda:1")),
        "best": np.float64(0.9),
        "rng": np.random.RandomState(0),
        "names": np.array(["a", None]),
    },
}
FORMATS = {"zip": {}, "legacy": {"_use_new_zipfile_serialization": False}, "protocol 4": {"pickle_protocol": 4}}


@pytest.mark.parametrize("options", FORMATS.values(), ids=FORMATS)
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_weights_are_found_with_no_setting(repo, layout, options):
    torch.save(layout(trained().state_dict()), repo / "w.pth", **options)
    loaded = load(repo)
    assert torch.equal(loaded.model(X), trained()(X))
    assert not loaded.warnings


@pytest.mark.parametrize("options", FORMATS.values(), ids=FORMATS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_saved_on_cuda(repo, dtype, options):
    with patch("torch.serialization.location_tag", lambda storage: "cuda:3"):
        torch.save(trained().to(dtype).state_dict(), repo / "w.pth", **options)
    assert b"cuda:3" in (repo / "w.pth").read_bytes()
    assert torch.equal(load(repo).model(X), trained().to(dtype).float()(X))


def test_a_plain_pickle(repo):
    (repo / "w.pth").write_bytes(pickle.dumps(trained().state_dict()))
    assert torch.equal(load(repo).model(X), trained()(X))


def test_the_tar_format_of_the_first_releases(repo):
    weight = torch.arange(8.0).reshape(2, 4)

    class ByKey(pickle.Pickler):
        def persistent_id(self, value):
            return "2" if value is weight else None

    def pickled(*values):
        return b"".join(pickle.dumps(value, 2) for value in values)

    ByKey(contents := io.BytesIO(), 2).dump(OrderedDict(weight=weight))
    members = {
        "storages": pickled(1, (1, "cpu", torch.FloatStorage)) + struct.pack("<q8f", 8, *range(8)) + pickled([]),
        "tensors": pickled(1, (2, 1, torch.FloatTensor)) + struct.pack("<ii5q", 2, 0, 2, 4, 4, 1, 0),
        "pickle": contents.getvalue(),
    }
    with tarfile.open(repo / "w.pth", "w") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    code = "from torch import nn\nnet = nn.Linear(4, 2, bias=False)"
    assert torch.equal(load(repo, code=code).model.weight, weight)


@pytest.mark.parametrize("name", ["w.safetensors", "w.pth"])
def test_safetensors_under_any_name(repo, name):
    save_file(trained().state_dict(), repo / name)
    assert torch.equal(load(repo, name).model(X), trained()(X))


@pytest.mark.parametrize("name", ["hub", "hub/model.safetensors.index.json", "hub/model-00002-of-00002.safetensors"])
def test_shards(repo, name):
    state = trained().state_dict()
    homes = {key: f"model-0000{1 + (key[0] == '2')}-of-00002.safetensors" for key in state}
    for shard in set(homes.values()):
        save_file({key: state[key] for key in state if homes[key] == shard}, repo / f"hub/{shard}")
    repo.write("hub/model.safetensors.index.json", json.dumps({"weight_map": homes}))
    repo.write("hub/._model.safetensors.index.json", "what macOS leaves")
    assert torch.equal(load(repo, name).model(X), trained()(X))
    (repo / "hub/model-00001-of-00002.safetensors").unlink()
    assert "1 of 2 shards are missing, first model-00001" in refusal(load, repo, name)


def test_a_tied_weight_is_stored_once(repo):
    save_file({"0.weight": torch.eye(4)}, repo / "w.pth")
    code = """
        from torch import nn
        net = nn.Sequential(nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False))
        net[1].weight = net[0].weight
    """
    assert torch.equal(load(repo, code=code).model(X), X)


WEIGHT_NORMS = ["nn.utils.weight_norm", "nn.utils.parametrizations.weight_norm", "(lambda layer, dim: layer)"]


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("dim", [0, 1, None])
@pytest.mark.parametrize("saved", WEIGHT_NORMS)
@pytest.mark.parametrize("built", WEIGHT_NORMS)
def test_weight_norm_in_any_spelling(repo, saved, built, dim):
    original = nn.Sequential(eval(saved)(nn.Linear(4, 3), dim=dim))
    for parameter in original.parameters():
        parameter.data.uniform_(0.5, 2)
    torch.save(prefixed(original.state_dict(), "generator."), repo / "w.pth")
    code = f"from torch import nn\nnet = nn.Sequential({built}(nn.Linear(4, 3), dim={dim}))"
    torch.testing.assert_close(load(repo, code=code).model(X), original(X))


@pytest.mark.parametrize(
    ("layout", "keys"),
    [
        (lambda a, b: {"model": a, "ema": b}, ("model", "ema")),
        (lambda a, b: {"model": a, "ema": {"module": b, "updates": 4}}, ("model", "ema")),
        (lambda a, b: {"state_dict": {**prefixed(a, "net."), **prefixed(b, "ema.")}}, ("state_dict.net", "ema")),
        (lambda a, b: {**a, **prefixed(b, "ema.")}, (".", "ema")),
    ],
)
def test_two_sets_that_fit_must_be_chosen_between(repo, layout, keys):
    torch.save(layout(trained(1).state_dict(), trained(2).state_dict()), repo / "w.pth")
    said = refusal(load, repo)
    assert "2 sets of weights" in said and "weights_key" in said and "ema" in said
    for seed, key in enumerate(keys, 1):
        loaded = load(repo, weights_key=key)
        assert torch.equal(loaded.model(X), trained(seed)(X))
        assert not loaded.warnings
    assert "no weights under `best`" in refusal(load, repo, weights_key="best")


def test_a_second_set_of_other_shapes_is_no_rival(repo):
    teacher = nn.Sequential(nn.Linear(4, 9), nn.BatchNorm1d(9), nn.Linear(9, 2))
    torch.save({"teacher": teacher.state_dict(), "student": trained().state_dict()}, repo / "w.pth")
    assert torch.equal(load(repo).model(X), trained()(X))


def test_a_wrapper_takes_the_weights_of_the_model_inside(repo):
    torch.save(trained().state_dict(), repo / "w.pth")
    code = NET + "net = nn.Sequential(nn.Identity(), nn.DataParallel(net()))"
    assert torch.equal(load(repo, code=code).model(X), trained()(X))


def test_a_model_made_on_the_meta_device(repo):
    torch.save(trained().half().state_dict(), repo / "w.pth")
    code = NET + "import torch\ndef net(make=net):\n    with torch.device('meta'):\n        return make()"
    assert torch.equal(load(repo, code=code).model(X), trained().half().float()(X))
    assert "meta device" in refusal(load, repo, None, code)


def test_a_module_may_upgrade_its_old_keys(repo):
    torch.save({"module.gain": torch.tensor(3.0), "module.shift": torch.tensor(1.0)}, repo / "w.pth")
    code = """
        import torch
        class net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("scale", torch.tensor(0.0))
                self.register_buffer("shift", torch.tensor(0.0))
            def _load_from_state_dict(self, state, prefix, *rest):
                state["scale"] = state.pop("gain")
                super()._load_from_state_dict(state, prefix, *rest)
    """
    assert load(repo, code=code).model.scale == 3


def test_every_misfit_is_listed_at_once(repo):
    state = trained().state_dict()
    del state["2.bias"]
    torch.save({**state, "0.weight": torch.ones(7, 4), "aux.weight": torch.ones(1)}, repo / "w.pth")
    said = refusal(load, repo)
    assert "missing 1 key" in said and "2.bias" in said
    assert "0.weight is [7, 4] in the file and [5, 4] in the model" in said
    assert "1 unexpected key" in said and "ignore_keys: [aux.*]" in said


def test_unexpected_keys_can_be_ignored_by_name(repo):
    torch.save(prefixed({**trained().state_dict(), "aux.weight": torch.ones(1)}, "module."), repo / "w.pth")
    assert "aux.weight" in refusal(load, repo)
    assert torch.equal(load(repo, ignore_keys="aux.*").model(X), trained()(X))


def test_keys_outside_the_prefix_get_a_warning(repo):
    torch.save({**prefixed(trained().state_dict(), "model."), "loss.weight": torch.ones(2)}, repo / "w.pth")
    (warning,) = load(repo).warnings
    assert warning.notes == ("loss.weight",)


def test_values_that_would_load_as_nonsense(repo):
    state = trained().state_dict()
    torch.save({**state, "0.weight": torch.ones(5, 4, dtype=torch.int8)}, repo / "w.pth")
    assert "0.weight is torch.int8" in refusal(load, repo)
    torch.save({**state, "0.bias": torch.full((5,), torch.nan)}, repo / "w.pth")
    assert "NaN" in load(repo).warnings[0].message


def saved(value=None, **options):
    torch.save(trained().state_dict() if value is None else value, stream := io.BytesIO(), **options)
    return stream.getvalue()


def flipped(data):
    at = data.index(trained()[0].weight.detach().numpy().tobytes())
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def as_safetensors():
    from safetensors.torch import save

    return save(trained().state_dict())


FAULTS = {
    "is empty": lambda: b"",
    "Git LFS pointer": lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "HTML page": lambda: b"\n<!DOCTYPE html><html><title>Sign in</title>",
    "is a text file": lambda: b"Entry not found",
    "is truncated: it stops after 900 bytes, before": lambda: saved()[:900],
    "is truncated: it stops after 300": lambda: saved(_use_new_zipfile_serialization=False)[:300],
    "is truncated: it stops": lambda: saved(_use_new_zipfile_serialization=False)[:-9],
    "is truncated: it has": lambda: as_safetensors()[:-1],
    "fails its CRC check": lambda: flipped(saved()),
    "compressed archive": lambda: b"\x1f\x8b\x08" + bytes(40),
    "holds no tensors": lambda: saved({"epoch": 3}),
    "none of the model's keys": lambda: saved({"other.gamma": torch.ones(1)}),
    "is not a PyTorch, safetensors or ONNX file": lambda: bytes(range(200, 255)),
}


@pytest.mark.parametrize("message", FAULTS)
def test_each_fault_has_its_own_message(repo, message):
    (repo / "w.pth").write_bytes(FAULTS[message]())
    assert message in refusal(load, repo)


def test_a_mistyped_path(repo):
    (repo / "runs/best.pth").write_bytes(saved())
    assert "did you mean best.pth?" in refusal(load, repo, "runs/best.pt")
    assert torch.equal(load(repo, "runs\\best.pth").model(X), trained()(X))


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("options", FORMATS.values(), ids=FORMATS)
def test_pickled_code_does_not_run(repo, options):
    torch.save({"model": trained().state_dict(), "hook": MakesFolder(repo / "ran")}, repo / "w.pth", **options)
    assert torch.equal(load(repo).model(X), trained()(X))
    assert not (repo / "ran").exists()
