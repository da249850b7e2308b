"""Finds the line behind a crash of the builder, or an error that names no node, by bisecting the graph."""

from __future__ import annotations

import re
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from .. import progress
from ..config.build_section import BuildSettings
from ..config.profile import Profile
from ..errors import ConversionError, Diagnostic, Pth2trtError
from ..graph.provenance import all_nodes, source_of
from ..runner.worker import Child, Supervision

if TYPE_CHECKING:
    import onnx

_SECONDS = 120.0
_ROLE = "the TensorRT builder"
"""As the build stage calls its child, so that a crash reads the same."""


def locate(failure: Diagnostic, graph: Path, profile: Profile, settings: BuildSettings, folder: Path) -> Diagnostic:
    """The same failure, at the first node with which it happens. Unchanged if it does not happen again."""
    import onnx

    # TensorRT 10.3 needs the type of each output.
    model = onnx.shape_inference.infer_shapes(onnx.load(graph, load_external_data=False))
    nodes = model.graph.node
    with _Trials(failure, graph, profile, settings, folder) as trials:
        sound, failing = 0, len(nodes) + 1
        while failing - sound > 1 and trials.seconds_left > 0:
            count = (sound + failing) // 2
            progress.note(f"looking for the node that TensorRT fails on, among {failing - sound - 1}")
            if trials.fails_alike(_first_nodes(model, count)):
                failing = count
            elif trials.seconds_left > 0:
                sound = count
    if failing > len(nodes):
        return failure
    node = nodes[failing - 1]
    note = f"the graph first fails so when it includes the {node.op_type} node {node.name!r}"
    if failing - sound > 1:
        note += f", or one of the {failing - sound - 1} nodes before it: the search ran out of time"
    where = next(filter(None, map(source_of, reversed(nodes[:failing]))), None)
    return replace(failure, where=where, notes=(note, *failure.notes))


def _first_nodes(model: onnx.ModelProto, count: int) -> bytes:
    """Its outputs are only the loose ends, so that TensorRT fuses it as it does the whole."""
    import onnx

    graph, start = model.graph, onnx.ModelProto()
    start.CopyFrom(model)
    del start.graph.node[count:], start.graph.output[:], start.graph.value_info[:]
    used_here = {name for node in all_nodes(start.graph) for name in node.input}
    used_later = {name for node in all_nodes(graph) for name in node.input} - used_here
    wanted = (used_later | {output.name for output in graph.output}) - {""}
    known = {value.name: value for value in [*graph.value_info, *graph.output]}
    ends = [name for node in start.graph.node for name in node.output if name in wanted]
    start.graph.output.extend(known.get(name) or onnx.ValueInfoProto(name=name) for name in ends)
    return bytes(start.SerializeToString())


def _kind(failure: Diagnostic) -> str:
    """Sizes and the numbers in generated names change with the graph."""
    return re.sub(r"0x[0-9a-f]+|\d+", "", failure.message)


class _Trials:
    """Builds in a child, and starts another when that one crashes."""

    def __init__(self, failure: Diagnostic, graph: Path, profile: Profile, settings: BuildSettings, folder: Path):
        self._kind, self._arguments = _kind(failure), (graph, profile, settings, folder)
        self._deadline = time.monotonic() + min(_SECONDS, settings.timeout / 2)
        self._child: Child | None = None

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def fails_alike(self, model: bytes) -> bool:
        """Another error does not count: cutting a graph can make one, as between a Quantize and its Dequantize."""
        from ..build import try_build

        self._child = self._child or Child(_ROLE, (), Path.cwd(), Supervision())
        try:
            errors = self._child.call(try_build, model, *self._arguments, seconds=self.seconds_left)
        except Pth2trtError as error:
            errors = error.diagnostics
            self.__exit__()
        return self._kind in map(_kind, errors)

    def __enter__(self) -> _Trials:
        return self

    def __exit__(self, *_: object) -> None:
        if self._child:
            self._child.close()
        self._child = None


def is_worth_locating(error: ConversionError) -> bool:
    """Not where a line is known, nor after a time-out or a kill, which the search would only repeat."""
    first = error.diagnostics[0].message
    return not any(diagnostic.where for diagnostic in error.diagnostics) and not re.search("timed out|SIGKILL", first)
