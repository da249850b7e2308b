"""A small model repo, and the command line run on it as a user would."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

PROJECT = Path(__file__).resolve().parents[2]
PROGRAM = (sys.executable, str(Path(sys.executable).with_name("pth2trt")))

NET = """\
import json
from pathlib import Path

import torch
from torch import nn

from cli import WIDTH
from pipeline import activate


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, WIDTH, 3, padding=1)
        self.head = nn.Conv2d(WIDTH, 4, 1)
        self.gain = json.loads(Path(__file__).with_name("gain.json").read_text())

    def forward(self, image):
        features = activate(self.conv(image))
        shifted = torch.zeros_like(features)
        shifted[..., 1:] = features[..., :-1]
        return {"scores": self.head(shifted).mean((2, 3)) * self.gain}
"""
CONFIG = """\
model: {factory: net.py:Net, weights: weights.safetensors}
inputs:
  image: {shape: [batch, 3, 8, 8]}
dims:
  batch: {min: 1, opt: 2, max: 4}
"""


@dataclass(frozen=True)
class Repo:
    """It has a `pipeline.py` and a `cli.py` of its own, as many do."""

    path: Path

    @property
    def out(self):
        return self.path / "build/model"

    @property
    def manifest_path(self):
        return self.out / "model.manifest.json"

    @property
    def manifest(self):
        return json.loads(self.manifest_path.read_text())

    def write_model(self):
        self.path.mkdir(parents=True, exist_ok=True)
        files = {"net.py": NET, "model.yaml": CONFIG, "gain.json": "2.0", "cli.py": "WIDTH = 16\n"}
        for name, text in (files | {"pipeline.py": "def activate(x):\n    return x.relu()\n"}).items():
            (self.path / name).write_text(text)
        self.write_weights(seed=0)
        return self

    def write_weights(self, seed):
        from safetensors.numpy import save_file

        shapes = {"conv.weight": (16, 3, 3, 3), "conv.bias": (16,), "head.weight": (4, 16, 1, 1), "head.bias": (4,)}
        generator = np.random.default_rng(seed)
        weights = {name: generator.normal(0, 0.3, shape).astype("float32") for name, shape in shapes.items()}
        save_file(weights, self.path / "weights.safetensors")

    def copy(self, path):
        shutil.copytree(self.path, path, copy_function=shutil.copyfile)
        return Repo(path)

    def edit(self, name, old, new):
        text = (self.path / name).read_text()
        assert old in text
        (self.path / name).write_text(text.replace(old, new))

    def configure(self, lines):
        (self.path / "model.yaml").write_text(CONFIG + lines + "\n")

    def start(self, *arguments, program=PROGRAM, env=None, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [*map(str, program), *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.path, env={**os.environ, **(env or {})}, **(pipes | options))

    def run(self, *arguments, exits=0, **options):
        return finish(self.start(*arguments, **options), exits)

    def actions(self, *arguments, **options):
        """What the command did at each stage."""
        (model,) = json.loads(self.run(*arguments, "--json", **options).stdout)["models"]
        return {stage["stage"]: stage["action"] for stage in model["stages"]}

    def files(self):
        return {path.name: sha256(path) for path in self.out.iterdir() if path.is_file()}

    def statuses(self):
        return {(check["name"], check["precision"]): check["status"] for check in self.manifest["checks"]}

    def assert_manifest_is_true(self):
        files = self.files()
        listed = {name: artifact["sha256"] for name, artifact in self.manifest["artifacts"].items()}
        assert listed == {name: digest for name, digest in files.items() if not name.endswith((".json", ".html"))}

    def replace_artifact(self, name, content):
        """Changes a file and the manifest together, so that only a real check can tell."""
        old, size = sha256(self.out / name), (self.out / name).stat().st_size
        (self.out / name).unlink()
        (self.out / name).write_bytes(content)
        manifest = json.loads(self.manifest_path.read_text().replace(old, sha256(self.out / name)))
        for record in manifest["stages"].values():
            for twin, artifact in record["artifacts"].items():
                if artifact == {"sha256": sha256(self.out / name), "bytes": size}:
                    (self.out / twin).write_bytes(content)
                    artifact["bytes"] = len(content)
        self.manifest_path.write_text(json.dumps(manifest))


def finish(process, exits=0):
    try:
        stdout, stderr = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == exits, stderr
    assert "-v" in process.args or "Traceback" not in (stderr or "")
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def children_of(pid):
    """By process id, with each one's command line."""
    children = {}
    for status in Path("/proc").glob("[0-9]*/stat"):
        try:
            if int(status.read_text().rpartition(")")[2].split()[1]) == pid:
                children[int(status.parent.name)] = status.with_name("cmdline").read_text()
        except OSError:
            continue
    return children


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except OSError:
        return False
