"""Hashes of contents, which is all that the cache goes by."""

from __future__ import annotations

import hashlib
import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

_CHUNK = 1 << 20


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while chunk := stream.read(_CHUNK):
            digest.update(chunk)
    return digest.hexdigest()


def value_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()


def stamp(status: os.stat_result) -> str:
    """Changes whenever the file does. Unlike the modification time, the change time cannot be set back."""
    return f"{status.st_dev}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _is_settled(status: os.stat_result) -> bool:
    """Whether a further write would get a later time than the last, on a clock as coarse as this file system's."""
    tick = 0.02 if status.st_mtime_ns % 10**9 else 2.0
    return time.time() - status.st_mtime > tick


class Digests:
    """Hashes files, and remembers the answers by stamp so that an unchanged run reads no gigabytes."""

    def __init__(self, memory: Path | None = None) -> None:
        self._memory = memory
        self._known: dict[str, str] = {}
        self._used: set[str] = set()
        if memory:
            with suppress(OSError, ValueError, TypeError):
                self._known = dict(json.loads(memory.read_bytes()))
        self._learnt = False

    def file(self, path: Path) -> str:
        status = path.stat()
        return self._recall(stamp(status)) or self._learn(stamp(status), _is_settled(status), file_digest(path))

    def tree(self, root: Path, files: Iterable[str]) -> str:
        """One digest for many files under a folder."""
        statuses = {file: os.stat(file) for file in sorted(files)}
        key = value_digest([(file, stamp(status)) for file, status in statuses.items()])
        if known := self._recall(key):
            return known
        settled = all(map(_is_settled, statuses.values()))
        contents = [(path.relative_to(root).as_posix(), file_digest(path)) for path in map(Path, statuses)]
        return self._learn(key, settled, value_digest(contents))

    def moved(self, path: Path, digest: str) -> None:
        """Renaming a file gives it a new stamp."""
        status = path.stat()
        self._learn(stamp(status), _is_settled(status), digest)

    def forget(self, path: Path) -> None:
        """For a file that turned out to have changed under its stamp, as on a failing disk."""
        with suppress(OSError):
            self._used.discard(key := stamp(path.stat()))
            self._learnt |= bool(self._known.pop(key, None))

    def save(self) -> None:
        if self._memory and self._learnt:
            # Entries that this run did not use may serve another precision, so the newest of them stay too.
            spare = [key for key in self._known if key not in self._used][-1000:]
            with suppress(OSError):
                self._memory.write_text(json.dumps({key: self._known[key] for key in [*spare, *self._used]}))

    def _recall(self, key: str) -> str | None:
        if key in self._known:
            self._used.add(key)
        return self._known.get(key)

    def _learn(self, key: str, settled: bool, digest: str) -> str:
        if settled:
            self._known[key], self._learnt = digest, True
            self._used.add(key)
        return digest
