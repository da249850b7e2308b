"""Runs a stage or its check in a worker, and answers in the plain values that the manifest holds."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

from ..checks.check import Check
from ..config import Config
from ..config.profile import TensorSpec
from ..errors import Diagnostic
from ..store.dependencies import Observed
from ..store.dependency_watch import watch
from ..store.digests import stamp
from ..store.settings import stated_values
from .stage import Build, Files, Stage, StageResult


@dataclass(frozen=True)
class Outcome:
    checks: tuple[Check, ...]
    details: dict[str, Any]
    warnings: tuple[Diagnostic, ...]
    observed: Observed | None
    """None where what was read cannot be known."""

    @classmethod
    def of(cls, result: StageResult, observed: Observed | None) -> Outcome:
        details = {name: value for name, value in plain(result).items() if name not in ("check", "warnings")}
        return cls(
            (_with_plain_figures(result.check),) if result.check else (), details, tuple(result.warnings), observed
        )


def perform(stage: Stage, config: Config, files: Files) -> Outcome:
    if isinstance(stage, Build):  # It runs none of the user's Python.
        plugins = Observed({str(path): stamp(path.stat()) for path in stage.files_read(config)})
        return Outcome.of(stage.run(config, files), plugins)
    watching = watch(config.folder)
    watching.spell([stated_values(section) for section in (config.model, config.data)])
    for file in stage.files_read(config):
        watching.read(file)
    return Outcome.of(stage.run(config, files), watching.observed())


def recheck(check: Callable[..., Check | None], *arguments: Any) -> Check | None:
    result = check(*arguments)
    return result and _with_plain_figures(result)


def _with_plain_figures(check: Check) -> Check:
    return replace(check, figures=plain(check.figures))


def plain(value: Any) -> Any:
    """The same as strict JSON, which has no NaN and no NumPy."""
    if isinstance(value, TensorSpec):
        return plain(value.stored())
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {str(name): plain(item) for name, item in value.items()}
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, Iterable):
        return [plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)
