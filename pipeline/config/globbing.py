"""Globs whose `**` follows linked folders, but not in circles. The standard library's does both or neither."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator
from pathlib import Path


def matches(folder: Path, pattern: str) -> set[Path]:
    """Wildcards pass over hidden names, such as the `._*` files that macOS leaves on other file systems."""
    parts = Path(pattern).expanduser().parts
    if "**" not in parts:
        return {Path(name) for name in glob.glob(str(Path(glob.escape(str(folder)), *parts)))}
    at = parts.index("**")
    tops = matches(folder, str(Path(*parts[:at])))
    rest = str(Path(*parts[at + 1 :] or "*"))
    return {path for top in tops for inner in _folders(top) for path in matches(inner, rest)}


def _folders(top: Path) -> Iterator[Path]:
    """Each folder once. Links are followed last, so that a folder with two names goes by its own."""
    seen: set[Path] = set()
    starts = [top]
    for start in starts:
        for place, names, _ in os.walk(start):
            folder, real = Path(place), Path(place).resolve()
            if real in seen:
                names.clear()
                continue
            seen.add(real)
            names[:] = sorted(name for name in names if not name.startswith("."))
            links = (folder / name for name in names if (folder / name).is_symlink())
            # A link that leads back up would bring in everything beside the data.
            above = {*real.parents, *top.resolve().parents}
            starts += [link for link in links if link.resolve() not in above]
            yield folder
