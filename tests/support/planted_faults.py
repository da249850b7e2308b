"""Faults of the kinds that TensorRT has had, for the stand-in to have."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

import onnx
from onnx import helper
from pydantic import TypeAdapter

VARIABLE = "SIMULATED_GPU_FAULTS"


@dataclass(frozen=True)
class Fault:
    operator: str
    effect: str = "wrong"
    """`wrong` turns the sign of its result, and `nan` fills it. The engine can also `hang`, `crash` or `refuse`, or
    touch an `illegal` address, after which every CUDA call fails."""
    fused_with: tuple[str, ...] = ()
    """Only where these operators lead straight to it, the nearest first, and what they make is no output."""
    through_anything: bool = False
    """Any nodes may lie between them, so that only an output breaks the fusion."""
    dtype: str = ""
    """Only where its result has this type."""
    attribute: str = ""
    """Only where this attribute is above 1, as `group` may be."""
    rows: int | None = None
    """Only where the first input of the engine has this many."""
    profile: int | None = None
    tuned: bool | None = None
    """Only in the kernels that TensorRT-RTX compiles for one size."""
    beside: str = ""
    """Only where this operator reads the same tensor."""

    def nodes_in(self, graph):
        producers = {name: node for node in graph.node for name in node.output}
        outputs = {value.name for value in graph.output}
        types = {value.name: value.type.tensor_type.elem_type for value in [*graph.value_info, *graph.output]}

        def is_fused(node, operators):
            if not operators:
                return True
            before = [producers[name] for name in node.input if name in producers and name not in outputs]
            return any(
                is_fused(other, operators[1:])
                if other.op_type == operators[0]
                else self.through_anything and is_fused(other, operators)
                for other in before
            )

        def has_sibling(node):
            return any(other.op_type == self.beside and other.input[:1] == node.input[:1] for other in graph.node)

        return [
            node
            for node in graph.node
            if node.op_type == self.operator
            and is_fused(node, self.fused_with)
            and (not self.beside or has_sibling(node))
            and (not self.dtype or helper.tensor_dtype_to_np_dtype(types[node.output[0]]).name == self.dtype)
            and (not self.attribute or any(a.name == self.attribute and a.i > 1 for a in node.attribute))
        ]


def environment(*faults, graphs=""):
    """The variables that give a command, and all that it starts, the stand-in with these faults.

    With a folder for `graphs`, an engine is run as the very graph that it was built from, whatever lies beside it.
    """
    folders = [str(Path(__file__).with_name("simulated_site")), *filter(None, [os.environ.get("PYTHONPATH")])]
    planted = json.dumps([asdict(fault) for fault in faults])
    return {"PYTHONPATH": os.pathsep.join(folders), VARIABLE: planted, "SIMULATED_GPU_GRAPHS": str(graphs)}


def planted_in(path):
    """The faults of the environment that this graph meets."""
    faults = TypeAdapter(list[Fault]).validate_json(os.environ.get(VARIABLE, "[]"))
    graph = faults and onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    return tuple(fault for fault in faults if fault.nodes_in(graph))


def with_wrong_values(path, faults):
    model = onnx.shape_inference.infer_shapes(onnx.load(path))
    effects = {node.output[0]: fault.effect for fault in faults for node in fault.nodes_in(model.graph)}
    nodes = []
    for node in model.graph.node:
        nodes.append(node)
        if (name := node.output[0]) in effects:
            node.output[0] = right = f"{name}/right"
            if effects[name] == "nan":
                nodes.append(helper.make_node("Sub", [right, right], [f"{name}/zero"]))
                nodes.append(helper.make_node("Div", [f"{name}/zero"] * 2, [name]))
            else:
                nodes.append(helper.make_node("Neg", [right], [name]))
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model
