"""An output folder that the release's own code made still verifies, builds and packages."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import release
from support.command_line import Repo
from support.planted_faults import Fault, environment

pytestmark = pytest.mark.slow

PRECISIONS = ("fp32", "fp16", "int8")
CHECKS = {
    ("export", "fp32"),
    ("fix", "fp32"),
    *(("precision", precision) for precision in ("fp16", "int8")),
    *(("profile", precision) for precision in PRECISIONS),
}


@pytest.fixture(scope="module")
def as_released(tmp_path_factory):
    """The environment in which the release runs."""
    if not release.is_in_history():
        pytest.skip(f"needs git, and a clone whose history holds the release, {release.COMMIT[:7]}")
    return release.unpack(tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="module")
def made_by_release(new_sample, as_released):
    sample, env = new_sample(), as_released
    where = sample.run("-c", "import pth2trt; print(pth2trt.__file__)", program=[sys.executable], env=env).stdout
    assert where.startswith(env["PYTHONPATH"])
    sample.run("run", "model.yaml", env=env)
    return sample


@pytest.fixture
def old(made_by_release, tmp_path):
    return made_by_release.copy(tmp_path / "old")


def outcome(repo, *arguments, **options):
    """The checks that passed, and the stages that were made."""
    (model,) = json.loads(repo.run(*arguments, "--json", **options).stdout)["models"]
    passed = {(check["name"], check["precision"]) for check in model["checks"] if check["status"] == "passed"}
    return passed, {stage["stage"] for stage in model["stages"] if stage["action"] == "made"}


def fail_a_build(repo, env):
    manifest = repo.manifest_path.read_text()
    document = json.loads(manifest)
    document["settings"]["build"]["timeout"] = 0.01
    repo.manifest_path.write_text(json.dumps(document))
    told = repo.run("build", "build/model", "--force", "--fp16", env=env, exits=1).stderr
    repo.manifest_path.write_text(manifest)
    return told


def remove(repo, *patterns):
    for pattern in patterns:
        for file in repo.path.glob(pattern):
            file.unlink()


@pytest.mark.parametrize("target", ["build/model", "model.yaml"])
def test_it_verifies(old, target):
    passed, made = outcome(old, "verify", target)
    assert passed >= CHECKS and not made


def test_it_is_stale_once_its_config_changes(old):
    old.edit("model.yaml", "gain: 1e-1", "gain: 1e-2")
    assert "stale: `model` in the config changed" in old.run("verify", "model.yaml", exits=1).stderr


def test_it_builds_from_its_graphs_without_the_model(old):
    remove(old, "*.py", "*.yaml", "build/model/*.engine")
    passed, made = outcome(old, "build", "build/model")
    assert passed >= CHECKS and made == {f"build.{precision}" for precision in PRECISIONS}
    old.assert_manifest_is_true()
    assert outcome(old, "verify", "build/model")[0] >= CHECKS


def test_its_fixed_graph_can_be_written_in_fp16_again(old):
    remove(old, "*.py", "*.yaml", "build/model/model.fp16.*")
    passed, made = outcome(old, "build", "build/model", "--fp16")
    assert passed >= {("precision", "fp16"), ("profile", "fp16")} and made == {"precision.fp16", "build.fp16"}


def test_what_it_left_after_a_failure_is_cleared(old, as_released):
    assert "timed out" in fail_a_build(old, as_released) and (old.out / "model.failed").is_dir()
    old.run("build", "build/model", "--precision", "fp32")
    assert not (old.out / "model.failed").exists()


def test_a_checkpoint_that_it_overlooked_in_the_output_folder_is_warned_of(tmp_path, as_released):
    repo = Repo(tmp_path).write_model()
    repo.out.mkdir(parents=True)
    (repo.path / "weights.safetensors").rename(repo.out / "weights.safetensors")
    repo.edit("model.yaml", "weights.safetensors", "build/model/weights.safetensors")
    repo.run("build", "model.yaml", env=as_released)
    assert "may be stale: no change can be seen in weights.safetensors" in repo.run("verify", "model.yaml").stderr


def test_it_builds_through_its_config(old):
    passed, _ = outcome(old, "build", "model.yaml")
    assert passed >= CHECKS and set(old.manifest["engines"]) == set(PRECISIONS)
    old.assert_manifest_is_true()


@pytest.mark.parametrize(
    ("target", "precision"), [("build/model", "fp32"), ("model.yaml", "fp16"), ("build/model", "int8")]
)
@pytest.mark.parametrize(
    ("kind", "plan", "interface"),
    [("--cpp", "model.engine", "model.hpp"), ("--triton", "model/1/model.plan", "model/config.pbtxt")],
    ids=["cpp", "triton"],
)
def test_it_packages(old, target, precision, kind, plan, interface):
    old.run("package", target, kind, "--precision", precision, "--to", "package")
    assert (old.path / "package" / plan).read_bytes() == (old.out / f"model.{precision}.engine").read_bytes()
    assert all(name in (old.path / "package" / interface).read_text() for name in ("image", "scores", "label"))


def test_its_engines_load_in_several_processes_at_once_unless_they_are_wrong(old):
    script = f"""import pth2trt, sys
try:
    engines = [pth2trt.load("build/model", precision) for precision in {PRECISIONS[::-1]}]
except pth2trt.ConversionError as error:
    sys.exit(str(error))"""

    def load(*faults, exits=0):
        return old.run("-c", script, program=[sys.executable], env=environment(*faults), exits=exits).stderr

    assert "int8.engine is wrong" in load(Fault("Conv"), exits=1)
    with ThreadPoolExecutor(2) as pool:
        assert not any("not been checked" in told for told in pool.map(lambda _: load(), range(2)))
    assert len(list(old.path.glob("build/model/.pth2trt/passed/*"))) == len(PRECISIONS)
