"""A file of kernel timings that several builds may read and extend at once."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock


@contextmanager
def shared_timings(config: Any, file: Path) -> Iterator[None]:
    """Polygraphy's own rewrites the file in place, so that a killed build leaves it torn for the next."""
    file.parent.mkdir(parents=True, exist_ok=True)
    stored = _read(config, file)
    if stored is not None:
        # Refused when it was made by another GPU or release. The build then starts from no timings.
        config.set_timing_cache(stored, False)
    yield
    timings = config.get_timing_cache()
    with FileLock(file.with_name(file.name + ".lock")):
        if (meanwhile := _read(config, file)) is not None:
            timings.combine(meanwhile, False)
        draft = file.with_name(file.name + ".partial")
        draft.write_bytes(timings.serialize())
        draft.replace(file)


def _read(config: Any, file: Path) -> Any:
    return config.create_timing_cache(file.read_bytes()) if file.is_file() else None
