"""`export.pad_outputs`: outputs of a fixed size, each with a count of its real rows.

The graph and the references are padded alike, so every later check holds the engine to the padding too.
"""

from __future__ import annotations

import difflib
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from ...checks.references import ORDINARY
from ...config import Config
from ...config.profile import TensorSpec
from ...errors import Diagnostic, InputError
from ...store.structure import Structure
from ..evidence.probing import Probe, ProbeSet
from .added_nodes import emitter_into
from .interface import name_interface
from .interface_report import output_specs


def pad_outputs(model: ir.Model, probes: ProbeSet, structure: Structure, config: Config) -> Structure:
    """Edits the model and the probes. The result becomes a pair: the model's own, and the counts by output."""
    names = [value.name or "" for value in model.graph.outputs]
    chosen = _chosen(output_specs(probes), config)
    for name, (axis, rows) in chosen.items():
        for probe in probes.all:
            _pad_probe(probe, name, axis, rows, config)
        probes.varying_axes.discard((name, axis))
        _pad_graph(model.graph, names.index(name), axis, rows, probes.answered[0].outputs[name].ndim)
    name_interface(model, config.profile, [*names, *map(_count_of, chosen)])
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
        count = probe.outputs[name].shape[axis]
        if count > rows and probe.origin in ORDINARY:
            message = f"at {probe.label}, the output {name!r} has {count} rows, which do not fit in {rows}"
            raise _refusal(config, message, "raise the number, or limit the rows in the model")
        for tensors in (probe.outputs, probe.rounding.exact, probe.rounding.noise):
            if (array := tensors.get(name)) is not None:
                padding = np.zeros((*array.shape[:axis], rows, *array.shape[axis + 1 :]), array.dtype)
                tensors[name] = np.concatenate([array, padding], axis).take(range(rows), axis)
        probe.outputs[_count_of(name)] = np.array([count], np.int64)


def _pad_graph(graph: ir.Graph, index: int, axis: int, rows: int, rank: int) -> None:
    """The output becomes `Concat(real, zeros)[:rows]`, and `Shape(real)[axis]` is added as the last."""
    output = graph.outputs[index]
    producer = output.producer()
    assert producer and output.dtype is not None
    g = emitter_into(graph.append, producer.metadata_props)
    real = g.term(output)
    shape = [rows if each == axis else g.length(real, each) for each in range(rank)]
    zeros = g.ConstantOfShape(shape, value=ir.tensor(np.zeros(1, output.dtype.numpy())))
    padded = g.Slice(g.Concat(real, zeros, axis=axis), [0], [rows], [axis]).value
    padded.dtype = output.dtype
    if output.shape is not None:
        padded.shape = ir.Shape([rows if each == axis else size for each, size in enumerate(output.shape)])
    count = g.Shape(real, start=axis, end=axis + 1).value
    count.dtype, count.shape = ir.DataType.INT64, ir.Shape([1])
    graph.outputs[index] = padded
    graph.outputs.append(count)
