"""How much one call computes. Budgets count this, so that no result depends on how busy the machine is."""

from __future__ import annotations

import json
import math
import tempfile
from pathlib import Path
from typing import Any

from .arrays import Feed
from .cpu_runner import GraphRunner

_OPERATIONS_A_SECOND = 5e10
_BYTES_A_SECOND = 2e9


def nominal_seconds(operations: float, bytes_written: float) -> float:
    """On an idle processor of two cores."""
    return operations / _OPERATIONS_A_SECOND + bytes_written / _BYTES_A_SECOND


def work_of_graph(graph: Path, feed: Feed) -> float:
    """From the shapes that ONNX Runtime's profiler records, and not from its times."""
    with tempfile.TemporaryDirectory() as scratch:
        runner = GraphRunner(graph, profile_prefix=Path(scratch) / "profile")
        runner.run(feed)
        events = json.loads(Path(runner.session.end_profiling()).read_bytes())
    nodes = [event["args"] for event in events if "output_size" in event.get("args", ())]
    return nominal_seconds(sum(map(_operations, nodes)), sum(int(node["output_size"]) for node in nodes))


def _operations(node: dict[str, Any]) -> int:
    inputs, outputs = ([next(iter(x.values())) for x in node[f"{side}_type_shape"]] for side in ("input", "output"))
    if node["op_name"] in ("MatMul", "Gemm"):
        return int(2 * math.prod(outputs[0]) * inputs[0][-1])
    if node["op_name"] in ("Conv", "ConvTranspose") and len(inputs) > 1:
        return int(2 * math.prod(outputs[0] if node["op_name"] == "Conv" else inputs[0]) * math.prod(inputs[1][1:]))
    return 0
