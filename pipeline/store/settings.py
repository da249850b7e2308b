"""The config as an output folder keeps it: with no absolute path, and enough of it for `build` and `verify`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Set
from pathlib import Path
from typing import Any

from ..config import Config
from ..config.base import Section
from .manifest import Manifest

_HAS_NO_SAY = frozenset({"timeout", "timing_cache"})


def stated_values(section: Section | None, leave_out: Set[str] = _HAS_NO_SAY) -> dict[str, Any] | None:
    """Defaults are left out, so that a new key makes no stored result stale."""
    if section is None:
        return None
    # A live module's `call` may hold anything.
    return section.model_dump(mode="json", exclude=set(leave_out), exclude_defaults=True, fallback=repr)


def anchors_of(config: Config) -> dict[str, Path]:
    """The absolute paths that the config gives, by key. What is read under one is named from it."""
    sections = {name: stated_values(getattr(config, name)) for name in ("model", "data", "build")}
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


def without_absolute_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: without_absolute_paths(item) for name, item in value.items()}
    if isinstance(value, list):
        return [without_absolute_paths(item) for item in value]
    return os.path.basename(value) if isinstance(value, str) and os.path.isabs(value) else value


def travelling_settings(config: Config) -> dict[str, dict[str, Any]]:
    sections = {name: stated_values(getattr(config, name), set()) or {} for name in ("build", "calibration", "verify")}
    target = sections["calibration"].get("target")
    if isinstance(target, dict) and "metric" in target:  # the user's code stays behind
        del sections["calibration"]["target"]
    if config.fix.disable:  # a typed graph is held to the capability table, by the rules that are on
        sections["fix"] = {"disable": list(config.fix.disable)}
    if triton := stated_values(config.triton):
        sections["triton"] = triton
    return {name: without_absolute_paths(values) for name, values in sections.items()}


def config_from(manifest: Manifest, folder: Path) -> Config:
    """All that `build` and `verify` need of the config, from the output folder alone."""
    profile = manifest.declared.stored()
    inputs = {entry.pop("name"): entry for entry in profile["inputs"]}
    config = Config.from_dict({**profile, "inputs": inputs, **manifest.settings}, folder, manifest.name)
    return as_exported(config, manifest)


def as_exported(config: Config, manifest: Manifest) -> Config:
    """With the engine's profile: the declared one, and what the export added to it for state and noise."""
    return config.as_declared().with_added(manifest.added_inputs, manifest.added_dims)
