"""`pth2trt init`: writes a commented config for a model."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from pydantic import ValidationError

from ..config.base import is_code_name
from ..config.document import plain_value
from ..config.inputs_section import InputSettings
from ..errors import Diagnostic, InputError

if TYPE_CHECKING:
    from ..capture import survey

_NEXT_STEPS = """\
precision: fp32  # or fp16, bf16, int8, fp8, or a list of them

# Real inputs make the checks stronger, and int8 and fp8 need them:
# data: samples.npz
# data: {images: photos/, resize: 256, crop: 224, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
"""


def write_config(
    source: str,
    target: Path,
    *,
    weights: str | None = None,
    shapes: Sequence[str] = (),
    kwargs: Sequence[str] = (),
    trust: bool = False,
    force: bool = False,
) -> tuple[Diagnostic, ...]:
    """Loads and calls the model to learn what it takes. Paths are relative to the working directory.

    Returns warnings about whatever had to be guessed.
    """
    from ..capture import survey  # PyTorch, which only the worker is to import
    from ..capture.extensions.substitutes import with_substitutes

    if target.exists() and not force:
        raise InputError(Diagnostic(f"{target} already exists", help="pass --force to replace it, or -o another name"))
    folder = target.parent.resolve()
    model = {**_source(source, folder), "kwargs": dict(map(_keyword, kwargs)), "trust": trust}
    model["weights"] = weights and _relative(weights, folder)
    found = survey.Findings(folder, {key: value for key, value in model.items() if value})
    given = dict(_shape(text, position) for position, text in enumerate(shapes))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        warnings = with_substitutes(found.config(), lambda _: _look_at_model(found, given))
        target.write_text("\n".join(_lines(found, target.name)), encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}") from None
    return (*warnings, *map(Diagnostic, found.doubts))


def _look_at_model(found: survey.Findings, given: dict[str, dict[str, Any]]) -> tuple[Diagnostic, ...]:
    from ..capture import survey

    loaded = survey.load_as_trained(found)
    if isinstance(loaded.model, Path):
        survey.onnx_inputs(loaded.model, found)
    elif callable(getattr(loaded.model, "forward", None)):
        survey.find_inputs(loaded.model, given, found)  # type: ignore[arg-type]
        return loaded.warnings
    else:
        survey.program_inputs(loaded.model, found)  # type: ignore[arg-type]
    names = dict(enumerate(found.inputs))
    for name, entry in given.items():
        if (name := names.get(int(name), name) if name.isdigit() else name) not in found.inputs:
            raise InputError(f"--shape gives an input that the file lacks: it takes {', '.join(found.inputs)}")
        found.inputs[name] = {**found.inputs[name], **entry}
    found.inputs = survey.with_lengths(found.inputs)
    used = {str(size) for entry in found.inputs.values() for size in entry["shape"]}
    found.dims = {name: dim for name, dim in found.dims.items() if name in re.findall(r"\w+", " ".join(used))}
    found.dims |= {
        name: survey.USUAL_RANGES["batch"] for name in sorted(used - found.dims.keys()) if name.isidentifier()
    }
    return loaded.warnings


def _relative(path: str, folder: Path) -> str:
    absolute = Path(path.replace("\\", "/")).expanduser().absolute()
    try:
        return Path(os.path.relpath(absolute, folder)).as_posix()
    except ValueError:  # On Windows, no relative path leads to another drive.
        return absolute.as_posix()


def _source(source: str, folder: Path) -> dict[str, Any]:
    if source.endswith(".py"):
        raise InputError(Diagnostic(f"say what in {source} makes the model", help=f"write {source}:NAME"))
    if not is_code_name(source):
        return {"file": _relative(source, folder)}
    module, _, name = source.rpartition(":")
    beside = Path(*module.split(".")).with_suffix(".py")
    if not module.endswith(".py") and folder != Path.cwd().resolve() and beside.is_file():
        module = str(beside)
    return {"factory": f"{_relative(module, folder) if module.endswith('.py') else module}:{name}"}


def _keyword(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not (equals and key.strip().isidentifier()):
        raise InputError(f"--kwarg takes KEY=VALUE, not {text!r}")
    try:
        return key.strip(), yaml.safe_load(value) if value[:1] in tuple("[{'\"") else plain_value(value.strip())
    except yaml.YAMLError:
        raise InputError(f"the value in --kwarg {text} is not valid YAML") from None


def _shape(text: str, position: int) -> tuple[str, dict[str, Any]]:
    """`[NAME=]SHAPE[:DTYPE]`. An unnamed one goes by its position."""
    name, _, rest = text.rpartition("=")
    shape, _, dtype = rest.partition(":")
    try:
        entry = InputSettings.model_validate({"shape": shape, "dtype": dtype or None})
    except ValidationError:
        entry = None
    if entry is None or not all(isinstance(size, int) or size.isidentifier() for size in entry.shape):
        raise InputError(f"--shape takes such as 1x3x224x224, image=batch,3,224,224 or ids=1x128:int64, not {text!r}")
    return name or str(position), {"shape": list(entry.shape), **({"dtype": entry.dtype} if dtype else {})}


def _flow(value: Any) -> str:
    """On one line, and quoted only where the config's reader would take it for something else."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if isinstance(value, str) and re.fullmatch(r"[\w./]([\w./*+:-]*[\w./])?", value) and plain_value(value) == value:
        return value
    return json.dumps(value, ensure_ascii=False, default=str)


def _lines(found: survey.Findings, file_name: str) -> Iterator[str]:
    def line(key: str, text: str, usual_remark: str = "") -> str:
        remark = " ".join(found.remarks.get(key, usual_remark).split())
        return f"{text}  # {remark}" if remark else text

    yield f"# Convert with: pth2trt run {file_name}"
    yield from (f"# CHECK: {' '.join(doubt.split())}" for doubt in found.doubts)
    yield line("model", "model:", "paths are relative to this file")
    yield from (line(key, f"  {key}: {_flow(value)}") for key, value in found.model.items())
    if "factory" in found.model and "weights" not in found.model:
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
    else:
        yield f"\n# outputs: {_flow(found.outputs or ['output'])}  # names the outputs, and keeps only these"
    yield from (f"{key}: {_flow(value)}" for key, value in found.settings.items())
    yield _NEXT_STEPS
