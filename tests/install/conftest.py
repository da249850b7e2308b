import shutil
import subprocess
import sys

import pytest

from support.command_line import PROJECT


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    """What a build reads of the working tree, as a git repository of its own."""
    copy = tmp_path_factory.mktemp("checkout")
    for name in ("pipeline", "src"):
        shutil.copytree(PROJECT / name, copy / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("cli.py", "pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(PROJECT / name, copy)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "-m", "All"]):
        subprocess.run(["git", *identity, *command], cwd=copy, check=True, capture_output=True)
    return copy


@pytest.fixture(scope="session")
def wheel(checkout, tmp_path_factory):
    """Built from the sdist, so that both are tested."""
    dist = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", dist, checkout], check=True)
    return next(dist.glob("*.whl"))
