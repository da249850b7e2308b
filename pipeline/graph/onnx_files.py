"""Writes and copies ONNX files of any size. Every weight that reaches a file is written here."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .arrays import Array
from .provenance import all_nodes

EXTERNAL_DATA_ABOVE = 256 << 20
"""Protobuf stops at 2 GB, and copies every weight each time that it parses a graph."""
_STAYS_INLINE = 1 << 16
_ALIGNMENT = 4096


def data_file(graph: Path) -> Path:
    """Where a graph's large weights lie, if it has any."""
    return graph.with_name(graph.name + ".data")


def remove_graph(graph: Path) -> None:
    graph.unlink(missing_ok=True)
    data_file(graph).unlink(missing_ok=True)


def is_packed(data_type: int) -> bool:
    """Whether several elements share a byte."""
    name = str(onnx.TensorProto.DataType.Name(data_type))
    return name.removeprefix("U").startswith(("INT4", "INT2", "FLOAT4", "FLOAT6"))


def save_model(model: onnx.ModelProto, path: Path, weights: Iterable[tuple[str, Array]], total_bytes: int) -> None:
    """Saves the model with the weights as further initializers, and uses it up.

    Where they are many bytes in all, they go one at a time to a file beside it, and no second copy is held.
    """
    # Messages in a row read as one. Serialising all the weights at once would copy them three times over.
    graph = [model.graph.SerializeToString()]
    model.ClearField("graph")
    # Unlinking keeps the old contents alive, should the weights be mapped from this very file.
    data_file(path).unlink(missing_ok=True)
    with data_file(path).open("wb") if total_bytes > EXTERNAL_DATA_ABOVE else nullcontext() as stream:
        for name, array in weights:
            if stream is None or array.nbytes < _STAYS_INLINE or array.dtype.kind == "O":
                tensor = numpy_helper.from_array(array, name)
            else:
                tensor = _write_external(name, array, stream)
            graph.append(onnx.GraphProto(initializer=[tensor]).SerializeToString())
    with path.open("wb") as file:
        file.writelines([model.SerializeToString(), _start_of_graph(sum(map(len, graph))), *graph])


def _start_of_graph(length: int) -> bytes:
    """The field's tag and its length, which is spelt as any whole number is. Both tags take one byte."""
    tag = onnx.ModelProto(graph=onnx.GraphProto()).SerializeToString()[:1]
    return bytes(tag + onnx.TensorProto.Segment(begin=length).SerializeToString()[1:])


def _write_external(name: str, array: Array, stream: BinaryIO) -> onnx.TensorProto:
    tensor = onnx.TensorProto(name=name, data_type=helper.np_dtype_to_tensor_dtype(array.dtype), dims=array.shape)
    if is_packed(tensor.data_type):
        data = memoryview(numpy_helper.from_array(array).raw_data)
    else:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    stream.write(bytes(-stream.tell() % _ALIGNMENT))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, entry in (("location", Path(stream.name).name), ("offset", stream.tell()), ("length", len(data))):
        tensor.external_data.add(key=key, value=str(entry))
    stream.write(data)
    return tensor


def link_graph(source: Path, target: Path) -> None:
    """Stores a graph once under two names, where it can. Neither file may then be written to."""
    if not data_file(source).exists():  # onnx refuses to load external data that has a hard link
        with suppress(OSError):  # as on FAT, and on some network drives
            return os.link(source, target)
    copy_graph(source, target)


def copy_graph(source: Path, target: Path) -> None:
    """Copies a graph without reading its external weights."""
    data_file(target).unlink(missing_ok=True)
    if not data_file(source).exists():
        shutil.copyfile(source, target)
        return
    shutil.copyfile(data_file(source), data_file(target))
    model = onnx.load(source, load_external_data=False)
    tensors = list(model.graph.initializer)
    for node in all_nodes(model.graph):
        for attribute in node.attribute:
            tensors += [attribute.t, *attribute.g.initializer]
    for tensor in tensors:
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = data_file(target).name
    target.write_bytes(model.SerializeToString())
