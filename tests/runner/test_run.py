"""The commands, their output folder and their exit codes."""

import json
import os
import pty
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from pth2trt.pipeline.engine.gpu import find_gpu
from support.command_line import PROGRAM, Repo, finish

no_gpu = pytest.mark.skipif(bool(find_gpu()), reason="needs a machine with no GPU")
ENGINE_STATUS = "passed" if find_gpu() else "not_run"
HEAVY = {"torch", "onnx", "onnxruntime", "numpy", "tensorrt_rtx", "polygraphy"}


def test_run_writes_every_file_and_a_true_manifest(converted_once):
    repo, manifest = converted_once, converted_once.manifest
    suffixes = ("onnx", "references.npz", "fixed.onnx", "fp32.onnx", "fp32.engine", "manifest.json", "report.html")
    assert set(repo.files()) == {f"model.{suffix}" for suffix in suffixes}
    repo.assert_manifest_is_true()
    assert repo.statuses() == {
        ("export", "fp32"): "passed",
        ("fix", "fp32"): "passed",
        ("profile", "fp32"): "passed",
        ("engine", "fp32"): ENGINE_STATUS,
    }
    assert manifest["format"] == 1
    assert manifest["dims"] == {"batch": {"min": 1, "opt": 2, "max": 4, "step": 1}}
    assert [(output["name"], output["shape"]) for output in manifest["outputs"]] == [("scores", ["batch", 4])]
    assert {"net.py", "cli.py", "pipeline.py", "gain.json", "weights.safetensors"} <= manifest["sources"].keys()
    assert {"pth2trt", "torch", "onnx"} <= manifest["versions"].keys()
    assert "TensorRT" in manifest["engines"]["fp32"]["runtime"]["summary"]
    assert any(source["file"] == "net.py" for rule in manifest["rules"] for source in rule["sources"])


def test_the_manifest_holds_no_absolute_path(converted_once):
    text = converted_once.manifest_path.read_text()
    assert '"/' not in text
    assert not [path for path in (converted_once.path, sys.prefix) if str(path) in text]


def test_an_unchanged_run_at_another_path_makes_nothing_and_imports_nothing_heavy(repo):
    before = {path.name: path.stat().st_mtime_ns for path in repo.out.iterdir() if path.is_file()}
    done = repo.run("run", "model.yaml", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.stdout.count("up to date") == 4
    assert "for TensorRT" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pydantic" in imported and not imported & HEAVY
    assert before == {path.name: path.stat().st_mtime_ns for path in repo.out.iterdir() if path.is_file()}


def test_help_imports_none_of_the_pipeline(tmp_path):
    done = Repo(tmp_path).run("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert all(f"\n  {command} " in done.stdout for command in ("export", "fix", "build", "verify", "run", "package"))
    assert "pth2trt.cli" in done.stderr and "pth2trt.pipeline" not in done.stderr and " rich" not in done.stderr


def test_another_precision_repeats_no_export_and_keeps_the_first_engine(repo):
    first = repo.files()["model.fp32.engine"]
    assert repo.actions("build", "model.yaml", "--precision", "FP16") == {
        "export": "up to date",
        "fix": "up to date",
        "precision.fp16": "made",
        "build.fp16": "made",
    }
    assert repo.files()["model.fp32.engine"] == first
    assert repo.statuses()["precision", "fp16"] == "passed"
    repo.assert_manifest_is_true()

    (repo.out / "model.fp16.engine").unlink()
    repo.run("run", "model.yaml")
    assert list(repo.manifest["engines"]) == ["fp32"]
    repo.assert_manifest_is_true()


@pytest.mark.slow
def test_the_data_counts_by_content_and_by_the_files_that_match(repo):
    def write(name, seed):
        np.savez(repo.path / name, image=np.random.default_rng(seed).random((4, 3, 8, 8), dtype="float32"))

    write("a.npz", 0)
    repo.configure("data: '*.npz'")
    repo.run("run", "model.yaml")
    (repo.path / "notes.txt").touch()
    assert set(repo.actions("build", "model.yaml").values()) == {"up to date"}
    write("a.npz", 1)
    assert "stale: a.npz changed" in repo.run("verify", "model.yaml", exits=1).stderr
    write("a.npz", 0)
    write("b.npz", 2)
    assert "stale: `data`" in repo.run("verify", "model.yaml", exits=1).stderr


def test_a_builder_setting_repeats_only_the_build(repo):
    repo.configure("build: {optimization_level: 1}  # a comment changes nothing")
    actions = repo.actions("build", "model.yaml")
    assert [stage for stage, action in actions.items() if action == "made"] == ["build.fp32"]


def test_a_damaged_engine_is_built_again_with_progress_on_a_terminal(repo):
    (repo.out / "model.fp32.engine").write_bytes(b"junk")
    screen, terminal = pty.openpty()
    process = repo.start("run", "model.yaml", stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as stream, pytest.raises(OSError):  # how a terminal ends
        while True:
            shown += stream.read(4096)
    finish(process)
    assert b"model: build fp32" in shown and b"\x1b[" in shown
    repo.assert_manifest_is_true()


def test_new_weights_leave_the_old_engine_marked_stale_until_it_is_rebuilt(repo):
    before = repo.files()
    repo.write_weights(seed=1)
    assert "is stale: weights.safetensors changed" in repo.run("verify", "model.yaml", exits=1).stderr

    done = repo.run("export", "model.yaml")
    assert "model: export\n" in done.stderr and "\x1b" not in done.stderr
    assert "stale" in done.stderr and repo.files()["model.fp32.engine"] == before["model.fp32.engine"]
    assert repo.manifest["artifacts"]["model.fp32.engine"]["stale"]
    assert repo.manifest["engines"] == {} and list(repo.statuses()) == [("export", "fp32")]
    assert "stale" in repo.run("verify", repo.out, exits=1).stderr
    assert "needs the model" in repo.run("build", repo.out, exits=2).stderr


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["run", "absent.yaml"], "absent.yaml"),
        (["run", "model.yaml", "--precision", "fp64"], "`fp64` is not a precision"),
        (["export", "build/model"], "needs the config"),
        (["build", "."], "not an output folder"),
        (["build", "build/model", "--int8"], "no int8 graph"),
        (["run", "model.yaml", "--out", "net.py"], "net.py"),
        (["run", "model.yaml", "--junit", "net.py/junit.xml"], "--junit"),
    ],
)
def test_bad_usage_exits_2_and_touches_nothing(repo, arguments, told):
    before = repo.files()
    done = repo.run(*arguments, "--json", exits=2)
    assert told in done.stderr
    assert json.loads(done.stdout)["exit_code"] == 2
    assert repo.files() == before


def test_a_config_slip_is_told_at_its_line_in_every_report(repo):
    repo.configure("precison: fp16")
    summary = repo.path / "summary.md"
    github = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(repo.path.parent), "GITHUB_STEP_SUMMARY": str(summary)}
    done = repo.run("run", "model.yaml", "--junit", "junit.xml", exits=2, env=github)
    assert "--> model.yaml:6\n6 | precison: fp16\n" in done.stderr
    assert "\n::error file=repo/model.yaml,line=6," in done.stderr
    assert "precison" in summary.read_text()
    assert ElementTree.parse(repo.path / "junit.xml").getroot().get("errors") == "1"
    assert "Traceback (most recent call last)" in repo.run("run", "model.yaml", "-v", exits=2).stderr


def test_model_code_that_raises_exits_2_and_keeps_the_last_engine(repo):
    before = repo.files()
    repo.edit("cli.py", "WIDTH = 16", "print('chatter')\nWIDTH = 1 // 0")
    done = repo.run("run", "model.yaml", "--json", exits=2)
    assert "cli.py:2" in done.stderr and "ZeroDivisionError" in done.stderr
    assert json.loads(done.stdout)["models"][0]["errors"][0]["where"]["line"] == 2
    assert repo.files() == before


@no_gpu
def test_with_no_gpu_the_engine_check_is_skipped_or_required(repo):
    done = repo.run("run", "model.yaml", "--junit", "reports/junit.xml", "-q")
    assert (done.stdout, done.stderr) == ("", "")
    cases = ElementTree.parse(repo.path / "reports/junit.xml").iter("testcase")
    assert [case.get("name") for case in cases if case.find("skipped") is not None] == ["engine fp32"]
    assert "--require-gpu" in repo.run("verify", "model.yaml", "--require-gpu", exits=3).stderr


@no_gpu
def test_a_missing_backend_is_told_before_the_export(repo):
    repo.configure("build: {backend: tensorrt}")
    done = repo.run("run", "model.yaml", "--force", exits=3)
    assert "TensorRT" in done.stderr and "model: export" not in done.stderr


def test_several_configs_go_on_after_a_failure_and_exit_with_the_worst_code(repo):
    (repo.path / "broken.yaml").write_text("inputs: 3\n")
    shutil.copy(repo.path / "model.yaml", repo.path / "twin.yaml")
    repo.edit("twin.yaml", "inputs:", "name: model\ninputs:")
    done = repo.run("run", "broken.yaml", "model.yaml", "twin.yaml", "--jobs", 2, "--out", "build", "--json", exits=2)
    models = json.loads(done.stdout)["models"]
    assert [model["exit_code"] for model in models] == [2, 0, 2]
    assert models[1]["folder"] == str(repo.out)
    assert "both named `model`" in done.stderr


def test_a_closed_stdout_is_no_crash(repo):
    done = subprocess.run(f"{' '.join(PROGRAM)} run model.yaml | true", shell=True, cwd=repo.path, capture_output=True)
    assert done.stderr == b""
