"""Writes nodes of our own into a graph that has been captured."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from ...errors import SourceLine
from ...graph import provenance
from ...graph.spatial.emitter import Emitter


def emitter_into(add: Callable[[ir.Node], object], metadata: Mapping[str, str]) -> Emitter:
    def emit(operator: str, inputs: list[Any], attributes: dict[str, Any]) -> ir.Value:
        values = [emit("Constant", [], {"value": ir.tensor(x)}) if isinstance(x, np.ndarray) else x for x in inputs]
        count = 2 if operator == "TopK" else 1
        node = ir.node(operator, values, attributes, num_outputs=count, metadata_props=dict(metadata))
        add(node)
        return node.outputs[0]

    return Emitter(emit)


def source_metadata(where: SourceLine | None) -> dict[str, str]:
    return {provenance.SOURCE_KEY: provenance.encode(where)} if where else {}
