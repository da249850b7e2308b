"""Where an engine spends its time, by line of the model."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..engine.messages import NodeLines
from ..engine.session import Session
from ..errors import SourceLine

_RUNS = 20


@dataclass(frozen=True)
class LineTime:
    """The kernels that came from these lines. A fused kernel has several, and one of TensorRT's own has none."""

    lines: tuple[SourceLine, ...]
    kernels: int
    milliseconds: float


def time_lines(session: Session, sources: NodeLines) -> tuple[LineTime, ...]:
    """Profile the inputs that are bound. The session stays slow afterwards: TensorRT waits after every call."""
    times: dict[str, float] = {}

    class Profiler(session.backend.api.IProfiler):  # type: ignore[misc,name-defined]
        def report_layer_time(self, name: str, milliseconds: float) -> None:
            times[name] = times.get(name, 0.0) + milliseconds / _RUNS

    session.context.profiler = Profiler()
    for run in range(_RUNS + 1):
        if run == 1:
            times.clear()
        session.enqueue()
        session.synchronize()
    inspector = session.engine.create_engine_inspector()
    inspector.execution_context = session.context
    described = json.loads(inspector.get_engine_information(session.backend.api.LayerInformationFormat.JSON))
    return by_line(times, described["Layers"], sources)


def by_line(times: Mapping[str, float], layers: list[Any], sources: NodeLines) -> tuple[LineTime, ...]:
    """`layers` is what TensorRT's inspector lists: each has a name, and the ONNX nodes in it as its metadata."""
    nodes = {layer["Name"]: layer.get("Metadata", "") for layer in layers if isinstance(layer, dict)}
    totals: dict[tuple[SourceLine, ...], float] = {}
    kernels: Counter[tuple[SourceLine, ...]] = Counter()
    for name, milliseconds in times.items():
        # A line that many modules run, as in a stack of blocks, counts as one.
        found = (line.caller or line for line in sources.named_in(nodes.get(name) or name))
        lines = tuple(dict.fromkeys(SourceLine(line.file, line.line, line.text) for line in found))
        totals[lines] = totals.get(lines, 0.0) + milliseconds
        kernels[lines] += 1
    return tuple(LineTime(lines, kernels[lines], totals[lines]) for lines in sorted(totals, key=lambda k: -totals[k]))
