"""Writes ONNX graphs of any size."""

from __future__ import annotations

from pathlib import Path

import onnx

EXTERNAL_DATA_ABOVE = 256 << 20
"""Protobuf stops at 2 GB, and copies every weight each time that it parses a graph."""


def data_file(graph: Path) -> Path:
    """Where a graph's large weights lie, if it has any."""
    return graph.with_name(graph.name + ".data")


def save_graph(model: onnx.ModelProto, path: Path) -> None:
    """Save a model whose weights are in memory. A large one is left pointing at the file that now holds them."""
    data_file(path).unlink(missing_ok=True)
    large = sum(tensor.ByteSize() for tensor in model.graph.initializer) > EXTERNAL_DATA_ABOVE
    onnx.save(model, path, save_as_external_data=large, location=data_file(path).name, size_threshold=1 << 16)
