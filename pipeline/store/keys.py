"""What each stage depends on, by content, and the part of the config that travels with the output folder."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import asdict
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from .. import OWN_CODE
from ..config import Config
from ..config.base import Section
from ..config.files import data_files
from ..engine import trt
from .digests import file_digest, value_digest
from .manifest import Key, Manifest

_TOOLS = {
    "export": ("torch", "onnxscript", "onnx-ir", "onnx", "onnxruntime", "numpy"),
    "fix": ("onnx", "onnx-graphsurgeon", "onnxruntime"),
    "precision": ("onnx", "onnxruntime"),
    "build": ("polygraphy",),
}
_HAS_NO_SAY = {"timeout", "timing_cache"}
_JUDGES_PRECISION = {"tolerance"}


def key_of(stage: str, config: Config, manifest: Manifest) -> Key:
    """`manifest` holds the earlier stages, up to date."""
    kind = stage.partition(".")[0]
    tools = {"pth2trt": own_version(), **{tool: _version(tool) for tool in _TOOLS[kind]}}
    if kind == "build":
        identity = trt.backend_identity(config.build)
        tools |= {identity.pop("backend"): identity.pop("version"), **identity}
    taken = {file: manifest.artifacts[file].sha256 for file in files_taken(stage, manifest)}
    return Key(settings_digests(stage, config), tools, taken)


def files_taken(stage: str, manifest: Manifest) -> list[str]:
    kind, _, precision = stage.partition(".")
    if kind == "export":
        return []
    graph = {"fix": manifest.exported_file, "precision": manifest.fixed_file}.get(kind, manifest.graph_file(precision))
    return [file for file in (graph, graph + ".data", manifest.references_file) if file in manifest.artifacts]


def settings_digests(stage: str, config: Config) -> dict[str, str]:
    parts: dict[str, Any] = {"inputs": asdict(config.profile)["inputs"], "dims": asdict(config.profile)["dims"]}
    if stage == "export":
        parts |= {"model": _values(config.model), "outputs": config.outputs, "data": _data(config)}
        parts |= {"export": _values(config.export), "fix.disable": config.fix.disable}
        parts["verify"] = _values(config.verify, _JUDGES_PRECISION)
    elif stage == "fix":
        parts["fix"] = _values(config.fix)
    elif stage.startswith("build."):
        parts["build"] = _without_absolute_paths(_values(config.build))
    elif stage != "precision.fp32":
        parts |= {"calibration": _values(config.calibration), "verify": _values(config.verify)}
        parts |= {"data": _data(config), "build.io_dtype": config.build.io_dtype}
    return {name: value_digest(value) for name, value in parts.items()}


def _data(config: Config) -> tuple[Any, list[str]]:
    """Which files there are. The contents count of those that get read."""
    return _values(config.data), [file.name for file in data_files(config)]


def _values(section: Section | None, leave_out: set[str] = _HAS_NO_SAY) -> dict[str, Any] | None:
    # A live module's `call` may hold anything.
    return section.model_dump(mode="json", exclude=leave_out, exclude_defaults=True, fallback=repr) if section else None


def anchors_of(config: Config) -> dict[str, Path]:
    """The absolute paths that the config gives, by key. What is read under one is named from it."""
    sections = {name: _values(getattr(config, name)) for name in ("model", "data", "build")}
    return dict(_absolute_paths(sections, ""))


def _absolute_paths(value: Any, key: str) -> Iterator[tuple[str, Path]]:
    if isinstance(value, str):
        path = Path(os.path.expanduser(value.partition(".py:")[0]))
        if path.is_absolute() and path.parent != path:
            is_code_or_glob = ".py:" in value or "*" in path.name
            yield key.replace("/", "."), path.parent if is_code_or_glob else path
    elif isinstance(value, (dict, list)):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _absolute_paths(item, f"{key}.{name}".lstrip("."))


def _without_absolute_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_absolute_paths(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_absolute_paths(item) for item in value]
    return os.path.basename(value) if isinstance(value, str) and os.path.isabs(value) else value


def travelling_settings(config: Config) -> dict[str, dict[str, Any]]:
    sections = {name: _values(getattr(config, name), set()) or {} for name in ("build", "calibration", "verify")}
    target = sections["calibration"].get("target")
    if isinstance(target, dict) and "metric" in target:  # the user's code stays behind
        del sections["calibration"]["target"]
    return {name: _without_absolute_paths(values) for name, values in sections.items()}


def config_from(manifest: Manifest, folder: Path) -> Config:
    """All that `build` and `verify` need of the config, from the output folder alone."""
    inputs = {s.name: {"shape": list(s.shape), "dtype": s.dtype, "range": s.range} for s in manifest.inputs}
    dims = {name: asdict(dim) for name, dim in manifest.dims.items()}
    return Config.from_dict({"inputs": inputs, "dims": dims, **manifest.settings}, folder, manifest.name)


@cache
def _version(distribution: str) -> str:
    for name in (distribution, f"{distribution}-gpu"):
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return "none"


@cache
def own_version() -> str:
    """With a digest of the code, since an install from git changes without changing its version."""
    files = sorted(OWN_CODE.rglob("*.py"), key=Path.as_posix)
    return f"{_version('pth2trt')}+{value_digest([file_digest(file) for file in files])[:12]}"
