"""The versions of pth2trt and of its libraries, on which every stage's result depends."""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from .. import OWN_CODE
from .digests import file_digest, value_digest


@cache
def package_version(distribution: str) -> str | None:
    for name in (distribution, f"{distribution}-gpu"):
        with suppress(metadata.PackageNotFoundError):
            return metadata.version(name)
    return None


@cache
def own_version() -> str:
    """With a digest of the code, since an install from git changes without changing its version."""
    files = sorted(OWN_CODE.rglob("*.py"), key=Path.as_posix)
    return f"{package_version('pth2trt') or 'none'}+{value_digest([file_digest(file) for file in files])[:12]}"
