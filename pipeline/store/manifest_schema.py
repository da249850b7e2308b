"""What commands rely on in the loosely typed parts of a manifest. Each fault names its key."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from ..config.base import Section
from ..config.build_section import BuildSettings
from ..config.calibration_section import CalibrationSettings
from ..config.fix_section import FixSettings
from ..config.profile import Dim, TensorSpec
from ..config.triton_section import TritonSettings
from ..config.verify_section import VerifySettings
from ..errors import SourceLine
from .source_module import SourceModule
from .structure import rebuild


@dataclass
class _Output:
    name: str
    shape: list[int | str]
    dtype: str


@dataclass
class _StandIn:
    name: str
    kind: str
    detail: str


@dataclass
class _StatePair:
    input: str
    output: str
    first: bool | int | float | Literal["inf", "-inf", "nan"] | None


@dataclass
class _Export:
    outputs: list[_Output]
    structure: dict[str, Any]
    lowerings: tuple[str, ...] = ()
    stand_ins: tuple[_StandIn, ...] = ()
    added_inputs: tuple[TensorSpec, ...] = ()
    added_dims: dict[str, Dim] = field(default_factory=dict)
    state: tuple[_StatePair, ...] = ()
    source_module: SourceModule | None = None


@dataclass
class _Firing:
    rule: str
    count: int
    sources: list[SourceLine | None]


@dataclass
class _Fix:
    fired: list[_Firing]
    native: tuple[str, ...] = ()


@dataclass
class _Layer:
    name: str
    op: str
    precision: str
    error: float | Literal["inf", "nan"] | None
    source: SourceLine | None


@dataclass
class _Precision:
    pinned: tuple[str, ...] = ()
    layers: tuple[_Layer, ...] = ()


@dataclass
class _Runtime:
    backend: Literal["tensorrt", "tensorrt-rtx"]
    version: str
    compute_capabilities: list[str]
    built_on: str | None
    version_compatible: bool
    summary: str


@dataclass
class _Placement:
    dla: int
    gpu: int


@dataclass
class _Cure:
    description: str
    source: SourceLine | None
    outputs: list[_Output]


@dataclass
class _Build:
    runtime: _Runtime
    dtypes: dict[str, str]
    kernels: int | None
    activation_bytes: int | None
    shape_inputs: tuple[str, ...] = ()
    graph: str = ""
    cures: tuple[_Cure, ...] = ()
    placement: _Placement | None = None


_DETAILS = {"export": _Export, "fix": _Fix, "precision": _Precision, "build": _Build}
_SECTIONS: dict[str, type[Section]] = {
    "build": BuildSettings,
    "calibration": CalibrationSettings,
    "fix": FixSettings,
    "triton": TritonSettings,
    "verify": VerifySettings,
}


@cache
def _reader(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def fault_of(error: ValidationError, value: Any, key: str = "") -> str:
    """The first of pydantic's findings about `value`, which lies at `key`."""
    first = error.errors()[0]
    for index, part in enumerate(first["loc"]):
        is_missing = first["type"] == "missing" and index == len(first["loc"]) - 1
        try:
            value = None if is_missing else value[part]
        except (LookupError, TypeError):  # The rest names a member of a union.
            break
        key += f"[{part}]" if isinstance(part, int) else f".{part}"
    reason = "is missing" if first["type"] == "missing" else f"is wrong: {first['msg'][:1].lower()}{first['msg'][1:]}"
    return f"`{key.lstrip('.')}` {reason}"


def fault_in_details(kind: str, details: Mapping[str, Any], key: str) -> str | None:
    try:
        read = _reader(_DETAILS[kind]).validate_json(json.dumps(details), strict=True)
    except ValidationError as error:
        return fault_of(error, details, key)
    if isinstance(read, _Export):
        try:
            rebuild(read.structure, {spec.name: None for spec in read.outputs})
        except (LookupError, TypeError, AttributeError, ValueError):
            return f"`{key}.structure` does not fit `{key}.outputs`"
    return None


def fault_in_settings(settings: Mapping[str, Any]) -> str | None:
    for name, values in settings.items():
        if name not in _SECTIONS:
            return f"`settings.{name}` is no section of a config"
        try:
            _SECTIONS[name].model_validate(values)
        except ValidationError as error:
            return fault_of(error, values, f"settings.{name}")
    return None
