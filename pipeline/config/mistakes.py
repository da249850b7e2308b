"""Turns pydantic's errors into messages at the config's own lines."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError

from ..errors import Diagnostic
from .base import alternatives, nearest
from .document import Keys, YamlDocument
from .top_level import ConfigFile

# What other tools call our keys.
_SYNONYMS = {
    **dict.fromkeys(("checkpoint", "ckpt", "state_dict"), "weights"),
    **dict.fromkeys(("class", "module", "arch", "_target_"), "factory"),
    **dict.fromkeys(("dynamic_axes", "dynamic_shapes", "profile"), "dims"),
    **dict.fromkeys(("fp16", "int8", "half"), "precision"),
    "size": "shape",
    "params": "kwargs",
    "dataset": "data",
    "folder": "images",
    "path": "file",
    **dict.fromkeys(("conf", "conf_thres", "confidence", "score_threshold"), "score"),
    **dict.fromkeys(("iou_thres", "iou_threshold"), "iou"),
    **dict.fromkeys(("max_det", "keep_top_k"), "max_detections"),
    **dict.fromkeys(("nc", "num_classes"), "classes"),
}
_EXPECTED = {
    **dict.fromkeys(("dict_type", "model_type", "model_attributes_type"), "must be a mapping of keys to values"),
    **dict.fromkeys(("tuple_type", "list_type"), "must be a list"),
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "must be a whole number"),
    **dict.fromkeys(("float_type", "float_parsing"), "must be a number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "must be true or false"),
    "string_type": "must be text",
    "string_pattern_mismatch": "is not a valid name",
}


def diagnose(error: ValidationError, document: YamlDocument) -> list[Diagnostic]:
    found: dict[Keys, Diagnostic] = {}
    suggested: set[Keys] = set()
    details = sorted(error.errors(include_url=False), key=lambda detail: detail["type"] == "missing")
    for detail in details:
        keys, owner = _follow(detail["loc"])
        if detail["type"] in ("extra_forbidden", "invalid_key") and owner:
            found[keys], meant = _unknown_key(keys, owner, document)
            suggested.add((*keys[:-1], meant))
        elif keys not in suggested:
            found.setdefault(keys, _wrong_value(keys, detail, document))
    # Each member of a union complains. The one that got furthest is the one that was meant.
    parents = {keys[:length] for keys in found for length in range(len(keys))}
    return [diagnostic for keys, diagnostic in found.items() if keys not in parents]


def _follow(location: tuple[int | str, ...]) -> tuple[Keys, type[BaseModel] | None]:
    """The keys in a location, without the labels of union members, and the section that holds the last."""
    keys: list[str] = []
    kinds: list[Any] = [ConfigFile]
    owner, expects_label = None, False
    for step in location:
        if expects_label or step == "[key]":
            expects_label = False
            continue
        keys.append(str(step))
        owner = next(filter(_is_section, kinds), None)
        if owner and isinstance(step, str):
            inner = [owner.model_fields[step].annotation] if step in owner.model_fields else []
        else:
            inner = [get_args(kind)[1 if get_origin(kind) is dict else 0] for kind in kinds if get_args(kind)][:1]
        kinds = [kind for annotation in inner for kind in alternatives(annotation) if kind is not type(None)]
        expects_label = len(kinds) > 1
    return tuple(keys), owner


def _is_section(kind: Any) -> bool:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel)


def sections(section: type[BaseModel] = ConfigFile, path: str = "") -> Iterator[tuple[str, type[BaseModel]]]:
    """Every section with the prefix of its keys, such as `model.` or `inputs.NAME.`."""
    yield path, section
    for name, field in section.model_fields.items():
        for kind in alternatives(field.annotation):
            named = get_origin(kind) is dict
            for inner in filter(_is_section, alternatives(get_args(kind)[1]) if named else [kind]):
                yield from sections(inner, f"{path}{name}.NAME." if named else f"{path}{name}.")


def _unknown_key(keys: Keys, owner: type[BaseModel], document: YamlDocument) -> tuple[Diagnostic, str]:
    key, valid, where = keys[-1], list(owner.model_fields), document.where(*keys)
    synonym = _SYNONYMS.get(key.lower())
    meant = synonym if synonym in valid else nearest(key.partition(":")[0], valid)
    homes = [path.rstrip(".") for path, section in sections() if key in section.model_fields]
    if ":" in key:
        advice = "put a space after the colon"
    elif key.rstrip(")").isdigit() and where and "(" in where.text:
        advice = "write a list in square brackets: [1, 3, 224, 224]"
    elif homes and not nearest(key, valid, cutoff=0.85):
        advice = f"`{key}` belongs " + (f"under `{homes[0]}`" if homes[0] else "at the top level, not indented")
    elif meant:
        advice = f"did you mean `{meant}`?"
    else:
        advice = f"the nearest valid key is `{nearest(key, valid, cutoff=0)}`" if valid else ""
    inside = f" in `{'.'.join(keys[:-1])}`" if keys[:-1] else ""
    notes = () if meant or homes or not valid else (f"the keys here are {', '.join(valid)}",)
    return Diagnostic(f"unknown key `{key[:80]}`{inside}", where, notes, advice), meant or ""


def _wrong_value(keys: Keys, detail: Mapping[str, Any], document: YamlDocument) -> Diagnostic:
    kind, given, where = detail["type"], detail["input"], document.where(*keys)
    subject = f"`{'.'.join(keys)}`" if keys else "the config"
    if kind == "missing":
        return Diagnostic(f"{subject} is missing", where)
    if kind == "value_error":
        reason = str(detail["ctx"]["error"])
        separator = ": " if reason.startswith(("`", "'")) else " "
        return Diagnostic(f"{subject}{separator}{reason}", where)
    if kind == "too_short" and not given:
        return Diagnostic(f"{subject} is empty", where)
    if given is None:
        return Diagnostic(f"{subject} has no value", where, help="give one, or indent the lines that belong to it")
    advice = ""
    if kind == "literal_error":
        meant = nearest(str(given), re.findall("'([^']*)'", detail["ctx"]["expected"]))
        advice = f"did you mean `{meant}`?" if meant else ""
    elif isinstance(given, str) and re.fullmatch(r"-?\d+,\d+", given):
        advice = "write decimals with a point, and large numbers with no separator"
    elif isinstance(given, str) and re.search("[“”‘’]", given):
        advice = "use straight quotes"
    expected = _EXPECTED.get(kind) or re.sub(r"^\w+ should| after validation", "", detail["msg"])
    expected = f"must{expected}" if expected.startswith(" ") else expected
    shown = "a mapping" if isinstance(given, dict) else "a list" if isinstance(given, list) else repr(given)[:80]
    return Diagnostic(
        f"{subject} {expected}" + ("" if kind.startswith("too_") else f", not {shown}"), where, help=advice
    )
