"""The graph with classic TensorRT's native operators, beside the portable one. Only TensorRT-RTX builds here."""

import json
import shutil
from collections import Counter

import onnx
import pytest

import pth2trt
from pth2trt.pipeline.engine import gpu
from pth2trt.pipeline.errors import ConversionError, InputError
from pth2trt.pipeline.graph.provenance import all_nodes
from pth2trt.pipeline.store.manifest import Manifest, open_folder
from support.command_line import Repo
from support.planted_faults import Fault, environment

NET = """\
import torch


class Net(torch.nn.Module):
    def __init__(self, pooled=False):
        super().__init__()
        self.head, self.pooled = torch.nn.Linear(16, 16), pooled

    def forward(self, x):
        rows = self.head(x)[x[:, 0] > 0]
        return rows.sum(0) if self.pooled else rows
"""
CONFIG = """\
model: {factory: net.py:Net}
inputs:
  x: {shape: [n, 16], range: [-1, 1]}
dims:
  n: {min: 1, opt: 20, max: 300}
"""


def operators(path):
    return Counter(node.op_type for node in all_nodes(onnx.load(path).graph))


def classic_files(folder):
    return sorted(path.name for path in folder.glob("*.tensorrt.onnx"))


@pytest.fixture(scope="module")
def fixed_once(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("masked"))
    (repo.path / "net.py").write_text(NET)
    (repo.path / "model.yaml").write_text(CONFIG)
    repo.run("fix", "model.yaml")
    return repo


@pytest.fixture
def masked(fixed_once, tmp_path):
    return fixed_once.copy(tmp_path / "repo")


@pytest.fixture
def choosing_as_classic(on_rtx, monkeypatch):
    """The real TensorRT-RTX is given the files that classic TensorRT would be."""
    graphs_for = Manifest.graphs_for
    monkeypatch.setattr(Manifest, "graphs_for", lambda self, precision, _: graphs_for(self, precision, "tensorrt"))


def test_a_mask_is_nonzero_for_classic_tensorrt_and_no_serial_sum(fixed_once):
    classic, portable = (operators(fixed_once.out / f"model.fp32{kind}.onnx") for kind in (".tensorrt", ""))
    assert classic["NonZero"] == 1 and not classic["CumSum"] and not portable["NonZero"]
    fixed_once.assert_manifest_is_true()
    (check,) = (check for check in fixed_once.manifest["checks"] if check["name"] == "fix")
    assert check["figures"]["tensorrt"]["compared"] == check["figures"]["compared"] > 0


def test_each_backend_takes_its_own_graph(fixed_once):
    manifest = open_folder(fixed_once.out)
    assert manifest.graphs_for("fp32", "tensorrt") == ["model.fp32.tensorrt.onnx", "model.fp32.onnx"]
    assert manifest.graphs_for("fp32", "tensorrt-rtx") == ["model.fp32.onnx"]


def test_a_model_with_no_such_operator_has_one_graph(converted_once):
    assert not classic_files(converted_once.out)
    assert open_folder(converted_once.out).graphs_for("fp32", "tensorrt") == ["model.fp32.onnx"]


def test_the_folder_alone_makes_both_fp16_graphs_and_verify_checks_both(masked, on_rtx, tmp_path):
    folder = shutil.copytree(masked.out, tmp_path / "elsewhere")
    pth2trt.build(folder, precision="fp16")
    classic = onnx.load(folder / "model.fp16.tensorrt.onnx")
    assert onnx.TensorProto.FLOAT16 in {weight.data_type for weight in classic.graph.initializer}
    assert operators(folder / "model.fp16.tensorrt.onnx")["NonZero"] == 1
    assert open_folder(folder).built_from("fp16") == "model.fp16.onnx"
    checks = {check.name: check for check in pth2trt.verify(folder).checks}
    assert all(checks[name].figures["tensorrt"]["compared"] for name in ("fix", "precision"))


def test_verify_fails_on_a_wrong_classic_graph(masked, on_rtx):
    model = onnx.load(masked.out / "model.fixed.tensorrt.onnx")
    next(node for node in model.graph.node if node.op_type == "Greater").op_type = "Less"
    masked.replace_artifact("model.fixed.tensorrt.onnx", model.SerializeToString())
    masked.run("build", masked.out)
    assert "graph for classic TensorRT" in masked.run("verify", masked.out, exits=1).stderr


def test_a_classic_graph_that_does_not_build_gives_way_to_the_portable_one(masked, choosing_as_classic):
    result = pth2trt.build(masked.out)
    (warning,) = (warning for warning in result.warnings if "portable graph" in warning.message)
    assert warning.where.line == 10 and "NonZero" in str(warning)
    assert masked.manifest["engines"]["fp32"]["graph"] == "model.fp32.onnx"


def test_the_engine_is_built_from_the_classic_graph_and_depends_on_it(masked, choosing_as_classic):
    """With its size removed, the mask needs no operator that TensorRT-RTX lacks."""
    masked.edit("model.yaml", "net.py:Net", "net.py:Net, kwargs: {pooled: true}")
    pth2trt.build(masked.path / "model.yaml")
    assert open_folder(masked.out).built_from("fp32") == "model.fp32.tensorrt.onnx"
    assert not operators(masked.out / "model.fp32.tensorrt.onnx")["CumSum"]
    for name in classic_files(masked.out):
        (masked.out / name).unlink()
    with pytest.raises(ConversionError, match=r"model\.fixed\.tensorrt\.onnx is missing"):
        pth2trt.build(masked.out)


def test_a_classic_engine_that_no_cure_mends_gives_way_to_the_portable_one(
    masked, choosing_as_classic, monkeypatch, tmp_path
):
    """A rule gives the classic graph alone an operator, which the stand-in for the GPU then gets wrong."""
    (masked.path / "rules.py").write_text(
        "from pth2trt import rule\n\n"
        '@rule("Greater")\n'
        "def by_sine(node, op):\n"
        '    return op.Less(node.inputs[1], op.Sin(node.inputs[0])) if op.target == "tensorrt" else None\n'
    )
    masked.edit("model.yaml", "net.py:Net}", "net.py:Net, kwargs: {pooled: true}}\nfix: {rules: [rules.py:by_sine]}")
    for name, value in environment(Fault("Sin"), graphs=tmp_path).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(gpu, "_ask_driver", lambda: gpu.Gpu("simulated", "8.9", 1 << 30, "13.0"))
    result = pth2trt.build(masked.path / "model.yaml")
    (warning,) = (warning for warning in result.warnings if "portable graph" in warning.message)
    assert warning.where.line == 10 and "Sin" in str(warning)
    assert masked.manifest["engines"]["fp32"]["graph"] == "model.fp32.onnx"
    assert masked.statuses()["engine", "fp32"] == "passed"
    masked.assert_manifest_is_true()


@pytest.mark.parametrize("setting", ["native_operators: false", "target: tensorrt-rtx"])
def test_the_files_go_when_they_are_no_longer_made(masked, setting):
    masked.edit("model.yaml", "inputs:", f"fix: {{{setting}}}\ninputs:")
    assert masked.actions("fix", "model.yaml")["export"] == "up to date"
    assert not classic_files(masked.out)
    masked.assert_manifest_is_true()


def test_a_users_file_of_that_name_is_not_replaced(masked):
    (masked.out / "model.fp16.tensorrt.onnx").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        pth2trt.fix(masked.path / "model.yaml", precision="fp16")
    assert (masked.out / "model.fp16.tensorrt.onnx").read_text() == "mine"


def test_a_rule_that_spoils_only_the_classic_graph_costs_a_warning(masked):
    (masked.path / "rules.py").write_text(
        "from pth2trt import rule\n\n"
        '@rule("Greater")\n'
        "def inverted(node, op):\n"
        '    return op.Less(*node.inputs) if op.target == "tensorrt" else None\n'
    )
    masked.edit("model.yaml", "inputs:", 'fix: {rules: ["rules.py:inverted"]}\ninputs:')
    said = masked.run("fix", "model.yaml").stderr
    assert "from the portable graph" in said and "the rule `inverted` changes the result" in said
    assert not classic_files(masked.out)


def test_a_typed_graph_is_stale_once_other_rules_are_off(masked):
    masked.run("fix", "model.yaml", "--precision", "fp16")
    before = masked.files()["model.fixed.onnx"]
    masked.edit("model.yaml", "inputs:", "fix: {disable: [col2im]}\ninputs:")
    assert masked.actions("fix", "model.yaml", "--precision", "fp16")["precision.fp16"] == "made"
    assert masked.files()["model.fixed.onnx"] == before
    assert json.loads(masked.manifest_path.read_text())["settings"]["fix"] == {"disable": ["col2im"]}
