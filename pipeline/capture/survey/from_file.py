"""The inputs of a model whose file declares them."""

from __future__ import annotations

import keyword
import re
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch

from ...config.profile import names_in
from .. import torch_compat
from ..noise.onnx_draws import random_nodes
from .findings import USUAL_RANGES, Entry, Findings
from .meanings import LENGTHS
from .tables import onnx_table_rows, program_table_rows


def _entry(shape: list[int | str], dtype: str) -> Entry:
    return {"shape": shape} if dtype == "float32" else {"shape": shape, "dtype": dtype}


def onnx_inputs(path: Path, found: Findings) -> None:
    import onnx

    model = onnx.load(path, format="protobuf", load_external_data=False)
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    for value in (value for value in graph.input if value.name not in weights):
        tensor, shape = value.type.tensor_type, []
        for axis, dim in enumerate(tensor.shape.dim):
            name = re.sub(r"\W+", "_", dim.dim_param).strip("_")
            if not name.isidentifier() or keyword.iskeyword(name):
                name = f"size{len(found.dims)}" if axis else "batch"
            shape.append(dim.dim_value if dim.dim_value > 0 else name)
            if dim.dim_value <= 0:
                spatial = USUAL_RANGES["side"] if len(tensor.shape.dim) > 3 else None
                found.dims.setdefault(name, spatial or USUAL_RANGES["length"] if axis else USUAL_RANGES["batch"])
        found.inputs[value.name] = _entry(shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type or 1).name)
    _bound_indices(onnx_table_rows(model), found)
    found.outputs = [value.name for value in graph.output]
    if random_nodes(ir.from_proto(model)):
        found.note_noise()
    if found.dims:
        found.doubts.append(f"the file gives no range for {', '.join(found.dims)}: those under `dims` are guesses")


def program_inputs(program: torch.export.ExportedProgram, found: Findings) -> None:
    names = program.graph_signature.user_inputs
    values = {node.name: node.meta.get("val") for node in program.graph.nodes if node.name in names}
    examples = torch_compat.tree_leaves(program.example_inputs or ())
    tensors = {name: value for name, value in values.items() if isinstance(value, torch.Tensor)}
    examples = [example for example in examples if isinstance(example, torch.Tensor)]
    ranges = {str(symbol): bounds for symbol, bounds in program.range_constraints.items()}
    renamed: dict[str, str] = {}
    for position, (name, tensor) in enumerate(tensors.items()):
        shape: list[int | str] = []
        for axis, size in enumerate(tensor.shape):
            for symbol in sorted(names_in(str(size)) - renamed.keys()):
                renamed[symbol] = "batch" if axis == 0 and "batch" not in found.dims else f"size{len(found.dims)}"
                example = examples[position].shape[axis] if str(size) == symbol and examples else 0
                found.dims[renamed[symbol]] = _range(ranges[symbol], example, is_batch=axis == 0)
            shape.append(size if isinstance(size, int) else re.sub(r"[a-z]\w*", lambda m: renamed[m[0]], str(size)))
        found.inputs[name] = _entry(shape, str(tensor.dtype).removeprefix("torch."))
    _bound_indices(program_table_rows(program), found)


def _bound_indices(rows: dict[str, int], found: Findings) -> None:
    for name, entry in found.inputs.items():
        if entry.get("dtype") not in ("int32", "int64"):
            continue
        if name in rows:
            entry["range"] = [0, rows[name] - 1]
        elif name == "attention_mask" and entry["shape"]:
            entry["kind"] = "mask"
        elif "mask" not in name.lower() and not LENGTHS.search(name):
            found.doubts.append(
                f"`{name}` indexes no table that could be found: give its `range`, or it is probed with 0 and 1"
            )


def _range(bounds: Any, example: int, is_batch: bool) -> Entry:
    # torch.export records 2 as the lower bound of a size that may also be 1.
    lowest = 1 if is_batch and bounds.lower <= 2 else max(int(bounds.lower), 1)
    usual = max(example, lowest)
    return {"min": lowest, "opt": usual, "max": int(min(bounds.upper, max(8, 4 * usual)))}
