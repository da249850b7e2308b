"""The versions of pth2trt and of its libraries, on which every stage's result depends."""

from __future__ import annotations

from functools import cache
from importlib import metadata
from pathlib import Path

from .. import OWN_CODE
from .digests import file_digest, value_digest


@cache
def installed_version(distribution: str) -> str:
    for name in (distribution, f"{distribution}-gpu"):
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return "none"


@cache
def own_version() -> str:
    """With a digest of the code, since an install from git changes without changing its version."""
    files = sorted(OWN_CODE.rglob("*.py"), key=Path.as_posix)
    return f"{installed_version('pth2trt')}+{value_digest([file_digest(file) for file in files])[:12]}"
