"""The output folder: one command at a time, and new files that arrive together or not at all."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from .digests import Digests
from .manifest import SUFFIX, Manifest, is_plain_name
from .ownership import Ownership

STATE = ".pth2trt"
CHECKPOINT = ".checkpoint"
"""In staging, the folder of a manifest of the stages that have passed so far."""


class OutputFolder:
    """New files are written to `staging`. A journal then commits to them, and the next command honours it."""

    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        self.staging = path / STATE / "staging"
        self.failed = path / f"{name}.failed"
        self.interrupted = path / STATE / "interrupted"
        """What was in staging when a command was stopped."""
        self.digests = Digests()
        self.writable = True
        self._journal = path / STATE / "journal.json"
        self._discarded = path / STATE / "discarded"

    @contextmanager
    def locked(self, while_waiting: Callable[[], None], may_be_read_only: bool = False) -> Iterator[None]:
        lock = FileLock(self.path / STATE / "lock")
        try:
            (self.path / STATE).mkdir(parents=True, exist_ok=True)
            _acquire(lock, while_waiting)
        except OSError:
            if not may_be_read_only:
                raise
            self.writable = False
        if not self.writable:
            yield
            return
        try:
            self._settle()
            self.staging.mkdir()
            self.digests = Digests(self.path / STATE / "digests.json")
            yield
        finally:
            try:
                self._settle()
                self.digests.save()
            finally:
                lock.release()

    def locate(self, file: str) -> Path:
        """The newest copy of a file: this command's own, if it has made one. In a read-only folder it has not."""
        staged = self.staging / file
        return staged if self.writable and staged.exists() else self.path / file

    def ownership(self, names: Manifest) -> Ownership:
        return Ownership(self.path, names, self.digests, self._spare_of(names.file))

    def ownership_of_failed(self, names: Manifest) -> Ownership:
        return Ownership(self.failed, names, self.digests)

    def set_aside(self, path: Path) -> Path:
        """Moves a file to where nothing replaces it."""
        return path.replace(Path(tempfile.mkdtemp(dir=self.path / STATE, prefix="replaced-"), path.name))

    def staged(self) -> set[str]:
        return {path.name for path in self.staging.iterdir() if path.is_file()}

    def checkpoint(self, manifest: Manifest) -> None:
        """Nothing is flushed, since a file is hashed before it is used again."""
        (folder := self.staging / CHECKPOINT).mkdir(exist_ok=True)
        (folder / "draft").write_text(manifest.text(), encoding="utf-8")
        (folder / "draft").replace(folder / manifest.file)

    def drop_checkpoint(self) -> None:
        shutil.rmtree(self.staging / CHECKPOINT, ignore_errors=True)

    def forget_interrupted(self) -> None:
        self.drop_checkpoint()
        shutil.rmtree(self.interrupted, ignore_errors=True)

    def promote(self, remove: Iterable[str] = ()) -> None:
        """Move every staged file into the folder, the manifest last."""
        files = sorted(self.staged(), key=lambda file: (file.endswith(SUFFIX), file))
        if not files:
            return
        for file in files:
            _flush(self.staging / file)
        draft = self._journal.with_suffix(".draft")
        draft.write_text(json.dumps({"move": files, "remove": sorted(remove)}))
        _flush(draft)
        _flush(self.staging)
        draft.replace(self._journal)
        _flush(self._journal.parent)
        self._finish_promotion()

    def has_unfinished_promotion(self) -> bool:
        return self._journal.exists()

    def keep_as_failed(self) -> None:
        for scratch in filter(Path.is_dir, self.staging.iterdir()):  # of a worker that was killed
            shutil.rmtree(scratch)
        self.staging.replace(self.failed)

    def forget_failed(self) -> None:
        """In one step: with its manifest gone, the rest of it would pass for the user's."""
        if self.failed.exists():
            self.failed.replace(self._discarded)
            shutil.rmtree(self._discarded, ignore_errors=True)

    def _spare_of(self, manifest: str) -> Path:
        return self.path / STATE / f"{manifest}.spare"

    def _settle(self) -> None:
        """Finish a promotion that was cut short, and throw away files that no journal or checkpoint vouches for."""
        if self.has_unfinished_promotion():
            self._finish_promotion()
        elif (self.staging / CHECKPOINT).is_dir():
            shutil.rmtree(self.interrupted, ignore_errors=True)
            self.staging.replace(self.interrupted)
        for folder in (self.staging, self._discarded):
            shutil.rmtree(folder, ignore_errors=True)

    def _finish_promotion(self) -> None:
        journal = json.loads(self._journal.read_bytes())
        for file in filter(is_plain_name, journal["move"]):
            with suppress(FileNotFoundError):  # moved before the last command was cut short
                os.replace(self.staging / file, self.path / file)
        for file in filter(is_plain_name, journal["remove"]):
            (self.path / file).unlink(missing_ok=True)
        _flush(self.path)
        for file in filter(is_plain_name, journal["move"]):
            if file.endswith(SUFFIX):
                with suppress(OSError):
                    shutil.copyfile(self.path / file, self._spare_of(file))
        self._journal.unlink()


def _acquire(lock: FileLock, while_waiting: Callable[[], None]) -> None:
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.2)
        except Timeout:
            while_waiting()


def _flush(path: Path) -> None:
    """Put a file or a folder's entries on the disk, so that a power cut cannot reorder the steps."""
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
