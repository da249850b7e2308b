import sys

import onnx
import pytest
import torch
from torch import nn

from pth2trt.pipeline.capture.loading import load_model, without_gpu
from pth2trt.pipeline.config.user_code import resolve
from support.repos import refusal

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
X = torch.linspace(-1, 1, 8).reshape(2, 4)


def net(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, 3), nn.Dropout(0.5))


def from_code(repo, code, **model):
    repo.write("net.py", code)
    return load_model(repo.config(model={"factory": "net.py:make", **model}))


def from_file(repo, name, **model):
    return load_model(repo.config(model={"file": name, **model})).model


@pytest.mark.parametrize("convert", [torch.jit.script, lambda model: torch.jit.trace(model.eval(), X)])
def test_torchscript(repo, convert):
    convert(net()).save(repo / "m.pt")
    assert torch.equal(from_file(repo, "m.pt")(X), net().eval()(X))
    assert "is a TorchScript model" in refusal(from_code, repo, "import torch\nmake = torch.nn.ReLU", weights="m.pt")


def test_an_exported_program(repo):
    torch.export.save(torch.export.export(net().eval(), (X,)), repo / "m.pt2")
    (repo / "m.pt2").rename(repo / "m.bin")
    assert torch.equal(from_file(repo, "m.bin").module()(X), net().eval()(X))


def test_onnx_and_its_external_data(repo):
    text = '<ir_version: 9, opset_import: ["": 20]> g (float[1,4] x) => (float[1,4] y) { y = Add(x, w) }'
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(X[0].numpy(), "w"))
    onnx.save(model, repo / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    assert from_file(repo, "m.onnx") == repo / "m.onnx"
    (repo / "m.data").write_bytes(b"12")
    assert "m.data, which is truncated" in refusal(from_file, repo, "m.onnx")
    (repo / "m.data").unlink()
    assert "m.data, which is missing" in refusal(from_file, repo, "m.onnx")
    (repo / "m.onnx").write_bytes((repo / "m.onnx").read_bytes()[:30])
    assert "is truncated" in refusal(from_file, repo, "m.onnx")


def test_a_pickled_module_needs_trust(repo):
    repo.write("layers.py", "import torch\nclass Twice(torch.nn.Module):\n    def forward(self, x): return 2 * x")
    torch.save(resolve("layers.py:Twice", repo.folder)(), repo / "m.pt")
    del sys.modules["layers"]
    assert "pickled module (layers.Twice)" in (said := refusal(from_file, repo, "m.pt")) and "trust: true" in said
    assert "layers" not in sys.modules
    assert torch.equal(from_file(repo, "m.pt", trust=True)(X), 2 * X)


def test_a_trainer_s_file_with_two_halved_modules(repo):
    torch.save({"model": net(1).half(), "ema": net(2).half(), "epoch": 9}, repo / "m.pt")
    assert "holds 2 models: model, ema" in refusal(from_file, repo, "m.pt", trust=True)
    assert torch.equal(from_file(repo, "m.pt", trust=True, weights_key="ema")(X), net(2).half().float().eval()(X))


def test_a_factory_s_half_model_is_widened_before_its_weights_load(repo):
    torch.save(net()[0].state_dict(), repo / "w.pth")
    loaded = from_code(repo, "import torch\ndef make(): return torch.nn.Linear(4, 3).bfloat16()", weights="w.pth")
    assert torch.equal(loaded.model(X), net()[0](X))
    assert "precision: bf16" in loaded.warnings[0].help


def test_a_model_that_casts_to_half_itself_is_left_alone(repo):
    code = """
        import torch
        class Net(torch.nn.Linear):
            def forward(self, x):
                return super().forward(x.half())
        make = Net(4, 3).half()
    """
    assert from_code(repo, code).model(X).dtype == torch.float16


def test_a_state_dict_is_not_a_model_file(repo):
    torch.save(net().state_dict(), repo / "m.pt")
    assert "holds weights alone" in refusal(from_file, repo, "m.pt", trust=True)


def test_a_factory_may_return_a_path(repo):
    torch.jit.script(net()).save(repo / "m.pt")
    assert torch.equal(from_code(repo, "def make(): return 'm.pt'").model(X), net().eval()(X))


@pytest.mark.parametrize(
    ("body", "random"),
    [
        ("", "4 of 4"),
        ("m.load_state_dict(ones)", None),
        ("m.load_state_dict(ones, assign=True)", None),
        ("for p in m.parameters(): p.data = torch.ones_like(p)", None),
        ("for p in m.parameters(): p.data[:] = 1", None),
        ("m.load_state_dict(ones); m[1] = nn.Linear(4, 9)", "2 of 4 parameter tensors, first `1.weight`"),
        ("m.load_state_dict(ones); m[0].bias = nn.Parameter(0.02 * torch.randn(4))", "1 of 4"),
        ("m.load_state_dict(ones); nn.init.trunc_normal_(m[0].bias)", "1 of 4"),
        ("m = copy.deepcopy(m).double().cuda()", "4 of 4"),
        ("m = nn.Embedding(5, 2, padding_idx=0)", "1 of 1"),
        ("m = torch.jit.trace(m, torch.ones(1, 4))", "4 of 4"),
        ("m = nn.ReLU()", None),
    ],
)
def test_the_warning_for_a_random_start(repo, body, random):
    code = f"""
        import copy, torch
        from torch import nn
        def make():
            m = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 2))
            ones = {{key: torch.ones(value.shape) for key, value in m.state_dict().items()}}
            {body}
            return m
    """
    assert [random in warning.message for warning in from_code(repo, code).warnings] == [True] * bool(random)


def test_a_random_start_is_the_same_in_every_run(repo):
    code = "import torch\ndef make(): return torch.nn.Linear(4, 2)"
    assert torch.equal(from_code(repo, code).model.weight, from_code(repo, code).model.weight)


def test_code_written_for_a_gpu(repo):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("torch.serialization.location_tag", lambda storage: "cuda:0")
        torch.save(torch.ones(4), repo / "ones.pt")
    code = """
        import pathlib, torch
        torch.cuda.set_device(0)
        torch.set_default_device("cuda")
        DEVICE = torch.device("cuda:0")

        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.norm = torch.nn.LayerNorm(4, device="cuda")
                self.ones = torch.load(pathlib.Path(__file__).with_name("ones.pt"))

            def forward(self, x):
                a = torch.ones(4).cuda(non_blocking=True) + torch.ones(4, device=DEVICE) + torch.ones(4).to(0)
                b = torch.cuda.FloatTensor([1]) + torch.ones(1).type("torch.cuda.FloatTensor")
                c = torch.tensor(1.0, device=torch.cuda.current_device()) + torch.ones(1).pin_memory().to("cuda")
                torch.cuda.synchronize()
                return x.to(DEVICE, torch.float32) + a + b + c + self.ones

        def make():
            return torch.nn.DataParallel(Net().cuda().to(DEVICE).to(device="cuda"))
    """
    untouched = torch.load, torch.cuda.FloatTensor
    model = from_code(repo, code).model
    assert type(model).__name__ == "Net"
    with without_gpu():
        torch.testing.assert_close(model(X), X + 8)
    assert (torch.load, torch.cuda.FloatTensor) == untouched


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import sys\n\nsys.exit(0)", "net.py:3: importing net.py called sys.exit(0)"),
        ("def make():\n    exit()", "net.py:2: net.py:make called sys.exit()"),
        ("def make():\n    raise ValueError('no')", "net.py:2: net.py:make raised ValueError: no"),
        ("import torch\ndef make():\n    return torch.nn.Conv2d(3, 4, 1, groups=2)", "net.py:3: net.py:make raised"),
        ("\nx = 1\ndef make(:\n    pass", "net.py:2: importing net.py raised SyntaxError"),
        ("import not_installed_anywhere", "install `not_installed_anywhere`"),
        ("def maker(): pass", "did you mean `maker`?"),
        ("def make(): pass", "gave None, not a torch.nn.Module"),
        ("def make(depth): pass", "missing a required argument: 'depth'"),
    ],
)
def test_code_that_fails_is_told_at_its_own_line(repo, code, expected):
    assert expected in refusal(from_code, repo, code)


def test_a_misspelt_argument(repo):
    said = refusal(from_code, repo, "def make(num_classes=1): pass", kwargs={"num_class": 3})
    assert "has no argument `num_class`" in said and "did you mean `num_classes`?" in said


def test_a_script_does_not_see_our_command_line(repo, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["pth2trt", "run", "model.yaml"])
    repo.write("net.py", "import argparse\nOPTIONS = argparse.ArgumentParser().parse_args()")
    assert vars(resolve("net.py:OPTIONS", repo.folder)) == {}
    assert sys.argv[1] == "run"


@pytest.mark.parametrize(
    "spec", ["models/net.py:Box.value", "models.net:Box.value", "models\\net.py:Box.value", "./models/net.py:Box.value"]
)
@pytest.mark.parametrize("regular_package", [True, False])
def test_a_file_in_a_package_imports_its_neighbours(repo, spec, regular_package):
    if regular_package:
        repo.write("models/__init__.py", "")
    repo.write("pipeline.py", "A = 1")
    repo.write("models/parts.py", "B = 2")
    repo.write("models/net.py", "from pipeline import A\nfrom .parts import B\nclass Box: value = A + B")
    assert resolve(spec, repo.folder) == 3


def test_a_config_in_a_folder_beside_the_model(repo):
    repo.write("models/parts.py", "B = 2")
    repo.write("models/net.py", "from models.parts import B\nfrom .parts import B as C\nVALUE = B + C")
    assert resolve("../models/net.py:VALUE", (repo / "deploy/model.yaml").parent) == 4


def test_a_package_under_src_is_imported_once(repo):
    repo.write("src/nets/__init__.py", "from nets.small import Net")
    repo.write("src/nets/small.py", "class Net: pass")
    assert resolve("src/nets/small.py:Net", repo.folder) is sys.modules["nets"].Net


@pytest.mark.parametrize("name", ["json.py", "my-net.v2.py"])
def test_a_file_whose_name_cannot_be_imported(repo, name):
    repo.write(name, "VALUE = 7")
    assert resolve(f"{name}:VALUE", repo.folder) == 7
    assert hasattr(sys.modules["json"], "loads")


def test_hiding_the_gpu_needs_none_of_the_deprecated_names(monkeypatch):
    for name in ("torch.jit.load", "torch.set_default_tensor_type", "torch.cuda.FloatTensor"):
        monkeypatch.delattr(name)
    with without_gpu():
        assert torch.cuda.LongTensor([1]).cuda().device.type == "cpu"
