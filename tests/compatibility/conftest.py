"""Holds today's code to what the release did. `released/` says what that was, and `record.py` writes it."""

import os
import shutil
from pathlib import Path

import pytest

from support.command_line import Repo

RELEASED = Path(__file__).with_name("released")
ARROW = "  ->  "


@pytest.fixture(scope="session")
def assert_as_released():
    """Takes a file's name and today's facts by subject. Further subjects are allowed: additions break nobody."""

    def compare(name, facts):
        path, today = RELEASED / f"{name}.txt", {subject: str(fact) for subject, fact in facts.items()}
        if "PTH2TRT_RECORD_RELEASE" in os.environ:
            path.write_text("".join(f"{subject}{ARROW}{fact}\n" for subject, fact in today.items()), encoding="utf-8")
        released = dict(line.split(ARROW) for line in path.read_text(encoding="utf-8").splitlines())
        assert released
        broken = [
            f"{subject}\n    released: {fact}\n    today:    {today.get(subject, '(gone)')}"
            for subject, fact in released.items()
            if today.get(subject) != fact
        ]
        if broken:
            pytest.fail("\n".join([f"{len(broken)} lines of {path.name} no longer hold:", *broken]), pytrace=False)

    return compare


@pytest.fixture(scope="session")
def new_sample(tmp_path_factory):
    """Makes a copy of the model repo in sample/."""
    source = Path(__file__).with_name("sample")
    return lambda: Repo(shutil.copytree(source, tmp_path_factory.mktemp("sample"), dirs_exist_ok=True))


@pytest.fixture
def sample(new_sample):
    return new_sample()
