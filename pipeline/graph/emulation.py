"""Rewrites a graph of 16-bit types so that ONNX Runtime runs it, and rounds as a GPU would.

ONNX Runtime alone computes fp16 chains in fp32, which hides overflow, and it refuses bf16. So the graph is retyped to
fp32, with a cast down and up after each 16-bit result, and after each step of an operator that TensorRT spells out.
"""

from __future__ import annotations

from functools import partial
from pathlib import Path

from .builder import Builder
from .files import write_graph
from .floats import FP32, is_half
from .ir import Body, Node, Value, remove_unused
from .operators import EXACT
from .parser_forms import rounded, spelled_out
from .passes import insert_after, run_pass, set_type, shared_cast
from .shapes.declared import read_declared
from .walking import all_bodies, all_tensors


def emulate_half_types(graph: Body, fp32_io: bool = False) -> None:
    """All arithmetic is then in fp32, and every tensor holds what it held.

    Inputs and outputs keep their types, unless `fp32_io`: ONNX Runtime neither takes nor gives NumPy arrays of bf16.
    """
    returned = {index: value.dtype for index, value in enumerate(graph.outputs) if is_half(value) and not fp32_io}
    for body in all_bodies(graph)[0 if fp32_io else 1 :]:
        for value in filter(is_half, body.inputs):
            set_type(value, FP32)

    def edit(node: Node, op: Builder) -> None:
        if node.op == "Gather" and node.inputs[0].is_constant:
            return  # The rows are widened once they are picked, which is far cheaper than widening the table.
        for index, value in enumerate(node.inputs):
            if node is graph.exit and index in returned:
                node.inputs[index] = op.cast(value, returned[index])
            elif is_half(value):
                node.inputs[index] = shared_cast(op, value, FP32)
        for value in list(filter(is_half, node.outputs)):
            half = value.dtype
            set_type(value, FP32)
            if steps := spelled_out(node, op, half):
                _take_place(value, steps)
            elif node.op not in EXACT or node.op == "Clip":
                insert_after(value, partial(rounded, op, half))

    run_pass(graph, edit)


def _take_place(value: Value, result: Value) -> None:
    """The tensor keeps its name and its readers, and its old producer goes."""
    producer = value.producer
    insert_after(value, lambda _: result)
    remove_unused([producer])


def runnable_graph(typed: Path, folder: Path, fp32_io: bool = False) -> Path:
    """A file that plain ONNX Runtime, with its optimisations off, runs as a GPU would run `typed`."""
    document = read_declared(typed)
    if not any(map(is_half, all_tensors(document.graph))):
        return typed
    emulate_half_types(document.graph, fp32_io)
    path = folder / f"{typed.stem}.emulated.onnx"
    write_graph(document, path)
    return path
