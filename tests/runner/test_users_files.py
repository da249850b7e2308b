"""A command replaces or removes only what pth2trt wrote."""

import json
import shutil

import onnx
import pytest

import pth2trt
from support.command_line import sha256

OUR_NAMES = ("onnx", "onnx.data", "references.npz", "fixed.onnx", "fp32.onnx", "fp32.onnx.data", "fp32.engine")
GRAPH = '<ir_version: 9, opset_import: ["": 18]> g (float[2] x) => (float[2] y) { y = Relu(x) }'


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".pth2trt" not in path.parts)
    return {path: sha256(path) for path in files}


def refusal(repo, target="model.yaml", **options):
    """Its text. No stage has started, and no file has changed."""
    before, started = contents(repo.path), []
    with pytest.raises(pth2trt.InputError) as caught:
        pth2trt.run(repo.path / target, progress=started.append, **options)
    assert not started and contents(repo.path) == before
    return str(caught.value)


@pytest.fixture
def failed(repo):
    """After a build that ran out of time."""
    repo.configure("build: {optimization_level: 1, timeout: 0.01}")
    with pytest.raises(pth2trt.ConversionError, match="timed out"):
        pth2trt.build(repo.path / "model.yaml")
    repo.configure("")
    return repo.out / "model.failed"


@pytest.mark.parametrize("ending", [*OUR_NAMES, "manifest.json", "report.html", "failed", "failed/notes.txt"])
def test_a_file_of_one_of_our_names(repo, ending):
    path = repo.path / f"elsewhere/model.{ending}"
    path.parent.mkdir(parents=True)
    path.write_text('{"format": 1, "name": "model"}')
    assert f"did not write {path}," in refusal(repo, out=repo.path / "elsewhere", force=True)


def test_a_folder_or_a_link_of_one_of_our_names(repo):
    (repo.path / "model.fp32.engine").mkdir()
    (repo.path / "model.onnx").symlink_to("unmounted/model.onnx")
    (repo.path / "model.failed").symlink_to("build")
    told = refusal(repo, out=repo.path)
    assert all(f"model.{ending}" in told for ending in ("fp32.engine", "onnx", "failed"))


def test_a_file_among_ours_is_in_the_way_only_of_the_command_that_would_write_it(repo):
    (repo.out / "model.fp16.engine").write_text("from trtexec")
    assert "model.fp16.engine" in refusal(repo, "build/model", precision="fp16")
    pth2trt.build(repo.out)
    assert (repo.out / "model.fp16.engine").read_text() == "from trtexec"


def test_a_model_or_a_page_that_was_saved_over_ours(repo):
    onnx.save(onnx.parser.parse_model(GRAPH), repo.out / "model.onnx")
    (repo.out / "model.report.html").write_text("<html>mine</html>")
    told = refusal(repo)
    assert "model.onnx" in told and "model.report.html" in told
    with pytest.raises(pth2trt.InputError, match=r"model\.report\.html"):
        pth2trt.verify(repo.out)


def test_the_model_file_in_the_output_folder(repo):
    onnx.save(onnx.parser.parse_model(GRAPH), repo.path / "model.onnx")
    (repo.path / "model.yaml").write_text("model: {file: model.onnx}\ninputs: {x: [2]}\n")
    before = contents(repo.path)
    assert "model.onnx is read as the model" in repo.run("run", "model.yaml", "--out", ".", exits=2).stderr
    assert contents(repo.path) == before


def test_a_graph_of_ours_is_the_users_once_the_config_names_it(repo):
    (repo.path / "link.onnx").symlink_to("build/model/model.fixed.onnx")
    repo.edit("model.yaml", "factory: net.py:Net, weights: weights.safetensors", "file: link.onnx")
    assert "link.onnx is read as the model" in refusal(repo)


def test_a_file_that_was_put_in_our_failed_folder(repo, failed):
    (failed / "notes.txt").write_text("why it failed")
    assert "model.failed/notes.txt" in refusal(repo)
    (failed / "notes.txt").rename(failed / "model.onnx")
    assert "model.failed/model.onnx" in refusal(repo)
    (failed / "model.onnx").unlink()
    pth2trt.build(repo.out)
    assert not failed.exists()


def test_files_that_come_while_the_work_goes_on(repo):
    def arrive(_):
        (repo.out / "model.failed").mkdir(exist_ok=True)
        for name in ("model.failed/notes.txt", "model.fp32.engine"):
            (repo.out / name).write_text("mine")

    pth2trt.fix(repo.path / "model.yaml")
    (repo.out / "model.fp32.engine").unlink()
    pth2trt.fix(repo.path / "model.yaml")
    with pytest.raises(pth2trt.InputError, match=r"did not write .*model\.fp32\.engine"):
        pth2trt.build(repo.out, progress=arrive)
    assert [(repo.out / name).read_text() for name in ("model.failed/notes.txt", "model.fp32.engine")] == ["mine"] * 2


def test_a_changed_file_is_made_again_and_kept(repo):
    shutil.rmtree(repo.out / ".pth2trt")  # which need not be copied
    (repo.out / "model.fp32.engine").write_text("edited")
    (warning,) = (w.message for w in pth2trt.build(repo.out).warnings if "model.fp32.engine" in w.message)
    assert (repo.out / warning.rpartition(" ")[2]).read_text() == "edited"
    repo.assert_manifest_is_true()


@pytest.mark.parametrize("damage", ["deleted", "emptied", "cut short", "edited"])
def test_our_files_are_known_though_the_manifest_is_damaged(repo, damage):
    class Started(BaseException):
        pass

    def start(_):
        raise Started

    texts = {"emptied": "", "cut short": repo.manifest_path.read_text()[:500]}
    texts["edited"] = json.dumps({key: value for key, value in repo.manifest.items() if key != "stages"})
    repo.manifest_path.unlink()
    if damage in texts:
        repo.manifest_path.write_text(texts[damage])
    with pytest.raises(Started):
        pth2trt.run(repo.path / "model.yaml", progress=start)


def test_junit_replaces_only_a_junit_report(repo):
    before = contents(repo.path)
    assert "net.py is no JUnit report" in repo.run("run", "model.yaml", "--junit", "net.py", exits=2).stderr
    assert contents(repo.path) == before
    for _ in range(2):
        repo.run("build", "model.yaml", "--junit", "junit.xml")
