"""Writes docs/pth2trt.schema.json and the key tables of docs/config.md: python tests/support/config_reference.py"""

import json
import re
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pth2trt.pipeline.config.base import Section, alternatives
from pth2trt.pipeline.config.inputs_section import DTYPE_ALIASES
from pth2trt.pipeline.config.mistakes import sections
from pth2trt.pipeline.config.postprocess_section import FORMAT_ALIASES
from pth2trt.pipeline.config.top_level import PRECISION_ALIASES, ConfigFile

DOCS = Path(__file__).parents[2] / "docs"
SCHEMA, PAGE = DOCS / "pth2trt.schema.json", DOCS / "config.md"
NAMES = {int: "integer", float: "number", str: "text", bool: "boolean", Any: "any value"}


_TEXT = {"type": "string"}
_WHOLE = {"type": "integer"}
_SHAPE = {"type": "array", "items": {"type": ["integer", "string"]}}
_FRACTION = {"type": "string", "pattern": "^[0-9.]+ */ *[0-9.]+$"}
_FRAME_TYPES = ("uint8", "float16", "float32")
# Pydantic describes values as they are once they are read. These are the other ways in which they may be written.
_SHORT_FORMS = {
    "ModelSettings": [_TEXT],
    "DataSettings": [_TEXT, {"type": "array", "items": _TEXT}],
    "InputSettings": [_TEXT, _SHAPE],
    "DimSettings": [_WHOLE, {"type": "array", "items": _WHOLE, "minItems": 2, "maxItems": 4}],
    "InputSettings.shape": [_TEXT],
    "InputSettings.dtype": [{"enum": list(DTYPE_ALIASES)}],
    "DataSettings.images": [_TEXT],
    "DataSettings.scale": [_FRACTION],
    "PreprocessSettings.scale": [_FRACTION],
    "PreprocessSettings.dtype": [{"enum": [word for word, name in DTYPE_ALIASES.items() if name in _FRAME_TYPES]}],
    "NmsSettings.format": [{"enum": list(FORMAT_ALIASES)}],
    "ConfigFile.outputs": [_TEXT],
}


def type_text(annotation):
    texts = []
    for kind in alternatives(annotation):
        if get_origin(kind) is Literal:
            texts.append(", ".join(f"`{choice}`" for choice in get_args(kind)))
        elif get_origin(kind) is tuple:
            texts.append(f"list of {type_text(get_args(kind)[0])}")
        elif get_origin(kind) is dict or (isinstance(kind, type) and issubclass(kind, Section)):
            texts.append("mapping")
        elif kind is not type(None):
            texts.append(NAMES[kind])
    return " or ".join(dict.fromkeys(texts)).replace("integer or number", "number")


def default_text(field):
    if field.is_required():
        return "required"
    if field.default_factory or field.default in (None, ()):
        return ""
    return f"`{json.dumps(field.default).replace(chr(34), '')}`"


def table(top):
    """One section's keys, with those of the sections inside it."""
    rows = ["| key | type | default | meaning |", "|---|---|---|---|"]
    for prefix, section in sections():
        if prefix.partition(".")[0] == top:
            for name, field in section.model_fields.items():
                meaning = " ".join((field.description or "").split()).replace("|", "\\|")
                key = f"{prefix}{name}".removeprefix(f"{top}.").removeprefix("NAME.")
                rows.append(f"| `{key}` | {type_text(field.annotation)} | {default_text(field)} | {meaning} |")
    return "\n".join(rows)


def page():
    tables = re.compile(r"(<!-- keys: ?(\w*) -->\n)(\|.*\n)*")
    return tables.sub(lambda found: f"{found[1]}{table(found[2])}\n", PAGE.read_text(encoding="utf-8"))


def json_schema():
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


def _as_written(name, section):
    properties = {}
    for key, value in section.get("properties", {}).items():
        forms = list(_SHORT_FORMS.get(f"{name}.{key}", []))
        item = value.get("items")
        forms += [item] if item and item.get("type") != "object" and key != "shape" else []
        forms += [{"type": "null"}] if "$ref" in value else []
        properties[key] = _or(value, forms)
    return _or({**section, "properties": properties}, _SHORT_FORMS.get(name, []))


def _or(schema, forms):
    notes = {key: schema[key] for key in ("description", "default") if key in schema}
    rules = {key: value for key, value in schema.items() if key not in (*notes, "title")}
    return {**notes, "anyOf": [*rules.get("anyOf", [rules]), *forms]} if forms else {**notes, **rules}


def schema():
    return json.dumps(json_schema(), indent=1, sort_keys=True) + "\n"


if __name__ == "__main__":
    SCHEMA.write_text(schema(), encoding="utf-8")
    PAGE.write_text(page(), encoding="utf-8")
