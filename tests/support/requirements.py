"""What an install takes on a given machine. As a script, prints a Jetson's, pinned to the lowest versions allowed."""

import sys
from pathlib import Path

from packaging.requirements import Requirement

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
JETSON = {"sys_platform": "linux", "platform_machine": "aarch64", "python_version": "3.10"}


def applying(requirements, **machine):
    listed = map(Requirement, requirements)
    return [r for r in listed if not r.marker or r.marker.evaluate({"extra": "", **machine})]


LIGHT_INSTALL = applying(PROJECT["dependencies"], **JETSON)

if __name__ == "__main__":
    for requirement in LIGHT_INSTALL:
        print(requirement.name, "==", next(s.version for s in requirement.specifier if s.operator == ">="))
