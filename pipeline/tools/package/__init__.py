"""`pth2trt package`: lays an engine out for a C++ program or for Triton."""

from __future__ import annotations

import filecmp
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ...config import Config
from ...errors import Diagnostic, InputError
from ...store.manifest import QUICK_RESULT
from .cpp import cpp_project
from .deliverable import Deliverable, PackageFiles
from .triton import triton_repository


@dataclass(frozen=True)
class PackageResult:
    files: tuple[str, ...]
    """Relative to the destination."""
    warnings: tuple[Diagnostic, ...] = ()


def package(
    folder: Path,
    destination: Path,
    kind: Literal["cpp", "triton"],
    precision: str | None = None,
    force: bool = False,
    config: Config | None = None,
) -> PackageResult:
    """Without `force`, a file that is there already and differs is not replaced, and nothing is written."""
    deliverable = Deliverable.open(folder, precision)
    layout = cpp_project(deliverable) if kind == "cpp" else triton_repository(deliverable, config, destination, force)
    if not force:
        _refuse_to_replace(layout, destination)
    for name, content in layout.files.items():
        _write(content, destination / name)
    quick = (QUICK_RESULT,) if deliverable.manifest.is_quick(deliverable.precision) else ()
    return PackageResult(tuple(layout.files), (*quick, *layout.warnings))


def _refuse_to_replace(layout: PackageFiles, destination: Path) -> None:
    kept = {name: content for name, content in layout.files.items() if name not in layout.replaceable}
    if differing := [name for name, content in kept.items() if _differs(content, destination / name)]:
        message = f"{destination} already holds another {', '.join(differing[:4])}"
        choices = ("pass --force to replace", layout.otherwise, "or name another folder")
        raise InputError(Diagnostic(message, help=", ".join(filter(None, choices))))


def _differs(content: bytes | Path, target: Path) -> bool:
    if not target.is_file():
        return target.exists()
    return not filecmp.cmp(content, target, False) if isinstance(content, Path) else target.read_bytes() != content


def _write(content: bytes | Path, target: Path) -> None:
    """By a rename, since a running Triton may be watching the folder."""
    draft = target.with_name(f".{target.name}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise InputError(f"{target.parent} cannot be made: a file stands in its way") from None
    try:
        if isinstance(content, Path):
            shutil.copyfile(content, draft)
        else:
            draft.write_bytes(content)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
