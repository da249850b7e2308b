"""After any fault: the last good files, a true manifest, no stray process, and a next run that succeeds."""

import json
import os
import random
import resource
import signal
import subprocess
import sys
import time

import pytest
from filelock import FileLock

from support.command_line import PROGRAM, children_of, finish, is_running, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
REBUILD = ("build", "build/model", "--force")

KILLED_AT_STEP = """
import os, signal, sys
from pth2trt.cli import main

steps_left = int(sys.argv.pop(1))

def die(event, arguments):
    global steps_left
    is_ours = event in ("os.rename", "os.remove") and ".pth2trt" in str(arguments[0])
    if is_ours and ".checkpoint" not in str(arguments[0]):
        steps_left -= 1
        if steps_left < 0:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(die)
main()
"""


def stalled_builder(process):
    """Freezes the real builder, as a hang in native code would."""

    def find():
        builders = [pid for pid, command in children_of(process.pid).items() if "pipeline.build" in command]
        return next((pid for pid in builders if "numpy" in maps_of(pid)), None)

    os.kill(pid := wait_for(find), signal.SIGSTOP)
    return pid


def maps_of(pid):
    with open(f"/proc/{pid}/maps") as stream:
        return stream.read()


def assert_recovered(repo, before, builder):
    wait_for(lambda: not is_running(builder), seconds=10)
    assert repo.files() == before
    assert set(repo.actions("build", "build/model").values()) == {"up to date"}
    assert not (repo.out / ".pth2trt/staging").exists()


@pytest.mark.parametrize(
    ("sent", "exits"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_a_command_is_stopped(repo, sent, exits):
    before = repo.files()
    # A shell's background jobs inherit SIGINT ignored.
    process = repo.start(*REBUILD, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    builder = stalled_builder(process)
    process.send_signal(sent)
    finish(process, exits)
    assert_recovered(repo, before, builder)


def test_ctrl_c_stops_every_job(repo):
    other = repo.copy(repo.path.with_name("other"))
    arguments = "run", repo.out, other.out, "--force", "--jobs", 2
    process = repo.start(*arguments, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    builders = wait_for(lambda: found if len(found := children_of(process.pid)) == 2 else None)
    process.send_signal(signal.SIGINT)
    finish(process, 130)
    assert not any(map(is_running, builders))
    other.assert_manifest_is_true()


def test_the_builder_crashes(repo):
    before, process = repo.files(), repo.start(*REBUILD)
    builder = stalled_builder(process)
    os.kill(builder, signal.SIGSEGV)
    os.kill(builder, signal.SIGCONT)
    assert "the TensorRT builder crashed (SIGSEGV)" in finish(process, 1).stderr
    assert_recovered(repo, before, builder)


def test_the_builder_hangs(repo):
    repo.configure("build: {timeout: 4, optimization_level: 1}")
    before, process = repo.files(), repo.start("build", "model.yaml")
    builder = stalled_builder(process)
    told = finish(process, 1).stderr
    assert "timed out" in told and "build.timeout" in told
    assert_recovered(repo, before, builder)


def test_a_file_cannot_be_written_in_full(repo):
    before = repo.files()
    done = repo.run(*REBUILD, exits=3, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)))
    assert "limit on a file's size" in done.stderr and "disk is full" not in done.stderr
    assert repo.files() == before and not (repo.out / "model.failed").exists()


@pytest.fixture
def private_mounts(tmp_path):
    """The start of a command whose mounts nothing else sees."""
    command = ["unshare", "--user", "--map-root-user", "--mount"]
    if subprocess.run([*command, "mount", "-t", "tmpfs", "tmpfs", tmp_path]).returncode:
        pytest.skip("cannot mount a file system")
    return command


def test_a_read_only_folder_can_be_verified_and_not_built(repo, private_mounts):
    script = f"""
        mount --bind build build && mount -o remount,bind,ro build
        for command in verify build; do {" ".join(PROGRAM)} $command build/model -q; echo $?; done
    """
    done = repo.run("-c", script, program=[*private_mounts, "sh"])
    assert done.stdout.split() == ["0", "2"] and "Read-only" in done.stderr


def test_a_read_only_folder_is_not_judged_by_what_a_killed_run_left_in_staging(repo, private_mounts):
    staging = repo.path / "build" / "model" / ".pth2trt" / "staging"
    staging.mkdir()
    (staging / "model.onnx").write_bytes(b"cut short")
    script = f"mount --bind build build && mount -o remount,bind,ro build && {' '.join(PROGRAM)} verify build/model -q"
    done = repo.run("-c", script, program=[*private_mounts, "sh"])
    assert done.returncode == 0, done.stderr


def test_a_real_disk_fills_up(repo, private_mounts):
    (repo.path / "disk").mkdir()
    script = f"""
        mount -t tmpfs -o size=8m tmpfs disk && cp -r build/model disk/
        cat /dev/zero > disk/filler 2>/dev/null
        {" ".join(PROGRAM)} build disk/model --force -q; echo $?
        diff -r -x .pth2trt build/model disk/model && rm disk/filler
        {" ".join(PROGRAM)} build disk/model --force -q; echo $?
    """
    done = repo.run("-c", script, program=[*private_mounts, "sh"])
    assert done.stdout.split() == ["3", "0"] and "disk is full" in done.stderr


def test_a_second_command_waits_for_the_first(repo):
    with FileLock(repo.out / ".pth2trt/lock"):
        second = repo.start("run", "model.yaml")
        assert "waiting for another command" in second.stderr.readline()
        time.sleep(0.5)
        assert second.poll() is None
    finish(second)


def test_two_runs_at_once_build_one_engine(repo):
    (repo.out / "model.fp32.engine").unlink()
    both = [repo.start("build", "model.yaml", "--json") for _ in range(2)]
    actions = [json.loads(finish(process).stdout)["models"][0]["stages"][-1]["action"] for process in both]
    assert sorted(actions) == ["made", "up to date"]
    repo.assert_manifest_is_true()


@pytest.mark.parametrize("step", range(5))
def test_kill_9_at_each_step_of_a_promotion(repo, step):
    """The steps: the journal is committed; the engine, the report and the manifest move; the journal goes."""
    old_settings = repo.manifest["settings"]
    repo.configure("build: {optimization_level: 1}")
    repo.run(step, "build", "model.yaml", program=[sys.executable, "-c", KILLED_AT_STEP], exits=-signal.SIGKILL)
    assert set(repo.actions("build", "build/model").values()) == {"up to date"}
    assert (repo.manifest["settings"] == old_settings) == (step == 0)
    repo.assert_manifest_is_true()


@pytest.mark.slow
def test_kill_9_at_random_moments_of_a_whole_run(repo):
    started = time.monotonic()
    repo.run("run", "model.yaml", "--force")
    length, moments = time.monotonic() - started, random.Random(0)
    for seed in range(1, 7):
        repo.write_weights(seed)
        process = repo.start("run", "model.yaml")
        time.sleep(length * moments.uniform(0.05, 1.0))
        children = children_of(process.pid)
        process.kill()
        process.communicate()
        wait_for(lambda children=children: not any(map(is_running, children)), seconds=10)
        repo.run("verify", "build/model")
        repo.assert_manifest_is_true()
    repo.run("run", "model.yaml")
