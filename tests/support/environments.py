"""New virtual environments that borrow their dependencies from this one: PyTorch is too large to install twice."""

import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

from support.requirements import applying

PACKAGES = Path(sysconfig.get_path("purelib"))


class Environment:
    def __init__(self, path):
        venv.create(path, symlinks=True)
        self.python, self.program = path / "bin/python", [path / "bin/pth2trt"]
        self.packages = next(path.glob("lib/*/site-packages"))

    def borrow_all(self):
        (self.packages / "borrowed.pth").write_text(f"{PACKAGES}\n")

    def borrow(self, name):
        """A distribution and all that it requires, and nothing else."""
        tops = {file.parts[0] for file in metadata.files(name)} - {"..", "__pycache__"}
        if new := [top for top in tops if not (self.packages / top).exists()]:
            for top in new:
                (self.packages / top).symlink_to(PACKAGES / top)
            for requirement in applying(metadata.requires(name) or ()):
                self.borrow(requirement.name)

    def install(self, source):
        options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed", "--no-compile"]
        subprocess.run([sys.executable, "-m", "pip", "--python", self.python, "install", *options, source], check=True)
