"""The config's JSON Schema, for editors."""

from __future__ import annotations

from typing import Any

from .inputs_section import DTYPE_ALIASES
from .top_level import PRECISION_ALIASES, ConfigFile

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}
_WHOLE: Schema = {"type": "integer"}
_SHAPE: Schema = {"type": "array", "items": {"type": ["integer", "string"]}}
# Pydantic describes values as they are once they are read. These are the other ways in which they may be written.
_SHORT_FORMS: dict[str, list[Schema]] = {
    "ModelSettings": [_TEXT],
    "DataSettings": [_TEXT, {"type": "array", "items": _TEXT}],
    "InputSettings": [_TEXT, _SHAPE],
    "DimSettings": [_WHOLE, {"type": "array", "items": _WHOLE, "minItems": 2, "maxItems": 4}],
    "InputSettings.shape": [_TEXT],
    "InputSettings.dtype": [{"enum": list(DTYPE_ALIASES)}],
    "DataSettings.images": [_TEXT],
    "DataSettings.scale": [{"type": "string", "pattern": "^[0-9.]+ */ *[0-9.]+$"}],
    "ConfigFile.outputs": [_TEXT],
}


def json_schema() -> Schema:
    schema = ConfigFile.model_json_schema()
    precisions = schema["properties"]["precision"]["items"]["enum"]
    precisions += [word.upper() for word in precisions] + [word for word in PRECISION_ALIASES if not word.isdigit()]
    schema["properties"]["$schema"] = _TEXT
    definitions = {name: _as_written(name, section) for name, section in schema.pop("$defs").items()}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **_as_written("ConfigFile", schema),
        "title": "pth2trt config",
        "$defs": definitions,
    }


def _as_written(name: str, section: Schema) -> Schema:
    properties = {}
    for key, value in section.get("properties", {}).items():
        forms = list(_SHORT_FORMS.get(f"{name}.{key}", []))
        item = value.get("items")
        forms += [item] if item and item.get("type") != "object" and key != "shape" else []
        forms += [{"type": "null"}] if "$ref" in value else []
        properties[key] = _or(value, forms)
    return _or({**section, "properties": properties}, _SHORT_FORMS.get(name, []))


def _or(schema: Schema, forms: list[Schema]) -> Schema:
    notes: Schema = {key: schema[key] for key in ("description", "default") if key in schema}
    rules = {key: value for key, value in schema.items() if key not in (*notes, "title")}
    return {**notes, "anyOf": [*rules.get("anyOf", [rules]), *forms]} if forms else {**notes, **rules}
