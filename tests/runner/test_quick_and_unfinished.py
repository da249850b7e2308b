"""`--quick`, and work that is neither lost nor repeated."""

import json
import signal

import pytest

from pth2trt.pipeline.config.rule_names import GRAPH_RULES
from pth2trt.pipeline.surgery.rules import RULES
from support.command_line import finish


def test_every_report_calls_a_quick_result_so_and_a_full_run_makes_it_again(repo):
    assert set(repo.actions("run", "model.yaml", "--quick").values()) == {"up to date"} and "quick" not in repo.manifest
    full = repo.manifest["checks"][0]["figures"]["probes"]
    done = repo.run("run", "model.yaml", "--quick", "--force", "--fp16", "--junit", "junit.xml")
    assert "done, a quick result" in done.stdout and "without --quick" in done.stderr
    assert repo.manifest["quick"] and repo.manifest["checks"][0]["figures"]["probes"] <= 3 < full
    assert all("quick" in file.read_text() for file in (repo.path / "junit.xml", repo.out / "model.report.html"))
    assert json.loads(repo.run("verify", repo.out, "--fp16", "--json").stdout)["models"][0]["quick"]
    assert "holds a quick result" in repo.run("build", repo.out, exits=2).stderr
    assert set(repo.actions("run", "model.yaml", "--fp16").values()) == {"made"} and "quick" not in repo.manifest


def test_a_quick_fix_leaves_opt_to_verify(repo):
    def compared(*arguments):
        checks = json.loads(repo.run(*arguments, "--json").stdout)["models"][0]["checks"]
        return next(check["figures"]["compared"] for check in checks if check["name"] == "fix")

    repo.edit("model.yaml", "opt: 2", "opt: 4")
    assert (compared("run", "model.yaml", "--quick"), compared("verify", "model.yaml")) == (2, 3)


@pytest.mark.parametrize(
    ("before", "line"),
    [("", "self.gain += 1"), ("import itertools\nCALLS = itertools.count()\n", "features = features + next(CALLS)")],
)
def test_a_quick_run_still_refuses_a_model_that_keeps_state(repo, before, line):
    repo.edit("net.py", "        shifted = torch", f"        {line}\n        shifted = torch")
    repo.edit("net.py", "class Net", f"{before}class Net")
    assert line in repo.run("export", "model.yaml", "--quick", exits=1).stderr


def test_a_build_that_goes_well_does_not_wait_for_the_import_of_onnx(repo):
    repo.configure("build: {optimization_level: 1}")
    done = repo.run("build", "model.yaml", "-v", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "polygraphy" in imported and not imported & {"onnx", "ml_dtypes"}


@pytest.mark.parametrize(("sent", "exits"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_stages_that_passed_survive_a_stop(repo, sent, exits):
    repo.write_weights(seed=1)
    before, process = repo.files(), repo.start("run", "model.yaml", "-v")
    next(line for line in process.stderr if "build fp32" in line)
    process.send_signal(sent)
    finish(process, exits)
    assert repo.files() == before
    made = [stage for stage, action in repo.actions("run", "model.yaml").items() if action == "made"]
    assert made == ["build.fp32"] and not (repo.out / ".pth2trt/interrupted").exists()
    repo.assert_manifest_is_true()


def test_switching_a_graph_rule_off_repeats_no_export(repo):
    repo.configure("fix: {disable: [merge-duplicates]}")
    actions = repo.actions("fix", "model.yaml")
    assert (actions["export"], actions["fix"]) == ("up to date", "made")


def test_the_fixed_and_the_fp32_graph_are_stored_once(converted_once):
    assert (converted_once.out / "model.fixed.onnx").samefile(converted_once.out / "model.fp32.onnx")


def test_the_names_of_the_graph_rules_are_current():
    assert {rule.name for rule in RULES} == GRAPH_RULES
