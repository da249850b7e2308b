"""What every section of the config has in common."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationInfo, field_validator

Precision = Literal["fp32", "fp16", "bf16", "int8", "fp8"]
PRECISIONS: tuple[Precision, ...] = ("fp32", "fp16", "bf16", "int8", "fp8")


class Section(BaseModel):
    """Frozen, and strict about keys. An attribute's docstring is its help in the schema and the manual."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _as_people_type(cls, value: Any, info: ValidationInfo) -> Any:
        """Takes an empty key as its default, a choice in any case, and one item in place of a list."""
        field = cls.model_fields[info.field_name or ""]
        if value is None:
            return value if field.is_required() else field.get_default(call_default_factory=True)
        kinds = [kind for kind in alternatives(field.annotation) if kind is not type(None)]
        if isinstance(value, bool) and all(kind in (int, float) for kind in kinds):
            raise ValueError("must be a number")
        if isinstance(value, str):
            choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
            value = next((choice for choice in choices if _folded(str(choice)) == _folded(value)), value)
        if isinstance(value, (str, int, float)) and all(get_args(kind)[1:] == (...,) for kind in kinds):
            return (value,)
        return value


def _folded(word: str) -> str:
    return word.strip().lower().replace("_", "-")


def alternatives(annotation: Any) -> list[Any]:
    """The plain types behind unions and `Annotated`."""
    if get_origin(annotation) is Annotated:
        return alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in alternatives(member)]
    return [annotation]


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_spelling = {_folded(choice): choice for choice in choices}
    found = difflib.get_close_matches(_folded(word[:200]), by_spelling, n=1, cutoff=cutoff)
    return by_spelling[found[0]] if found else None


def _portable_path(value: Any) -> Any:
    if hasattr(value, "__fspath__") or type(value) is int:
        value = str(value)
    if not isinstance(value, str):
        return value
    if re.search(r"[\x00-\x1f\x85\xa0\u2028\u2029]", value):
        raise ValueError("holds a control character: in double quotes a backslash starts an escape, so write / instead")
    if not value.strip():
        raise ValueError("is empty")
    return value.strip().replace("\\", "/")


def is_code_name(text: str) -> bool:
    """Whether this reads as `FILE.py:NAME` or `package.module:NAME`."""
    module, _, name = text.rpartition(":")
    dotted = [name] if module.endswith(".py") else [name, module]
    return all(part.isidentifier() for path in dotted for part in path.split("."))


def _code_name(value: Any) -> Any:
    value = _portable_path(value)
    if isinstance(value, str):
        value = re.sub(r"\s*::?\s*(?=[\w.]+$)", ":", value.removesuffix("()"))
        if not is_code_name(value):
            module, _, name = value.rpartition(".")
            guess = f", such as {module}:{name}" if name != "py" and is_code_name(f"{module}:{name}") else ""
            raise ValueError(f"must be FILE.py:NAME or package.module:NAME{guess}")
    return value


PathText = Annotated[str, BeforeValidator(_portable_path)]
"""A path as typed, with forward slashes. `Config.path` resolves it."""
CodeName = Annotated[str, BeforeValidator(_code_name)]
"""`FILE.py:NAME` or `package.module:NAME`. `user_code.resolve` imports it."""
