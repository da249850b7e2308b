"""Keeps large weights on disk: they are mapped when a rule reads them, and streamed into the next file."""

from __future__ import annotations

import mmap
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from ..checks.probes import Array
from ..errors import InputError
from . import onnx_files
from .ir import Value
from .protos import numpy_type, onnx_type

_ALIGNMENT = 4096
_STAYS_INLINE = 1 << 16


class WeightReader:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._maps: dict[str, mmap.mmap] = {}

    def read(self, tensor: onnx.TensorProto) -> Array:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return numpy_helper.to_array(tensor)
        if _is_packed(tensor.data_type):
            raw = self.raw(tensor).tobytes()
            return numpy_helper.to_array(onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=raw))
        count = int(np.prod(tensor.dims))
        return np.frombuffer(self.raw(tensor), numpy_type(tensor.data_type), count).reshape(tuple(tensor.dims))

    def raw(self, tensor: onnx.TensorProto) -> memoryview:
        """The bytes of a tensor in an external file."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, start = entries.get("location", ""), int(entries.get("offset", 0))
        if location not in self._maps:
            if Path(location).is_absolute() or ".." in Path(location).parts:
                raise InputError(f"the weights {tensor.name!r} lie in {location}, outside the graph's folder")
            try:
                with (self._folder / location).open("rb") as stream:
                    self._maps[location] = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
            except (OSError, ValueError) as error:
                raise InputError(f"cannot read {location}, which holds the graph's weights: {error}") from error
        whole = memoryview(self._maps[location])
        end = start + int(entries["length"]) if "length" in entries else len(whole)
        if end > len(whole):
            raise InputError(f"{location} is cut short: the weights {tensor.name!r} end at byte {end}")
        return whole[start:end]

    def release_pages(self) -> None:
        """Lets go of what has been read so far; it comes back from the file if it is read again."""
        if hasattr(mmap, "MADV_DONTNEED"):
            for mapped in self._maps.values():
                mapped.madvise(mmap.MADV_DONTNEED)


def _is_packed(data_type: int) -> bool:
    """Whether several elements share a byte."""
    return (
        str(onnx.TensorProto.DataType.Name(data_type))
        .removeprefix("U")
        .startswith(("INT4", "INT2", "FLOAT4", "FLOAT6"))
    )


class WeightWriter(ExitStack):
    def __init__(self, graph: Path, total_bytes: int, reader: WeightReader) -> None:
        super().__init__()
        self._file, self._reader = onnx_files.data_file(graph), reader
        # Unlinking keeps the old contents alive for the reader, should it be mapping this very file.
        self._file.unlink(missing_ok=True)
        large = total_bytes > onnx_files.EXTERNAL_DATA_ABOVE
        self._stream = self.enter_context(self._file.open("wb")) if large else None

    def write(self, value: Value, name: str, tensor: onnx.TensorProto) -> None:
        stored, data_type = value.stored, onnx_type(value.dtype)
        if stored and stored.data_location == onnx.TensorProto.EXTERNAL and _is_packed(data_type):
            data = self._reader.raw(stored)
        elif _is_packed(data_type) or value.dtype.kind == "O":
            tensor.CopyFrom(numpy_helper.from_array(np.asarray(value.const), name))
            return
        else:
            data = np.ascontiguousarray(value.peek()).reshape(-1).view(np.uint8).data
        tensor.name, tensor.data_type = name, data_type
        tensor.dims.extend(size for size in value.shape if isinstance(size, int))
        if self._stream is None or len(data) < _STAYS_INLINE:
            tensor.raw_data = data.tobytes()
            return
        self._stream.write(bytes(-self._stream.tell() % _ALIGNMENT))
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, entry in (("location", self._file.name), ("offset", self._stream.tell()), ("length", len(data))):
            tensor.external_data.add(key=key, value=str(entry))
        self._stream.write(data)
        self._reader.release_pages()
