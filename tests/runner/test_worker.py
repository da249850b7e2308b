import runpy
import sys

import pytest

from pth2trt import ConversionError, InputError
from pth2trt.pipeline.progress import listening
from pth2trt.pipeline.runner.worker import Role, StepFailedError, Supervision, Worker, WorkerStoppedError
from support.command_line import is_running, wait_for


@pytest.fixture
def run_script(tmp_path):
    child = Worker(Role("the export"), tmp_path, Supervision())

    def run(text, seconds=60):
        (tmp_path / "net.py").write_text(text)
        return child.call(runpy.run_path, str(tmp_path / "net.py"), seconds=seconds)

    yield run
    child.close()


def test_a_crash_names_the_line(run_script):
    with pytest.raises(ConversionError, match=r"net.py:3: the export crashed \(SIGSEGV\)") as caught:
        run_script("import ctypes\nprint('last words')\nctypes.string_at(0)\n")
    assert "last words" in str(caught.value)


def test_a_hang_names_the_line_and_leaves_no_grandchild(run_script, tmp_path):
    script = (
        "import pathlib, subprocess\n"
        "sleeper = subprocess.Popen(['sleep', '600'])\n"
        "pathlib.Path('pid').write_text(str(sleeper.pid))\n"
        "sleeper.wait()\n"
    )
    with pytest.raises(InputError):
        run_script("raise SystemExit")  # it has started by now
    with pytest.raises(WorkerStoppedError, match=r"net.py:4: the export timed out"):
        run_script(script, seconds=2)
    wait_for(lambda: not is_running(int((tmp_path / "pid").read_text())), seconds=10)


_LIMITED = "import os, time\nfrom pth2trt.pipeline.progress import *\nwith limited(Limit(1, 'the engine')): {}\n"


@pytest.mark.parametrize(("step", "problem"), [("time.sleep(600)", "hangs"), ("os.abort()", "crashed")])
def test_a_step_with_a_limit_is_named(run_script, step, problem):
    with pytest.raises(StepFailedError, match=f"the engine {problem}"):
        run_script(_LIMITED.format(step))


def test_a_limit_ends_with_its_step(run_script):
    with pytest.raises(InputError):
        run_script(_LIMITED.format("pass") + "time.sleep(1.5)\nraise SystemExit")


def test_a_silent_exit_is_not_success(run_script):
    with pytest.raises(ConversionError, match="exit code 0"):
        run_script("import os\nos._exit(0)\n")


def test_printing_and_reading_input_do_not_disturb_the_answer(run_script):
    notes = []
    script = (
        "import os\nfrom pth2trt.pipeline.progress import note\nos.write(1, b'x' * 10**6)\nnote('half way')\ninput()\n"
    )
    with listening(notes.append), pytest.raises(ConversionError, match="EOFError"):
        run_script(script)
    assert notes == ["half way"]


def test_the_models_folder_shadows_nothing_of_ours(tmp_path):
    for name in ("pickle", "queue", "signal", "pth2trt"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('shadowed')")
    child = Worker(Role("the export"), tmp_path, Supervision())
    try:
        assert child.call(sys.getdefaultencoding, seconds=60) == "utf-8"
    finally:
        child.close()
