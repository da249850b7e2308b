"""`make test-gpu`: its limits, its verdicts, and the docs that are made from its results."""

import importlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from pth2trt.pipeline.checks.tolerances import levels
from pth2trt.pipeline.config import Config
from pth2trt.pipeline.config.verify_section import VerifySettings
from support.planted_faults import Fault, environment

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
WITH_A_WORKER = """
import os, time
from pathlib import Path
from pth2trt.pipeline.runner.worker import Role, Supervision, Worker
worker = Worker(Role("it"), Path.cwd(), Supervision())
print(worker.call(os.getpid, seconds=300), flush=True)
worker.call(time.sleep, 3600, seconds=3600)
"""


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    names = ("cases", "page", "processes", "results")
    return SimpleNamespace(**{name: importlib.import_module(f"gpu_{name}") for name in names})


def made_up_run(**runners):
    engines = {"timed/cost_volume:fp16": {"status": "passed", "summary": ""}}
    engines["timed/cost_volume:int8"] = {"status": "mended", "summary": "a | b", "work_share": 0.9}
    return {
        "machine": {"gpu": "Made Up", "runtime": "TensorRT 0", "torch": "2"},
        "stand_in": False,
        "date": "today",
        "jobs": 1,
        "seconds": 1,
        "engines": engines,
        "tests": {},
        "latency": {"cost_volume": {"batch": 2, "runners": {k.replace("_", " "): v for k, v in runners.items()}}},
    }


def timed(ms, error=0.001, **more):
    return {"ms": ms, "error": error, **more}


def test_the_docs_hold_the_runs_on_record_and_no_others(gpu):
    page = gpu.page.PAGE.read_text("utf-8")
    assert gpu.page.page_with(page, json.loads(gpu.page.RUNS.read_bytes())) == page, "run benchmarks/gpu_page.py"
    assert "No run of `make test-gpu` on a GPU is on record" in gpu.page.render([])


def test_a_run_is_recorded_once_unless_it_was_on_the_stand_in(gpu, tmp_path, monkeypatch):
    for name in ("PAGE", "RUNS"):
        monkeypatch.setattr(gpu.page, name, Path(shutil.copy(getattr(gpu.page, name), tmp_path)))

    def record(run):
        (tmp_path / "results.json").write_text(json.dumps(run))
        gpu.page.main(["--record", str(tmp_path / "results.json")])

    run = made_up_run(fp16=timed(1, graph_ms=0.5), int8=timed(2), default_exporter=timed(3, error=1))
    for _ in range(2):
        record(run)
    page, runs = gpu.page.PAGE.read_text("utf-8"), gpu.page.RUNS.read_bytes()
    assert page.count("| cost_volume | 2 | 1.000 (0.500) | 2.000 | wrong |") == 1
    assert "| mended | a / b |" in page and "MISSED by cost_volume (0.50×)" in page
    renamed = run | {"machine": run["machine"] | {"gpu": "simulated"}}
    for refused, reason in [(run | {"stand_in": True}, "stand-in"), (renamed, "stand-in"), ({}, "does not hold")]:
        with pytest.raises(SystemExit, match=reason):
            record(refused)
    assert (gpu.page.PAGE.read_text("utf-8"), gpu.page.RUNS.read_bytes()) == (page, runs)


@pytest.mark.parametrize(
    ("runners", "stock", "stereo", "int8"),
    [
        ({"default_exporter": timed(0.99), "int8": timed(0.9)}, True, False, True),
        ({"default_exporter": timed(9), "TorchScript_exporter": timed(0.97), "int8": timed(1)}, False, False, False),
        ({"default_exporter": timed(2), "TorchScript_exporter": timed(0.1, error=0.2)}, True, True, None),
        ({"default_exporter": timed(2, graph_ms=0.4), "int8": timed(0.1, error=0.6)}, False, False, None),
        ({"default_exporter": {"failure": "it does not export"}}, None, None, None),
    ],
)
def test_the_targets_go_by_the_fastest_peer_that_is_right(gpu, runners, stock, stereo, int8):
    verdicts = gpu.results.judge_targets(made_up_run(fp16=timed(1, graph_ms=0.5), **runners))
    assert [found.get("cost_volume", {}).get("met") for found in verdicts.values()] == [stock, stereo, int8]


def test_only_a_missing_package_excuses_a_case(gpu):
    run = made_up_run(fp16=timed(1), int8=timed(1, error=0.6), default_exporter={"failure": "it does not export"})
    for summary in ("needs the package timm", gpu.results.NOT_REACHED, "the GPU is out of memory"):
        run["engines"][summary] = gpu.results.result("not run", summary)
    named = [shortfall.partition(":")[0] for shortfall in gpu.results.shortfalls(run)]
    assert named == [gpu.results.NOT_REACHED, "the GPU is out of memory", "timing cost_volume in int8"]
    limits = {name: levels(name, VerifySettings(), "")["error"].fail for name in ("fp16", "int8")}
    assert limits == gpu.results.ERROR_LIMITS


def test_every_case_has_a_config_and_the_open_questions_come_first(gpu):
    cases = gpu.cases.engine_cases()
    assert [case.name for case in cases[: len(gpu.cases.OPEN_QUESTIONS)]] == [*gpu.cases.OPEN_QUESTIONS]
    assert all(Config.from_dict(c.config, BENCHMARKS, "model").profile.inputs for c in cases if type(c.config) is dict)
    assert {seed.stem for seed in BENCHMARKS.parent.glob("tests/corpus/seeds/*.py")} < gpu.cases.TIMED_MODELS.keys()
    assert {"test_runtime.py", "test_bench.py"} < {file.name for file in gpu.cases.test_files()}


@pytest.mark.parametrize(
    ("exit_code", "engine", "status"), [(1, "failed", "wrong"), (1, None, "refused"), (3, "not_run", "not run")]
)
def test_a_report_of_failure_says_whose_it_is(gpu, exit_code, engine, status):
    checks = [{"name": "engine", "status": engine, "summary": "why"}] if engine else []
    report = json.dumps({"models": [{"exit_code": exit_code, "checks": checks, "errors": [{"message": "why"}]}]})
    process = SimpleNamespace(timed_out=False, printed=lambda _: report)
    assert gpu.results.engine_result(process) == {"status": status, "summary": "why"}


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="the command is for Linux")
def test_a_case_that_overruns_is_ended_with_its_workers_and_holds_up_no_other(gpu, tmp_path):
    stuck = gpu.processes.Task("stuck", [sys.executable, "-c", WITH_A_WORKER], 3600, tmp_path / "stuck")
    waits = gpu.processes.Task(
        "waits", ["sh", "-c", "until test -s ../stuck/stdout; do sleep .1; done"], 300, tmp_path / "w"
    )
    ended = gpu.processes.run_all([stuck, waits], 2, time.monotonic() + 600)
    assert next(ended).task is waits
    worker = int((stuck.folder / "stdout").read_text())
    assert is_alive(worker)
    stuck.limit = 0
    assert gpu.results.engine_result(next(ended))["status"] == "timed out"
    assert gpu.processes.wait_until(lambda: not is_alive(worker), time.monotonic() + 60)
    assert not list(gpu.processes.run_all([stuck], 1, time.monotonic()))


@pytest.mark.skipif(sys.platform != "linux", reason="the command is for Linux")
@pytest.mark.parametrize(
    ("code", "status", "summary"),
    [
        ("def test_it(): pass", "passed", "1 passed"),
        ("def test_it(): assert False", "failed", "1 failed"),
        ("import not_installed_here", "not run", "needs the package not_installed_here"),
    ],
)
def test_a_file_of_tests_is_a_case(gpu, tmp_path, code, status, summary):
    (tmp_path / "test_it.py").write_text(code)
    plain = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}  # ours need our conftest.py
    task = gpu.processes.Task("it", [sys.executable, "-m", "pytest", "-q"], 300, tmp_path, plain)
    (found,) = map(gpu.results.tests_result, gpu.processes.run_all([task], 1, time.monotonic() + 600))
    assert found["status"] == status and found["summary"].startswith(summary)


@pytest.mark.slow
@pytest.mark.usefixtures("on_rtx")
def test_the_command_checks_and_times_on_the_stand_in_and_tells_a_mended_engine(tmp_path):
    right, faulty = "timed/pool_shape_kernel:fp16", "seeds/constant_operands:fp32"
    command = [sys.executable, BENCHMARKS / "gpu_qualify.py", right, faulty, "--limit", "3000", "--case-limit", "600"]
    faults = environment(Fault("Conv", dtype="float32"))
    done = subprocess.run([*command, "--out", tmp_path], env=os.environ | faults, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    (file,) = tmp_path.glob("*/results.json")
    run = json.loads(file.read_text())
    assert run["stand_in"] and [run["engines"][name]["status"] for name in (right, faulty)] == ["passed", "mended"]
    runners = run["latency"]["pool_shape_kernel"]["runners"]
    assert all(
        runners[runner]["ms"] == 1 and runners[runner]["error"] < 0.01 for runner in ("fp16", "default exporter")
    )
    assert run["targets"]["stock"] == {"pool_shape_kernel": {"speedup": 1, "met": True}}
