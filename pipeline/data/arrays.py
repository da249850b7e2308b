"""Batches from `.npz` and `.npy` files, read a few rows at a time."""

from __future__ import annotations

import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from ..config.base import nearest
from ..config.preprocess_section import Preprocessing
from ..config.profile import Profile
from ..graph.arrays import Array, Feed
from .file_faults import wrong_content
from .fitting import BadData, calls
from .frames import as_frames

_UNREADABLE = (OSError, ValueError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error, tokenize.TokenError)


class _StoredArray:
    def __init__(self, stream: IO[bytes], size: int, label: str) -> None:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        self.shape, self._fortran_order, self._dtype = read_header(stream)
        self._stream, self._start = stream, stream.tell()
        self._whole: Array | None = None
        if self._dtype.hasobject:
            advice = "save arrays of numbers; samples of different sizes go in a file each"
            raise BadData(f"{label} holds pickled Python objects, which are never loaded", advice)
        if self._start + math.prod(self.shape) * self._dtype.itemsize > size:
            raise BadData(f"{label} is cut short", "write or copy the file again")

    def __getitem__(self, rows: Any) -> Any:
        if rows is ... or self._fortran_order:
            self._whole = self._read(0, self.shape) if self._whole is None else self._whole
            return self._whole[rows]
        if isinstance(rows, int):
            return self._read(rows, self.shape[1:])
        return self._read(rows.start, (rows.stop - rows.start, *self.shape[1:]))

    def _read(self, row: int, shape: tuple[int, ...]) -> Array:
        self._stream.seek(self._start + row * math.prod(self.shape[1:]) * self._dtype.itemsize)
        values = np.frombuffer(self._stream.read(math.prod(shape) * self._dtype.itemsize), self._dtype)
        return values.reshape(shape, order="F" if self._fortran_order else "C")


def array_batches(
    files: list[Path], profile: Profile, allow_nan: bool, preprocess: Mapping[str, Preprocessing]
) -> Iterator[Feed]:
    for path in files:
        try:
            with ExitStack() as opened:
                arrays = _open(path, [spec.name for spec in profile.inputs], opened)
                yield from calls(as_frames(arrays, preprocess, path.name), profile, path.name, allow_nan)
        except _UNREADABLE as error:
            raise BadData(f"{path.name} cannot be read: {error}", "write or copy the file again") from None


def _open(path: Path, names: list[str], opened: ExitStack) -> dict[str, _StoredArray]:
    stream = opened.enter_context(path.open("rb"))
    head = stream.read(512)
    stream.seek(0)
    if fault := wrong_content(head):
        raise BadData(f"{path.name} {fault[0]}", fault[1])
    if head.startswith(npy.MAGIC_PREFIX):
        if len(names) > 1:
            raise BadData(f"{path.name} is one array, but there are {len(names)} inputs", _saving(names))
        return {names[0]: _StoredArray(stream, path.stat().st_size, path.name)}
    if not head.startswith(b"PK"):
        raise BadData(f"{path.name} is not an .npz file", _saving(names))
    if not zipfile.is_zipfile(stream):
        raise BadData(f"{path.name} is cut short", "write or copy the file again")
    archive = opened.enter_context(zipfile.ZipFile(stream))
    members = {info.filename[:-4]: info for info in archive.infolist() if info.filename.endswith(".npy")}
    if list(members) == [f"arr_{position}" for position in range(len(names))]:
        members = dict(zip(names, members.values(), strict=True))
    for name in names:
        if name not in members:
            meant = nearest(name, members.keys() - names)
            held = ", ".join(f"`{member}`" for member in list(members)[:12]) or "no arrays"
            advice = f"rename `{meant}` to `{name}`" if meant else _saving(names)
            raise BadData(f"{path.name} has no array `{name}`: it holds {held}", advice)
    return {
        name: _StoredArray(
            opened.enter_context(archive.open(members[name])), members[name].file_size, f"`{name}` in {path.name}"
        )
        for name in names
    }


def _saving(names: list[str]) -> str:
    return f"name the arrays after the inputs: numpy.savez(file, {', '.join(f'{name}=...' for name in names)})"
