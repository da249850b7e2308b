"""Tells the kinds of model file apart by their contents, and finds the damaged ones."""

from __future__ import annotations

import json
import re
import tarfile
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ...data.file_faults import wrong_content
from ...errors import Diagnostic, InputError, SourceLine

Kind = Literal["zip", "legacy", "pickle", "safetensors", "torchscript", "pt2", "onnx"]
AGAIN = "download or copy it again"

_LEGACY_MAGIC = bytes.fromhex("8a0a6cfc9c46f9206aa85019")
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf", b"Rar!")


@dataclass(frozen=True)
class ModelFile:
    path: Path
    where: SourceLine | None
    """The config's line that names it."""

    def fault(self, what: str, advice: str = "") -> InputError:
        return InputError(Diagnostic(f"{self.path.name} {what}", self.where, help=advice))

    def kind(self) -> Kind:
        try:
            return self._kind()
        except OSError as error:
            raise self.fault(f"cannot be read: {error.strerror or error}") from None

    def _kind(self) -> Kind:
        with self.path.open("rb") as stream:
            head = stream.read(512)
        if fault := wrong_content(head):
            raise self.fault(*fault)
        if head.startswith(b"PK\x03\x04"):
            return self._zip_kind()
        if head[8:9] == b"{" and head[5:8] == bytes(3):
            self._check_safetensors(int.from_bytes(head[:8], "little"))
            return "safetensors"
        if head[257:262] == b"ustar":
            self._check_tar()
            return "legacy"
        if re.match(rb"\x80[\x02-\x05]", head):
            return "legacy" if _LEGACY_MAGIC in head[:32] else "pickle"
        if re.match(rb"\x08[\x01-\x1f]", head):
            return "onnx"
        if head.startswith(_COMPRESSED):
            raise self.fault("is a compressed archive", "unpack it, and name the file inside")
        if head.startswith(b"ftrt"):
            raise self.fault("is a TensorRT engine", "name the PyTorch or ONNX model that it was built from")
        if (text := head.decode("ascii", "replace")).isascii() and re.sub(r"\s", " ", text).isprintable():
            raise self.fault(f"is a text file, not a model: it starts with {text[:60]!r}")
        raise self.fault("is not a PyTorch, safetensors or ONNX file, or its start is damaged")

    def _zip_kind(self) -> Kind:
        try:
            archive = zipfile.ZipFile(self.path)
        except (zipfile.BadZipFile, ValueError, NotImplementedError):
            size = self.path.stat().st_size
            raise self.fault(f"is truncated: it stops after {size:,} bytes, before its index", AGAIN) from None
        with archive:
            names = {"/".join(name.split("/")[1:]) or name for name in archive.namelist()}
            for member in archive.infolist():
                self._check_crc(archive, member)
        if "constants.pkl" in names:
            return "torchscript"
        if names & {"archive_format", "serialized_exported_program.json"}:
            return "pt2"
        if "data.pkl" not in names:
            raise self.fault("is a zip archive that torch.save did not write", "unpack it, and name the file inside")
        return "zip"

    def _check_crc(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
        """PyTorch does not look at checksums, and loads a flipped bit without a word."""
        if not member.CRC:  # torch.save can be told not to compute them
            return
        try:
            with archive.open(member) as stream:
                while stream.read(1 << 22):
                    pass
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError):
            raise self.fault(f"is corrupt: {member.filename} fails its CRC check", AGAIN) from None

    def _check_safetensors(self, header_size: int) -> None:
        size, needed = self.path.stat().st_size, 8 + header_size
        if needed <= size:
            with self.path.open("rb") as stream:
                stream.seek(8)
                try:
                    header = json.loads(stream.read(header_size))
                    needed += max((v["data_offsets"][1] for k, v in header.items() if k != "__metadata__"), default=0)
                except (ValueError, LookupError, TypeError, RecursionError):
                    raise self.fault("is corrupt: its safetensors header cannot be read", AGAIN) from None
        if needed > size:
            raise self.fault(f"is truncated: it has {size:,} bytes and needs at least {needed:,}", AGAIN)

    def _check_tar(self) -> None:
        """The format of PyTorch 0.1, in which torchvision's first weights are still passed around."""
        try:
            with tarfile.open(self.path, "r:") as archive:
                members = archive.getmembers()
        except tarfile.TarError:
            raise self.fault("is truncated or corrupt", AGAIN) from None
        if not ({"storages", "tensors", "pickle"} <= {m.name for m in members} and all(m.isfile() for m in members)):
            raise self.fault("is a tar archive that torch.save did not write", "unpack it, and name the file inside")
