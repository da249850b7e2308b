"""The text of a config that `init` writes, with its comments."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..config.document import plain_value

if TYPE_CHECKING:
    from ..capture.survey import Findings

_WIDTH = 100
_USUAL_IMAGES = {"resize": 256, "crop": 224, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def config_text(found: Findings, file_name: str, calls_folder: str) -> str:
    return "\n".join([*_model_and_sizes(found, file_name), *_next_steps(found, calls_folder), ""])


def _flow(value: Any) -> str:
    """On one line, and quoted only where the config's reader would take it for something else."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if isinstance(value, str) and re.fullmatch(r"[\w./]([\w./*+:-]*[\w./])?", value) and plain_value(value) == value:
        return value
    return json.dumps(value, ensure_ascii=False, default=str)


def _entry(key: str, value: Any) -> Iterator[str]:
    """A long mapping gets a line for each key."""
    if isinstance(value, dict) and len(_flow(value)) > _WIDTH:
        yield from (f"{key}:", *(f"  {_flow(name)}: {_flow(item)}" for name, item in value.items()))
    else:
        yield f"{key}: {_flow(value)}"


def _model_and_sizes(found: Findings, file_name: str) -> Iterator[str]:
    def line(key: str, text: str, usual_remark: str = "") -> str:
        remark = " ".join(found.remarks.get(key, usual_remark).split())
        return f"{text}  # {remark}" if remark else text

    yield f"# Convert with: pth2trt run {file_name}"
    yield from (f"# CHECK: {' '.join(doubt.split())}" for doubt in found.doubts)
    yield line("model", "model:", "paths are relative to this file")
    for key, value in found.model.items():
        first, *rest = (f"  {text}" for text in _entry(key, value))
        yield from (line(key, first), *rest)
    if "factory" in found.model and "weights" not in found.model and "weights" not in found.remarks:
        yield "  # weights: best.pth  # unless the factory loads its own"
    yield line("inputs", "\ninputs:", "a name in a shape is a dynamic size; `range: [low, high]` bounds the probes")
    yield from (f"  {_flow(name)}: {_flow(entry)}" for name, entry in found.inputs.items())
    if found.dims:
        yield "\ndims:  # the engine is checked from min to max, and tuned for opt; `step: 32` allows every 32nd size"
        yield from (f"  {name}: {_flow(dim)}" for name, dim in found.dims.items())
    else:
        yield "\n# For a size that varies, put a name in the shape, and its range here:"
        yield "# dims:\n#   batch: {min: 1, opt: 4, max: 16}"
    if found.kept_outputs:
        yield f"\noutputs: {_flow(found.kept_outputs)}  # without this line, what only the loss needs is kept too"
    elif "outputs" not in found.settings:
        yield f"\n# outputs: {_flow(found.outputs or ['output'])}  # names the outputs, and keeps only these"
    for key, value in found.settings.items():
        yield from _entry(key, value)


def _next_steps(found: Findings, calls_folder: str) -> Iterator[str]:
    yield "precision: fp32  # or fp16, bf16, int8, fp8, or a list of them\n"
    hints, images = found.hints, [name for name, entry in found.inputs.items() if len(entry["shape"]) == 4]
    statistics = dict(zip(("mean", "std"), hints.pixel_statistics or (), strict=False)) if images else {}
    statistics = {} if statistics == {"mean": [0] * 3, "std": [1] * 3} else statistics
    if found.calls:
        yield f"data: {_flow(calls_folder)}  # {found.remarks.get('data', 'the recorded calls')}"
    else:
        yield "# Real inputs make the checks stronger, and int8 and fp8 need them:\n# data: samples.npz"
    if hints.pixel_statistics and images:
        yield f"# data: {_flow({'images': 'photos/', **hints.image_reading, **statistics})}"
        yield "\n# For an engine that takes raw frames, and normalises them as the model's own files say:"
        yield f"# preprocess: {_flow({images[0]: {'dtype': 'uint8', 'layout': 'nhwc', **statistics}})}"
    elif not found.calls:
        yield f"# data: {_flow({'images': 'photos/', **_USUAL_IMAGES})}"
    if hints.postprocess:
        yield f"# For one that gives a fixed number of detections:\n# postprocess: {_flow(dict(hints.postprocess))}"
