"""Packages that the tests read but must not install, since they would clash with the project's own."""

import subprocess
import sys

import pytest


def unpacked(pytestconfig, requirement):
    """The folder that holds the package, fetched once and kept in pytest's cache."""
    folder = pytestconfig.cache.mkdir("wheels") / "".join(
        filter(str.isalnum, requirement + sys.implementation.cache_tag)
    )
    if not folder.exists():
        draft = folder.with_suffix(".partial")
        options = ["--quiet", "--no-deps", "--no-compile", "--upgrade", "--only-binary=:all:", "--target", draft]
        done = subprocess.run(
            [sys.executable, "-m", "pip", "install", *options, requirement], capture_output=True, text=True
        )
        if done.returncode:
            give_up = pytest.fail if pytestconfig.getoption("require_programs") else pytest.skip
            give_up(f"pip cannot fetch {requirement}: {done.stderr[-300:]}")
        draft.rename(folder)
    return folder
