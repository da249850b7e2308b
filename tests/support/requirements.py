"""What the light install takes, as on a Jetson. As a script, prints it pinned to the lowest versions allowed."""

from importlib import metadata

from packaging.requirements import Requirement

JETSON = {"sys_platform": "linux", "platform_machine": "aarch64", "python_version": "3.10"}


def requirements_of(distribution, **environment):
    listed = map(Requirement, metadata.requires(distribution) or ())
    return [r for r in listed if not r.marker or r.marker.evaluate({"extra": "", **environment})]


if __name__ == "__main__":
    for requirement in requirements_of("pth2trt", **JETSON):
        print(requirement.name, "==", next(s.version for s in requirement.specifier if s.operator == ">="))
