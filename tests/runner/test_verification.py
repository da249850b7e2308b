"""`verify` refuses files that are not what was made, and each of the five checks can fail."""

import json

import onnx
import pytest
from onnx import numpy_helper

from pth2trt.pipeline.engine.gpu import find_gpu


def failed_checks(repo, *arguments):
    (model,) = json.loads(repo.run(*arguments, "--json", exits=1).stdout)["models"]
    return {check["name"] for check in model["checks"] if check["status"] == "failed"}


def change_graph(repo, name, change):
    model = onnx.load(repo.out / name)
    change(model.graph)
    repo.replace_artifact(name, model.SerializeToString())


def negate_weights(graph):
    largest = max(graph.initializer, key=lambda tensor: tensor.ByteSize())
    largest.CopyFrom(numpy_helper.from_array(-numpy_helper.to_array(largest), largest.name))


def bake_batch(graph):
    """What a tracer makes of `int(x.shape[0])`. TensorRT builds it without a word."""
    output = graph.output[0].name
    for node in graph.node:
        node.output[:] = ["unbaked" if name == output else name for name in node.output]
    graph.initializer.append(onnx.helper.make_tensor("baked", onnx.TensorProto.FLOAT, [2, 4], [0.0] * 8))
    graph.node.append(onnx.helper.make_node("Add", ["unbaked", "baked"], [output], name="bake"))


def test_verify_runs_every_check_and_makes_nothing(repo):
    before = repo.files()
    assert set(repo.actions("verify", "model.yaml").values()) == {"checked"}
    assert repo.files() == before or find_gpu()


@pytest.mark.parametrize("name", ["onnx", "references.npz", "fixed.onnx", "fp32.onnx", "fp32.engine"])
def test_one_flipped_bit_is_noticed(repo, name):
    path = repo.out / f"model.{name}"
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert f"model.{name} is damaged" in repo.run("verify", repo.out, exits=1).stderr
    assert path.read_bytes() == content


def test_truncated_missing_and_stale_files_are_refused(repo):
    engine = repo.out / "model.fp32.engine"
    engine.write_bytes(engine.read_bytes()[:1000])
    assert "it has 1000 bytes" in repo.run("verify", "model.yaml", exits=1).stderr
    engine.unlink()
    assert "model.fp32.engine is missing" in repo.run("verify", "model.yaml", exits=1).stderr
    assert "model.fp16.onnx is missing" in repo.run("verify", "model.yaml", "--fp16", exits=1).stderr
    repo.edit("model.yaml", "max: 4", "max: 8")
    assert "stale: `dims` in the config changed" in repo.run("verify", "model.yaml", exits=1).stderr
    assert "nothing to verify" in repo.run("verify", "model.yaml", "--out", "elsewhere", exits=1).stderr
    assert not engine.exists() and not (repo.path / "elsewhere").exists()


def test_a_damaged_manifest_is_refused(repo):
    repo.manifest_path.write_text(repo.manifest_path.read_text()[:500])
    assert "model.manifest.json is damaged" in repo.run("verify", repo.out, exits=2).stderr


def test_each_check_fails_on_a_wrong_file_that_the_manifest_vouches_for(repo):
    repo.run("build", repo.out, "--fp16")
    change_graph(repo, "model.onnx", negate_weights)
    change_graph(repo, "model.fp16.onnx", negate_weights)
    change_graph(repo, "model.fixed.onnx", bake_batch)
    if "bake" not in [node.name for node in onnx.load(repo.out / "model.fp32.onnx").graph.node]:
        change_graph(repo, "model.fp32.onnx", bake_batch)
    repo.replace_artifact("model.fp16.engine", (repo.out / "model.fp16.engine").read_bytes()[:-1000])

    assert failed_checks(repo, "verify", repo.out) == {"export", "fix", "precision", "profile", "engine"}
    assert repo.statuses()["engine", "fp16"] == "failed"


def test_a_baked_size_fails_the_build_and_keeps_the_last_engine(repo):
    change_graph(repo, "model.fp32.onnx", bake_batch)
    before = repo.files()
    assert failed_checks(repo, "build", repo.out, "--force") == {"profile"}
    assert repo.files() == before
    assert (repo.out / "model.failed/model.report.html").exists()


BROKEN_RULE = '''
from pth2trt import rule


@rule("Relu")
def careless_relu(node, op):
    """Right for positive values only."""
    return op.Abs(node.inputs[0])
'''


def test_a_broken_rule_fails_the_fix_check_by_name(repo):
    before = repo.files()
    (repo.path / "rules.py").write_text(BROKEN_RULE)
    repo.configure("fix: {rules: [rules.py:careless_relu]}")
    done = repo.run("run", "model.yaml", exits=1)
    assert "careless-relu" in done.stderr and "pipeline.py:2" in done.stderr
    assert repo.files() == before
    assert (repo.out / "model.failed/model.fixed.onnx").exists()


def test_a_tolerance_fails_the_precision_check_and_what_passed_is_not_made_twice(repo):
    repo.configure(
        "fix: {target: tensorrt-rtx}\ncalibration: {search: false}\nverify: {tolerance: {fp16: {error: 1e-9}}}"
    )
    assert failed_checks(repo, "fix", "model.yaml", "--fp16") == {"precision"}
    assert "model.fp16.onnx" not in repo.files()

    repo.configure("fix: {target: tensorrt-rtx}")
    assert set(repo.actions("fix", "model.yaml").values()) == {"up to date"}
    assert not (repo.out / "model.failed").exists()
    repo.assert_manifest_is_true()
