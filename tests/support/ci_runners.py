"""Runs the jobs of the example pipelines as their services would, with no network.

Each job has a checkout and a Python of its own. Its requirements are borrowed from this one, so pip really runs, and
fails on anything further that it is asked for. That Python is the one which the examples make with virtualenv.
"""

import os
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from support.command_line import PROJECT, Repo
from support.environments import Environment
from support.requirements import applying

EXAMPLES = PROJECT / "examples/ci"
ACTION = yaml.safe_load((PROJECT / "action.yml").read_text())
LIGHT = applying(line for line in (EXAMPLES / "light-requirements.txt").read_text().splitlines() if line[0] != "#")
# pip takes this variable's value as that of its option `build_isolation`.
_OFFLINE = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0", "PIP_NO_COMPILE": "0", "PYTHONPATH": ""}


@dataclass
class Job:
    repo: Repo
    env: dict
    artifacts: Path
    """What the jobs upload, each in a folder of its name."""
    outputs: dict = field(default_factory=dict)
    exit_code: int = 0
    log: str = ""

    @classmethod
    def on_a_new_runner(cls, repo, artifacts, has_pytorch, env=None):
        python = Environment(repo.path.with_name(f"{repo.path.name}-python"))
        if has_pytorch:
            python.borrow_all()
        else:
            for name in ("pip", "hatchling", "tensorrt-rtx", *(requirement.name for requirement in LIGHT)):
                python.borrow(name)
        (repo.path / "third_party").mkdir(parents=True)
        (repo.path / "third_party/pth2trt").symlink_to(PROJECT)
        env = _OFFLINE | {"PATH": f"{python.python.parent}{os.pathsep}{os.defpath}"} | (env or {})
        return cls(repo, env | {"TENSORRT": "tensorrt-rtx"}, artifacts)

    def shell(self, script, env):
        process = self.repo.start("-c", script, program=["bash", "-eo", "pipefail"], env=env | self.env)
        self.log += "".join(process.communicate(timeout=600))
        self.exit_code = process.returncode

    def upload(self, name, patterns, root):
        found = [path for pattern in patterns for path in self.repo.path.glob(pattern)]
        for file in (file for path in found for file in (path, *path.rglob("*")) if file.is_file()):
            target = self.artifacts / name / file.relative_to(self.repo.path / root)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)

    def action(self, inputs):
        inputs = {name: entry["default"] for name, entry in ACTION["inputs"].items()} | inputs
        values, written = {f"inputs.{name}": value for name, value in inputs.items()}, self.repo.path / "outputs"
        runner = {"RUNNER_TEMP": self.repo.path, "GITHUB_OUTPUT": written, "GITHUB_ACTION_PATH": PROJECT}
        written.write_text("")
        for step in ACTION["runs"]["steps"]:
            self.shell(step["run"], runner | {name: _filled(text, values) for name, text in step["env"].items()})
            if self.exit_code:
                break
        return dict(line.split("=", 1) for line in written.read_text().splitlines())

    def run_github(self, name):
        workflow = yaml.safe_load((EXAMPLES / "github.yml").read_text())
        values = {f"env.{key}": value for key, value in workflow["env"].items()} | {"matrix.gpu": "l4"}
        for step in workflow["jobs"][name]["steps"]:
            uses = step.get("uses", "").partition("@")[0]
            if self.exit_code and step.get("if") != "${{ !cancelled() }}":
                continue
            if uses in ("actions/checkout", "actions/setup-python", "actions/cache") or "virtualenv" in str(step):
                continue
            given = {key: _filled(value, values) for key, value in step.get("with", {}).items()}
            if uses == "actions/upload-artifact":
                patterns = given["path"].split()
                self.upload(given["name"], patterns, os.path.commonpath([p.partition("*")[0] for p in patterns]))
            elif uses == "actions/download-artifact":
                shutil.copytree(self.artifacts / given["name"], self.repo.path / given["path"])
            elif uses == "./third_party/pth2trt":
                values |= {f"steps.{step.get('id')}.outputs.{key}": text for key, text in self.action(given).items()}
            else:
                self.shell(step["run"], {})
        return self

    def run_gitlab(self, name):
        pipeline = yaml.safe_load((EXAMPLES / "gitlab.yml").read_text())
        job, variables = pipeline[name], pipeline["variables"]
        for needed in job.get("needs", ()):
            shutil.copytree(self.artifacts / needed, self.repo.path, dirs_exist_ok=True)
        self.shell("\n".join(line for line in job["before_script"] + job["script"] if "venv" not in line), variables)
        artifacts = job["artifacts"]
        if not self.exit_code or artifacts.get("when") == "always":
            self.upload(
                name, [re.sub(r"\$(\w+)", lambda found: variables[found[1]], p) for p in artifacts["paths"]], ""
            )
            self.upload(f"{name}-junit", [artifacts["reports"]["junit"]], "")
        return self


def _filled(value, values):
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return re.sub(r"\$\{\{ (.*?) \}\}", lambda found: values[found[1]], text)
