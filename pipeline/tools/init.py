"""`pth2trt init`: writes a commented config for a model, or for each of its parts."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from pydantic import ValidationError

from ..config.base import is_code_name
from ..config.document import plain_value
from ..config.inputs_section import InputSettings
from ..config.user_code import resolve, running
from ..errors import Diagnostic, InputError
from .config_text import config_text

if TYPE_CHECKING:
    from ..capture import survey
    from ..capture.libraries import NamedModel

_FLAGS = {
    "`model.args`": "--arg",
    "`model.kwargs`": "--kwarg",
    "`model.weights`": "--weights",
    "`model.module`": "--module",
    "`model.factory`": "place of this file, as FILE.py:NAME",
    "add `trust: true` under `model`": "pass --trust",
    "a factory's `weights`": "a factory's --weights",
}
"""Advice about the model names the config's keys, and there is no config yet."""


@dataclass(frozen=True)
class Written:
    configs: tuple[Path, ...]
    warnings: tuple[Diagnostic, ...]
    """About whatever had to be guessed."""


def write_config(
    source: str,
    target: Path,
    *,
    weights: str | None = None,
    shapes: Sequence[str] = (),
    args: Sequence[str] = (),
    kwargs: Sequence[str] = (),
    example: str | None = None,
    modules: Sequence[str] = (),
    trust: bool = False,
    force: bool = False,
) -> Written:
    """Loads and calls the model to learn what it takes. Paths are relative to the working directory.

    The configs of parts are written beside `target`.
    """
    from ..capture import survey  # PyTorch, which only the worker is to import
    from ..capture.extensions.substitutes import with_substitutes

    if example and shapes:
        raise InputError("--shape cannot go with --example, whose calls give the shapes")
    if example and not is_code_name(example):
        raise InputError(f"--example takes FILE.py:NAME, a function that is given the model, not {example!r}")
    for file in [] if force else [_file_of(stem, target) for stem in modules or [""]]:
        _refuse_to_replace(file)
    folder, named = target.parent.resolve(), _named_model(source)
    model = {**(named.model if named else _source(source, folder)), "trust": trust}
    model["args"] = [*model.get("args", ()), *(_value(text, f"--arg {text}") for text in args)]
    model["kwargs"] = model.get("kwargs", {}) | dict(map(_keyword, kwargs))
    model["weights"] = weights and _relative(weights, folder)
    found = survey.Findings(folder, {key: value for key, value in model.items() if value})
    if named:
        found.hints, found.remarks["weights"] = named.hints, "the factory loads them"
    given = dict(_shape(text, position) for position, text in enumerate(shapes))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        parts, warnings = with_substitutes(
            found.config(), lambda _: _look_at_model(copy.deepcopy(found), given, example, modules, named)
        )
        files = _write({_file_of(stem, target): part for stem, part in parts.items()}, force)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}") from None
    except InputError as error:
        raise InputError(*map(_with_flags, error.diagnostics)) from error.__cause__
    doubts = (f"{stem}: {doubt}" if len(parts) > 1 else doubt for stem, part in parts.items() for doubt in part.doubts)
    return Written(files, (*map(_with_flags, warnings), *map(Diagnostic, doubts)))


def _named_model(source: str) -> NamedModel | None:
    from ..capture.libraries import BY_NAME

    library, colon, name = source.partition(":")
    if not colon or library not in BY_NAME or name == "create_model":  # `timm:create_model` is a factory
        return None
    if not name.strip():
        raise InputError(f"give the model's name after `{library}:`")
    with running(f"looking up {source}", Path.cwd()):
        return BY_NAME[library](name.strip())


def _look_at_model(
    found: survey.Findings,
    given: dict[str, dict[str, Any]],
    example: str | None,
    modules: Sequence[str],
    named: NamedModel | None,
) -> tuple[dict[str, survey.Findings], list[Diagnostic]]:
    """The findings for each config, by its stem."""
    from ..capture import survey

    run = resolve(_source(example, found.folder)["factory"], found.folder) if example else None
    if example and not callable(run):
        raise InputError(f"{example} is a {type(run).__name__}, and --example takes a function of the model")
    owner, warnings = survey.load_as_trained(found, modules)
    if isinstance(owner, survey.SAVED_GRAPHS):
        if example:
            raise InputError("an ONNX or .pt2 file states its own inputs, and has no calls for --example to record")
        _look_at_file(owner, found, given)
        return {"": found}, warnings
    stems = {path: path for path in modules} or (named.parts(owner) if named and not given else {"": ""})
    if run:
        return survey.record_example(owner, run, stems, found), warnings
    if named and named.example and not given:
        found.remarks["data"] = "calls on made-up inputs: for int8 and fp8, record your own with --example"
        return survey.record_example(owner, named.example, stems, found, made_up=True), warnings
    found.trained_size = survey.stated_image_size(found)
    return {stem: survey.guessed_part(owner, path, given, found) for path, stem in stems.items()}, warnings


def _look_at_file(model: Any, found: survey.Findings, given: dict[str, dict[str, Any]]) -> None:
    from ..capture import survey

    if isinstance(model, Path):
        survey.onnx_inputs(model, found)
    else:
        survey.program_inputs(model, found)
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


def _file_of(stem: str, target: Path) -> Path:
    return target.with_name(f"{stem}.yaml") if stem else target


def _refuse_to_replace(path: Path) -> None:
    if path.exists():
        raise InputError(Diagnostic(f"{path} already exists", help="pass --force to replace it, or -o another name"))


def _write(configs: Mapping[Path, survey.Findings], force: bool) -> tuple[Path, ...]:
    from ..graph.arrays import save_arrays

    folders = {file: file.with_name(f"{file.stem}.calls") for file in configs}
    for path in () if force else (*configs, *(folders[file] for file, found in configs.items() if found.calls)):
        _refuse_to_replace(path)
    for file, found in configs.items():
        for old in folders[file].glob("call-[0-9][0-9][0-9].npz") if found.calls else ():
            old.unlink()
        for index, feed in enumerate(found.calls):
            folders[file].mkdir(exist_ok=True)
            save_arrays(folders[file] / f"call-{index:03}.npz", feed)
        file.write_text(config_text(found, file.name, folders[file].name), encoding="utf-8")
    return tuple(configs)


def _with_flags(diagnostic: Diagnostic) -> Diagnostic:
    return replace(
        diagnostic, help=re.sub("|".join(map(re.escape, _FLAGS)), lambda key: _FLAGS[key[0]], diagnostic.help)
    )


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
    return key.strip(), _value(value, f"--kwarg {text}")


def _value(text: str, option: str) -> Any:
    try:
        return yaml.safe_load(text) if text[:1] in tuple("[{'\"") else plain_value(text.strip())
    except yaml.YAMLError:
        raise InputError(f"the value in {option} is not valid YAML") from None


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
