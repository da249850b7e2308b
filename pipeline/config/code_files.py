"""Whose a file of code is, and what a message calls it."""

from __future__ import annotations

import functools
import linecache
import os
import re
import sysconfig
from pathlib import Path
from typing import Literal

from .. import OWN_CODE
from ..errors import SourceLine

Owner = Literal["user", "installed", "python", "pth2trt"]

# By its spelling alone, since a saved program holds the paths of another machine.
_INSTALLED = re.compile(r".*[\\/](?:site|dist)-packages[\\/](.*)")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
# In a checkout the package links to the code, so these differ.
_OWN_FOLDERS = (str(Path(__file__).parents[2]) + os.sep, str(OWN_CODE) + os.sep)


def installed_path(file: str) -> str:
    """The path from the import root, such as `torch/nn/functional.py`. Empty for a file that is not installed."""
    installed = _INSTALLED.match(file)
    return installed[1].replace("\\", "/") if installed else ""


@functools.cache
def owner_of(file: str) -> Owner:
    """Code with no file, such as `<string>`, counts as Python's."""
    if file.startswith(_OWN_FOLDERS) or installed_path(file).startswith("pth2trt/"):
        return "pth2trt"
    if installed_path(file):
        return "installed"
    return "python" if file.startswith(("<", _STANDARD_LIBRARY)) else "user"


def source_line(file: str, line: int, folder: Path) -> SourceLine:
    """`folder` is the config's."""
    return SourceLine(_shown(file, folder), line, linecache.getline(file, line).strip())


@functools.cache
def _shown(file: str, folder: Path) -> str:
    """A file far from the config goes by its name alone: its path would differ from one machine to the next."""
    if installed := installed_path(file):
        return installed
    path, root = Path(os.path.realpath(file)), folder.resolve()
    is_near = any(base.name and path.is_relative_to(base) for base in (root, *root.parents[:2]))
    return Path(os.path.relpath(path, root)).as_posix() if is_near else path.name
