"""A model's folder that is there already. Its versions share one `config.pbtxt`, which must suit them all."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

CONFIG = "config.pbtxt"
_SEAL = "# Written by pth2trt, which replaces this file only while it has the hash "
_INTERFACE = re.compile(
    r"max_batch_size: [1-9]\d*|^(?:input|output) \{$.*?^\}|^  state \{$.*?^  \}|\bprofile: \[.*?\]", re.M | re.S
)
_SPECIFIC = re.compile(r"^version_policy \{ specific \{ versions: \[([\d, ]*)\]", re.M)


class ModelFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = (path / CONFIG).read_text("utf-8", "replace") if (path / CONFIG).is_file() else None
        folders = path.iterdir() if path.is_dir() else ()
        self.versions = {int(f.name) for f in folders if f.is_dir() and re.fullmatch(r"[1-9][0-9]*", f.name)}

    @property
    def served(self) -> set[int]:
        """All the versions, but for those that an earlier `--force` left out."""
        listed = _SPECIFIC.search(self.config or "")
        return self.versions & set(map(int, re.findall(r"\d+", listed[1]))) if listed else self.versions

    def is_unedited(self, unsealed: str) -> bool:
        """`unsealed` is what is written for an engine with no settings, which has no seal to go by."""
        text = self.config or ""
        return text in (unsealed, sealed(text.rpartition(_SEAL)[0]))

    def difference(self, configs: Sequence[str], files: Mapping[str, bytes]) -> str:
        """How the interface that is there differs from the new one, which any of `configs` spells."""
        if self.config is None:
            return ""
        old = _interface(self.config)
        if not any(part.startswith("`input") for part in old):
            return f"{CONFIG} is not laid out as pth2trt writes it, so its inputs cannot be compared"
        if all(old != _interface(config) for config in configs):
            pairs = zip_longest(old, _interface(configs[0]), fillvalue="nothing more")
            return next(f"{CONFIG} has {was}, and this engine needs {now}" for was, now in pairs if was != now)
        for name, values in files.items():
            path = self.path / name
            if name.startswith("initial_state/") and path.is_file() and path.read_bytes() != values:
                return f"the state starts at other values than those in {name}"
        return ""

    def policy(self, served: set[int]) -> str:
        """Without one, Triton serves only the highest version."""
        if self.versions - served:
            return f"version_policy {{ specific {{ versions: {sorted(served)} }} }}\n"
        return "" if served == {1} else "version_policy { all {} }\n"


def sealed(config: str) -> str:
    """With a last line by which a later `package` can tell that nobody has edited it."""
    return f"{config}{_SEAL}{hashlib.sha256(config.encode()).hexdigest()[:16]}.\n"


def _interface(config: str) -> list[str]:
    """All that Triton holds an engine to as it loads it, and so all that clients rely on."""
    return [f"`{' '.join(part.split())}`" for part in _INTERFACE.findall(config)]
