"""Passes the config's flat, named inputs to the model in the shape that its signature asks for."""

from __future__ import annotations

import copy
import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...config import Config
from ...config.user_code import resolve
from ...errors import Diagnostic, InputError
from ..calls.objects import made_as

_LIST_ANNOTATION = re.compile(r"^(typing\.|collections\.abc\.)?(list|sequence)\[(torch\.)?tensor\]$", re.IGNORECASE)


@dataclass(frozen=True)
class Parameter:
    name: str
    by_keyword: bool = True
    by_position: bool = True
    required: bool = False
    takes_list: bool = False
    default: Any = None


def parameters_of(method: Callable[..., Any]) -> list[Parameter]:
    """`*args` and `**kwargs` are named `*` and `**`."""
    if schema := getattr(method, "schema", None):
        return [
            Parameter(a.name, True, not a.kwarg_only, not a.has_default_value(), str(a.type) == "List[Tensor]")
            for a in schema.arguments[1:]
        ]
    try:
        declared = inspect.signature(method).parameters.values()
    except (TypeError, ValueError):
        return [Parameter("*", by_keyword=False)]
    return [
        Parameter(
            {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, p.name),  # type: ignore[call-overload]
            by_keyword=p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY),
            by_position=p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD),
            required=p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD),
            takes_list=bool(_LIST_ANNOTATION.match(str(p.annotation))),
            default=None if p.default is p.empty else p.default,
        )
        for p in declared
    ]


class ArgumentError(Exception):
    """The inputs do not fit the signature."""


class Arguments:
    """`feats.0` and `batch.image` are elements of the arguments `feats` and `batch`. So may a constant be."""

    def __init__(
        self,
        names: Sequence[str],
        parameters: list[Parameter],
        constants: Mapping[str, Any],
        types: Mapping[str, type] | None = None,
    ) -> None:
        self._inner_constants = {path: value for path, value in constants.items() if "." in path}
        self._constants = constants = {name: value for name, value in constants.items() if "." not in name}
        self._tree, self._types = _nest([*names, *self._inner_constants]), types or {}
        for path in self._types:
            if not any(name.startswith(f"{path}.") for name in (*names, *self._inner_constants)):
                raise ArgumentError(f"model.types names {path!r}, and no input is named like `{path}.NAME`")
        known = {p.name for p in parameters}
        keywords = {p.name: p for p in parameters if p.by_keyword}
        positions = [p for p in parameters if p.by_position and p.name not in constants]
        if unknown := [key for key in constants if key not in keywords and "**" not in known]:
            raise ArgumentError(f"it has no parameter {unknown[0]!r}, which model.call gives")
        if twice := [key for key in constants if key in self._tree]:
            raise ArgumentError(f"{twice[0]!r} is both an input and a constant in model.call")
        fit_in_order = len(self._tree) <= len(positions) or "*" in known
        self._by_keyword = self._tree.keys() <= keywords.keys() or ("**" in known and not fit_in_order)
        if self._by_keyword:
            self._targets = [keywords.get(name, Parameter(name)) for name in self._tree]
        elif fit_in_order:
            self._targets = [positions[min(index, len(positions) - 1)] for index in range(len(self._tree))]
        else:
            self._targets = self._gathered(positions)
        given = {p.name for p in self._targets} | constants.keys()
        if missing := [p.name for p in parameters if p.required and p.name not in given]:
            raise ArgumentError(f"nothing is given for {', '.join(map(repr, missing))}")
        self.optional = [
            p.name for p in keywords.values() if constants.get(p.name, p.default) is None and p not in self._targets
        ]
        """The parameters that are left at None."""
        # A constant may sit between two positional inputs.
        self._by_keyword |= bool(constants) and all(p.by_keyword for p in self._targets)

    def _gathered(self, positions: list[Parameter]) -> list[Parameter]:
        if len(positions) < 1 or not positions[0].takes_list:
            raise ArgumentError(f"it takes {len(positions)} inputs, and the config gives {len(self._tree)}")
        self._tree = {positions[0].name: dict(zip(map(str, range(len(self._tree))), self._tree.values(), strict=True))}
        return positions[:1]

    def bind(self, tensors: Sequence[Any], left_out: Collection[str] = ()) -> tuple[list[Any], dict[str, Any]]:
        """The arguments that are `left_out` get their defaults, or None."""
        return self._bound(tensors, left_out, self._types)

    def nested(self, tensors: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """In lists and dicts alone."""
        return self._bound(tensors, (), {})

    def _bound(
        self, tensors: Sequence[Any], left_out: Collection[str], types: Mapping[str, type]
    ) -> tuple[list[Any], dict[str, Any]]:
        leaves = [*tensors, *self._inner_constants.values()]
        values = [
            [leaves[item]] if target.takes_list and isinstance(item, int) else _filled(name, item, leaves, types)
            for target, (name, item) in zip(self._targets, self._tree.items(), strict=True)
        ]
        for index, name in enumerate(self._tree):
            if name in left_out:
                values[index] = copy.copy(self._targets[index].default)
        if self._by_keyword:
            return [], {**{t.name: v for t, v in zip(self._targets, values, strict=True)}, **self._constants}
        return values, dict(self._constants)


def _nest(names: Sequence[str]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for index, name in enumerate(names):
        *parents, leaf = name.split(".")
        branch: Any = tree
        for key in parents:
            branch = branch.setdefault(key, {}) if isinstance(branch, dict) else None
        if not isinstance(branch, dict) or leaf in branch:
            raise ArgumentError(f"the input {name!r} and another make one name both a tensor and a container")
        branch[leaf] = index
    return tree


def _filled(path: str, item: Any, leaves: Sequence[Any], types: Mapping[str, type]) -> Any:
    if isinstance(item, int):
        return leaves[item]
    named = {key: _filled(f"{path}.{key}", value, leaves, types) for key, value in item.items()}
    positions = list(map(str, range(len(item))))
    contents = [named[key] for key in positions] if set(item) == set(positions) else named
    return made_as(types[path], contents) if path in types else contents


def argument_types(config: Config) -> dict[str, type]:
    types = {}
    for path, name in config.model.types.items():
        types[path] = resolve(name, config.folder, where := config.where("model", "types", path))
        if not isinstance(types[path], type):
            raise InputError(Diagnostic(f"{name} is a {type(types[path]).__name__}, not a class", where))
    return types
