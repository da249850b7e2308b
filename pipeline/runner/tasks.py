"""What the children are asked to do. Each stage is imported there alone, and answers in plain values."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from ..checks.check import Check
from ..config import Config, Precision
from ..config.files import model_files
from ..errors import Diagnostic
from ..store.dependencies import Observed
from ..store.dependency_watch import watch
from ..store.digests import stamp


@dataclass(frozen=True)
class Outcome:
    checks: tuple[Check, ...]
    details: dict[str, Any]
    warnings: tuple[Diagnostic, ...]
    observed: Observed | None
    """None where what was read cannot be known."""


def export(config: Config, graph: Path, references: Path, module: Any = None) -> Outcome:
    from ..export import export_model

    watching = watch(config.folder) if module is None else None
    if watching:
        for file in model_files(config):
            watching.read(file)
    if config.fix.disable:
        from ..tools.explain import check_disabled

        check_disabled(config)  # here, since the names of lowerings are known only with PyTorch
    result = export_model(config, graph, references, module)
    return _outcome(result, watching.observed() if watching else None)


def fix(config: Config, source: Path, target: Path, references: Path) -> Outcome:
    from ..surgery import fix_graph

    watching = watch(config.folder)
    result = fix_graph(source, target, config.profile, config.fix, references, config.folder)
    return _outcome(result, watching.observed())


def write_precision(config: Config, fixed: Path, target: Path, precision: Precision, references: Path) -> Outcome:
    from ..precision.write import write_precision

    watching = watch(config.folder)
    result = write_precision(fixed, target, precision, config, references)
    return _outcome(result, watching.observed())


def build(config: Config, graph: Path, engine: Path, precision: Precision, references: Path) -> Outcome:
    from ..build import build_engine

    plugins = Observed(
        {str(path): stamp(path.stat()) for path in map(config.path, config.build.plugins) if path.exists()}
    )
    result = build_engine(graph, engine, precision, config.profile, config.build, references, config.folder)
    return _outcome(result, plugins)


def check_export(graph: Path, references: Path) -> Check:
    from ..export import check_export

    return _plain_check(check_export(graph, references))


def check_fix(graph: Path, references: Path) -> Check:
    from ..surgery import check_fix

    return _plain_check(check_fix(graph, references))


def check_precision(config: Config, fixed: Path, typed: Path, precision: Precision, references: Path) -> Check:
    from ..precision.check import check_precision

    return _plain_check(check_precision(fixed, typed, precision, references, config.verify))


def check_profile(config: Config, graph: Path, precision: Precision, references: Path) -> Check:
    from ..engine.profile_check import check_profile

    return _plain_check(check_profile(graph, precision, config.profile, config.build, references, config.folder))


def check_engine(
    config: Config, engine: Path, graph: Path, precision: Precision, references: Path, runtime: dict[str, Any]
) -> Check:
    from ..engine.engine_check import check_engine

    arguments = config.profile, config.build, references, runtime, config.folder, config.verify
    return _plain_check(check_engine(engine, graph, precision, *arguments))


def _outcome(result: Any, observed: Observed | None) -> Outcome:
    details = {f.name: plain(getattr(result, f.name)) for f in fields(result) if f.name not in ("check", "warnings")}
    checks = (_plain_check(result.check),) if result.check else ()
    return Outcome(checks, details, tuple(result.warnings), observed)


def _plain_check(check: Check) -> Check:
    return replace(check, figures=plain(check.figures))


def plain(value: Any) -> Any:
    """The same as strict JSON, which has no NaN and no NumPy."""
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
