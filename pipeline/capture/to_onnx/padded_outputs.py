"""`export.pad_outputs`: outputs of a fixed size, each with a count of its real rows.

The graph and the references are padded alike, so every later check holds the engine to the padding too.
"""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ...config import Config
from ...config.profile import TensorSpec
from ...errors import Diagnostic, InputError
from ...graph.provenance import all_nodes, set_source, source_of
from ...store.structure import Structure
from ..evidence.probing import Probe, ProbeSet
from .interface_report import output_specs


def pad_outputs(graph: Path, probes: ProbeSet, structure: Structure, config: Config) -> Structure:
    """Edits the graph's file and the probes. The result becomes a pair: the model's own, and the counts by output."""
    if not config.export.pad_outputs:
        return structure
    model = onnx.load(graph, load_external_data=False)
    chosen = _chosen(output_specs(probes), config)
    for name, (axis, rows) in chosen.items():
        for probe in probes.all:
            _pad_probe(probe, name, axis, rows, config)
        probes.varying_axes.discard((name, axis))
        _pad_graph(model.graph, name, axis, rows, probes.answered[0].outputs[name].ndim)
    onnx.save(model, graph)
    return {"tuple": [structure, {"dict": {name: {"tensor": _count_of(name)} for name in chosen}}]}


def _count_of(name: str) -> str:
    return f"{name}_count"


def _refusal(config: Config, message: str, advice: str) -> InputError:
    return InputError(Diagnostic(message, config.where("export", "pad_outputs"), help=advice))


def _chosen(outputs: tuple[TensorSpec, ...], config: Config) -> dict[str, tuple[int, int]]:
    """The axis and the number of rows, for each output that is padded."""
    setting, shapes = config.export.pad_outputs, {spec.name: spec.shape for spec in outputs}

    def varying(name: str) -> list[int]:
        """An axis that follows a declared dimension comes last: it may only have done so on these probes."""
        axes = [axis for axis, size in enumerate(shapes[name]) if isinstance(size, str)]
        return sorted(axes, key=lambda axis: shapes[name][axis] in config.profile.dims)

    free = [name for name in shapes if any(shapes[name][axis] not in config.profile.dims for axis in varying(name))]
    rows = setting if isinstance(setting, Mapping) else dict.fromkeys(free, setting or 0)
    if not rows:
        advice = f"name the outputs to pad, as in `pad_outputs: {{{outputs[0].name}: {setting}}}`"
        raise _refusal(config, "no output was seen to have a size of its own", advice)
    for name in rows:
        if name not in shapes:
            nearest = difflib.get_close_matches(name, shapes, 1, 0)[0]
            raise _refusal(config, f"the model has no output {name!r}", f"did you mean {nearest!r}?")
        if not shapes[name]:
            raise _refusal(config, f"the output {name!r} is a scalar, and has no rows to pad", "leave it out")
        if _count_of(name) in (*shapes, *(spec.name for spec in config.profile.inputs)):
            raise _refusal(config, f"the name {_count_of(name)!r} is taken", "rename that tensor under `outputs`")
    return {name: (next(iter(varying(name)), 0), count) for name, count in rows.items()}


def _pad_probe(probe: Probe, name: str, axis: int, rows: int, config: Config) -> None:
    if name in probe.shapes:
        shape = probe.shapes[name]
        probe.shapes |= {name: (*shape[:axis], rows, *shape[axis + 1 :]), _count_of(name): (1,)}
    if name in probe.outputs:
        array = probe.outputs[name]
        count = array.shape[axis]
        if count > rows and probe.origin != "stress":
            message = f"at {probe.label}, the output {name!r} has {count} rows, which do not fit in {rows}"
            raise _refusal(config, message, "raise the number, or limit the rows in the model")
        padding = np.zeros((*array.shape[:axis], rows, *array.shape[axis + 1 :]), array.dtype)
        probe.outputs[name] = np.concatenate([array, padding], axis).take(range(rows), axis)
        probe.outputs[_count_of(name)] = np.array([count], np.int64)


def _pad_graph(graph: onnx.GraphProto, name: str, axis: int, rows: int, rank: int) -> None:
    """`name = Concat(real, zeros)[:rows]` and `name_count = Shape(real)[axis]`."""
    output, real = next(value for value in graph.output if value.name == name), f"{name}~real"
    source = next((source_of(node) for node in graph.node if name in node.output), None)
    _rename(graph, name, real)

    def add(operator: str, inputs: list[str], result: str, **attributes: object) -> str:
        graph.node.append(helper.make_node(operator, inputs, [result], f"{result}~padding", **attributes))  # type: ignore[arg-type]
        set_source(graph.node[-1], source)
        return result

    def number(value: int, label: str) -> str:
        return add("Constant", [], f"{name}~{label}", value=numpy_helper.from_array(np.array([value], np.int64)))

    end = number(rows, "rows")
    before, after = (
        add("Shape", [real], f"{name}~before", end=axis),
        add("Shape", [real], f"{name}~after", start=axis + 1),
    )
    shape = add("Concat", [*[before] * (axis > 0), end, *[after] * (axis < rank - 1)], f"{name}~shape", axis=0)
    zero = numpy_helper.from_array(np.zeros(1, helper.tensor_dtype_to_np_dtype(output.type.tensor_type.elem_type)))
    joined = add(
        "Concat", [real, add("ConstantOfShape", [shape], f"{name}~zeros", value=zero)], f"{name}~all", axis=axis
    )
    add("Slice", [joined, number(0, "start"), end, number(axis, "axis")], name)
    add("Shape", [real], _count_of(name), start=axis, end=axis + 1)
    if output.type.tensor_type.shape.dim:
        output.type.tensor_type.shape.dim[axis].dim_value = rows
    graph.output.append(helper.make_tensor_value_info(_count_of(name), onnx.TensorProto.INT64, [1]))


def _rename(graph: onnx.GraphProto, old: str, new: str) -> None:
    for node in all_nodes(graph):
        for names in (node.input, node.output):
            names[:] = [new if name == old else name for name in names]
    for described in (*graph.initializer, *graph.value_info):
        if described.name == old:
            described.name = new
