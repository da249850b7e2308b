"""A wheel and a git URL install, and run outside the checkout on a repo with its own pipeline.py and cli.py."""

import zipfile

import pytest

from support import requirements
from support.command_line import PROJECT, Repo
from support.environments import Environment

OUTSIDE = {"PYTHONPATH": ""}


def test_the_wheel_holds_one_package_with_every_file(wheel, checkout):
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.partition("/")[0].partition("-")[0] for name in names} == {"pth2trt"}
    files = [path.relative_to(checkout) for path in (checkout / "pipeline").rglob("*") if path.is_file()]
    assert {f"pth2trt/{file}" for file in (*files, "cli.py", "py.typed")} <= set(names)


def test_a_plain_install_does_the_main_job_and_on_arm_linux_is_light():
    heavy = {"torch", "tensorrt-rtx", "onnxscript"}
    listed = requirements.PROJECT["dependencies"]
    desktop = requirements.applying(listed, sys_platform="linux", platform_machine="x86_64")
    assert heavy <= {requirement.name for requirement in desktop}
    assert not heavy & {requirement.name for requirement in requirements.LIGHT_INSTALL}


@pytest.mark.parametrize("version", ["2.8.0", "2.11.0+cu128", "2.12.0a0+nv26.04", "2.16.0", "3.0.0"])
def test_an_installed_pytorch_is_left_alone(version):
    listed = [*requirements.PROJECT["dependencies"], *requirements.PROJECT["optional-dependencies"]["export"]]
    desktop = requirements.applying(listed, sys_platform="linux", platform_machine="x86_64")
    assert [r.specifier.contains(version, prereleases=True) for r in desktop if r.name == "torch"] == [True, True]


def installed(source, tmp_path):
    environment = Environment(tmp_path / "venv")
    environment.borrow_all()
    environment.install(source)
    code = "import pth2trt.cli; print(pth2trt.cli.__file__)"
    home = Repo(tmp_path).run("-c", code, program=[environment.python], env=OUTSIDE).stdout
    assert home.startswith(str(environment.packages)) and str(PROJECT) not in home
    return environment


def test_from_a_wheel(wheel, tmp_path):
    environment, repo = installed(wheel, tmp_path), Repo(tmp_path / "repo").write_model()
    repo.run("run", "model.yaml", program=environment.program, env=OUTSIDE)
    repo.assert_manifest_is_true()
    assert (repo.out / "model.fp32.engine").stat().st_size > 1000
    repo.run("package", "model.yaml", "--cpp", program=environment.program, env=OUTSIDE)
    assert (repo.out / "cpp/CMakeLists.txt").exists()


@pytest.mark.parametrize("target", ["build/model", pytest.param("model.yaml", marks=pytest.mark.slow)])
def test_from_a_git_url(checkout, repo, tmp_path, target):
    environment = installed(f"git+{checkout.as_uri()}", tmp_path)
    actions = repo.actions("run", target, "--force", program=environment.program, env=OUTSIDE)
    assert actions["build.fp32"] == "made"


@pytest.mark.parametrize(
    ("machine", "python", "takes_numpy_2"),
    [("aarch64", "3.10", False), ("aarch64", "3.12", True), ("x86_64", "3.10", True)],
    ids=["JetPack 6", "JetPack 7", "a desktop"],
)
def test_only_jetpack_6_is_held_to_numpy_1(machine, python, takes_numpy_2):
    listed = requirements.PROJECT["dependencies"]
    there = requirements.applying(listed, sys_platform="linux", platform_machine=machine, python_version=python)
    numpy = [requirement.specifier for requirement in there if requirement.name == "numpy"]
    assert all("1.26.4" in each for each in numpy) and all("2.2.6" in each for each in numpy) == takes_numpy_2
