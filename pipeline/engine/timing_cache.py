"""A file of kernel timings that several builds may read and extend at once."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..errors import Diagnostic, InputError

_MAGIC_BYTES = 4


@contextmanager
def shared_timings(config: Any, file: Path) -> Iterator[None]:
    """Polygraphy's own rewrites the file in place, so that a killed build leaves it torn for the next."""
    _refuse_other_file(config, file)
    file.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(file.with_name(file.name + ".lock"))
    with lock:  # Windows cannot replace a file while it is being read.
        stored = _read(config, file)
    if stored is not None:
        # Refused when it was made by another GPU or release. The build then starts from no timings.
        config.set_timing_cache(stored, False)
    yield
    timings = config.get_timing_cache()
    with lock:
        if (meanwhile := _read(config, file)) is not None:
            timings.combine(meanwhile, False)
        draft = file.with_name(file.name + ".partial")
        draft.write_bytes(timings.serialize())
        draft.replace(file)


def _refuse_other_file(config: Any, file: Path) -> None:
    """TensorRT reads any bytes as an empty cache, so a cache is told by starting as an empty one does."""
    if file.is_file():
        magic = bytes(config.create_timing_cache(b"").serialize())[:_MAGIC_BYTES]
        with file.open("rb") as stream:
            if stream.read(len(magic)) in (magic, b""):
                return
    if file.exists():
        message = f"build.timing_cache: {file} is not a timing cache, and would be replaced by one"
        raise InputError(Diagnostic(message, help="name a file that does not exist yet, or one that TensorRT wrote"))


def _read(config: Any, file: Path) -> Any:
    return config.create_timing_cache(file.read_bytes()) if file.is_file() else None
