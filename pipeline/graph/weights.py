"""Keeps large weights on disk: they are mapped when a rule reads them."""

from __future__ import annotations

import mmap
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from ..errors import InputError
from .arrays import Array
from .ir import Value, lazy_constant
from .onnx_files import is_packed
from .protos import numpy_type, onnx_type


class WeightReader:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._maps: dict[str, mmap.mmap] = {}
        self._held: dict[str, Value] = {}

    def constant(self, name: str, tensor: onnx.TensorProto) -> Value:
        dtype = numpy_type(tensor.data_type)
        if dtype is None:
            raise InputError(f"the constant {name!r} has a type that this version of onnx does not know")
        value = lazy_constant(name, dtype, tuple(tensor.dims), partial(self.read, tensor))
        value.from_file = True
        return value

    def hold(self, name: str, value: Value) -> onnx.TensorProto:
        """Stands for a constant in a model that is never saved. `#` is ONNX's mark for data that is in memory."""
        location = f"#{len(self._held)}"
        self._held[location] = value
        tensor = onnx.TensorProto(name=name, data_type=onnx_type(value.dtype), data_location=onnx.TensorProto.EXTERNAL)
        tensor.dims.extend(size for size in value.shape if isinstance(size, int))
        tensor.external_data.add(key="location", value=location)
        return tensor

    def read(self, tensor: onnx.TensorProto) -> Array:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return numpy_helper.to_array(tensor)
        if held := self._held.get(_entries(tensor).get("location", "")):
            return np.asarray(held.peek())
        if is_packed(tensor.data_type):
            raw = self._bytes(tensor).tobytes()
            return numpy_helper.to_array(onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=raw))
        count = int(np.prod(tensor.dims))
        return np.frombuffer(self._bytes(tensor), numpy_type(tensor.data_type), count).reshape(tuple(tensor.dims))

    def _bytes(self, tensor: onnx.TensorProto) -> memoryview:
        """The bytes of a tensor in an external file."""
        entries = _entries(tensor)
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


def _entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}
