"""Tells the files that pth2trt wrote from the user's files of the same names."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal

from .digests import Digests
from .manifest import Manifest, is_finder_file

Standing = Literal["ours", "changed", "foreign"]
"""`changed` is a name that we wrote, which now has other contents."""

LEFT_BY_FAILURE = "left_by_failure"
"""The key under which the manifest in `<name>.failed/` lists every file there, whether or not its stage finished."""

# By pattern, since a manifest that is cut short, edited or of another format still vouches for its files.
_ARTIFACT = re.compile(r'("[^"\\\n]*(?:\\[^\n][^"\\\n]*)*"):\s*\{[^{}]*?"sha256":\s*"([0-9a-f]{64})"')
_MANIFEST_KEY = re.compile(r'"(format|versions|sources|lowerings|artifacts|stages)":')
_REPORT_TITLE = b": pth2trt report</title>"
_SCRATCH_FOLDER = re.compile(r"(\.variants-|tmp)\w{8}")


class Ownership:
    """In one folder, by its manifest. `spare` is a copy of that, for when it is lost."""

    def __init__(self, folder: Path, names: Manifest, digests: Digests, spare: Path | None = None) -> None:
        self._folder, self._names, self._digests = folder, names, digests
        self._text = _text_of(folder / names.file)
        self._has_manifest = len(set(_MANIFEST_KEY.findall(self._text))) >= 3
        self._listed = _artifacts_in(self._text) if self._has_manifest else {}
        self._spare = _artifacts_in(_text_of(spare)) if spare else {}

    def of(self, name: str) -> Standing:
        """Where there is nothing to lose, the name is ours to use."""
        path = self._folder / name
        if not os.path.lexists(path):
            return "ours"
        if not path.is_file():
            return "foreign"
        if name == self._names.file:
            return self._of_manifest()
        if name == self._names.report_file:
            with path.open("rb") as stream:
                head = stream.read(4096)
            return "ours" if _REPORT_TITLE in head or (self._has_manifest and not head) else "foreign"
        known = self._listed.get(name, set()) | self._spare.get(name, set())
        if known and self._digests.file(path) in known:
            return "ours"
        return "changed" if name in self._listed else "foreign"

    def free_names(self) -> set[str]:
        """Those of our names that no file of the user's has taken. It hashes nothing."""
        written = {self._names.file, self._names.report_file, *self._listed, *self._spare}
        return {name for name in self._names.all_files if name in written or not os.path.lexists(self._folder / name)}

    def of_failed_run(self) -> dict[Path, Standing]:
        """Of all that is in the folder, which is `<name>.failed/`."""
        if not os.path.lexists(self._folder):
            return {}
        if self._folder.is_symlink() or not self._folder.is_dir():
            return {self._folder: "foreign"}
        paths = [path for path in sorted(self._folder.iterdir()) if not is_finder_file(path.name)]
        return {path: self._of_failed_run(path.name) for path in paths}

    def _of_failed_run(self, name: str) -> Standing:
        if self.of(name) == "ours":
            return "ours"
        # The first release did not list what the failing stage itself had written.
        may_be_unlisted = self._has_manifest and LEFT_BY_FAILURE not in self._text
        could_be_ours = _SCRATCH_FOLDER.fullmatch(name) or name in self._names.all_files
        return "changed" if may_be_unlisted and could_be_ours else "foreign"

    def _of_manifest(self) -> Standing:
        if self._has_manifest:
            return "ours"
        with suppress(ValueError, RecursionError):
            if json.loads(self._text):
                return "foreign"
        is_among_ours = any((self._folder / name).is_file() and self.of(name) == "ours" for name in self._spare)
        return "changed" if is_among_ours else "foreign"


def _text_of(path: Path) -> str:
    return path.read_text("utf-8", "replace") if path.is_file() else ""


def _artifacts_in(text: str) -> dict[str, set[str]]:
    digests: dict[str, set[str]] = {}
    for name, digest in _ARTIFACT.findall(text):
        with suppress(ValueError):
            digests.setdefault(json.loads(name), set()).add(digest)
    return digests
