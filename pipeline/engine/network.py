"""Parses an ONNX graph into a strongly typed TensorRT network."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import ConversionError, Diagnostic, InputError
from .messages import NodeLines, tidy, tidy_all
from .trt import Backend, Log, bind_polygraphy, listening

_DTYPES = {"FLOAT": "float32", "HALF": "float16", "BF16": "bfloat16"}


@dataclass(frozen=True)
class Parsed:
    backend: Backend
    graph: Path
    lines: NodeLines
    builder: Any
    network: Any
    parser: Any
    """Owns the weights that the network points at."""

    @property
    def inputs(self) -> dict[str, Any]:
        return {tensor.name: tensor for tensor in map(self.network.get_input, range(self.network.num_inputs))}

    @property
    def outputs(self) -> dict[str, Any]:
        return {tensor.name: tensor for tensor in map(self.network.get_output, range(self.network.num_outputs))}


def dtype_name(dtype: Any) -> str:
    """NumPy's name for a TensorRT type."""
    return _DTYPES.get(dtype.name, str(dtype.name).lower())


def load_plugins(backend: Backend, libraries: Sequence[str], folder: Path) -> None:
    backend.api.init_libnvinfer_plugins(backend.logger, "")
    for library in libraries:
        # A bare name that is not in the folder is left to the system's loader, as on a machine that only deploys.
        path = str((folder / library).resolve()) if (folder / library).exists() else library
        try:
            # On Windows, Python's default mode does not look for a bare name on PATH.
            handle = ctypes.CDLL(path, ctypes.RTLD_GLOBAL, winmode=0 if path == Path(path).name else None)
        except OSError as error:
            raise InputError(f"build.plugins: {library} does not load: {error}") from error
        # Older plugins register themselves as they load; newer ones wait to be asked.
        if hasattr(handle, "getCreators") or hasattr(handle, "getPluginCreators"):
            registry = backend.api.get_plugin_registry()
            if registry.load_library(path) is None:
                raise InputError(f"build.plugins: {backend} refuses {library}")


def parse(backend: Backend, graph: Path, part: bytes | None = None) -> Parsed:
    """Raises ConversionError with every node that the parser rejects. `part` is a model made of some of the graph's."""
    bind_polygraphy(backend)
    from polygraphy.backend.trt import create_network

    with listening() as log:
        builder, network = create_network(strongly_typed=True)
        # Polygraphy's own loader drops the parser when it fails, and with it the list of errors.
        parser = backend.api.OnnxParser(network, backend.logger)
        parsed = Parsed(backend, graph, NodeLines(graph), builder, network, parser)
        succeeded = _read_into(parser, graph, part)
    errors = [parser.get_error(index) for index in range(parser.num_errors)]
    if succeeded and not errors and network.num_outputs:
        return parsed
    if not errors or any(error.code().name == "MODEL_DESERIALIZE_FAILED" for error in errors):
        notes = tuple(tidy_all(log.errors)[:2])
        raise InputError(Diagnostic(f"{graph.name} is not a whole ONNX graph", notes=notes, help="run `fix --force`"))
    raise ConversionError(*dict.fromkeys(_rejection(parsed, error, log) for error in errors))


def _read_into(parser: Any, graph: Path, part: bytes | None) -> bool:
    if sys.platform != "win32" or str(graph).isascii():
        return bool(parser.parse(part, str(graph)) if part else parser.parse_from_file(str(graph)))
    # There the parser takes a UTF-8 path for one in the code page. Given none, it looks for weights where it runs.
    model, before = part or graph.read_bytes(), Path.cwd()
    os.chdir(graph.parent)
    try:
        return bool(parser.parse(model))
    finally:
        os.chdir(before)


def _rejection(parsed: Parsed, error: Any, log: Log) -> Diagnostic:
    name, operator, reason = error.node_name(), error.node_operator(), tidy(error.desc())
    if reason in ("", "false") or "lugin" in reason:
        reason = "it has no layer or plugin for this operator"
    where = parsed.lines.of_name(name) or parsed.lines.first_in(reason, "" if name else log.last_node)
    subject = f"{operator} node {name!r}" if name else operator or "the graph"
    return Diagnostic(
        f"{parsed.backend} rejects {subject}: {reason}",
        where,
        help="write this step with other operators, or mend it with a rule of your own (`fix.rules`)",
    )
