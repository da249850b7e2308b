"""Reads YAML into plain values, remembering the line of each, within fixed limits."""

from __future__ import annotations

import ast
import codecs
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from ..errors import Diagnostic, InputError, SourceLine

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 20_000
"""Counted with every alias expanded."""

Keys = tuple[str, ...]

_TOO_DEEP = f"the config is nested more than {MAX_DEPTH} levels deep, which is the limit"
_WORDS: dict[str, Any] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL", "None")),
    **{case(word): True for word in ("true", "yes", "on") for case in (str.lower, str.title, str.upper)},
    **{case(word): False for word in ("false", "no", "off") for case in (str.lower, str.title, str.upper)},
}
_INTEGER = re.compile(r"[-+]?[0-9]+(_[0-9]+)*")
_FLOAT = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_STRING = "tag:yaml.org,2002:str"
_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map", "python/tuple")}
_AS_WINDOWS_1252 = "pth2trt.windows-1252"
"""For bytes that are not Unicode. A library that guesses encodings misreads some short UTF-8 files."""


def _as_windows_1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_AS_WINDOWS_1252, _as_windows_1252)


@dataclass
class YamlDocument:
    file: str
    text: list[str]
    value: Any = None
    lines: dict[Keys, int] = field(default_factory=dict)
    mistakes: list[Diagnostic] = field(default_factory=list)

    def at(self, line: int) -> SourceLine:
        return SourceLine(self.file, line, self.text[line - 1].rstrip()[:200] if line <= len(self.text) else "")

    def where(self, *keys: str | int) -> SourceLine | None:
        """The line of a key, or of the nearest key above it that the file holds."""
        path = tuple(map(str, keys))
        found = (self.lines.get(path[:length]) for length in range(len(path), -1, -1))
        return next((self.at(line) for line in found if line), None)


def read_document(path: Path) -> YamlDocument:
    text = _read_text(path)
    document = YamlDocument(path.name, text.split("\n"))
    values = _Values(document)
    try:
        for root in yaml.compose_all(text, _Composer):
            values.read_root(root)
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    except yaml.YAMLError as error:
        raise InputError(_syntax_error(document, error)) from None
    return document


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            raw = stream.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise InputError(Diagnostic(f"there is no config at {path}", help="`pth2trt init` writes one")) from None
    except OSError as error:
        raise InputError(f"cannot read the config {path}: {error.strerror}") from None
    text = raw.decode(json.detect_encoding(raw), errors=_AS_WINDOWS_1252)  # YAML and JSON allow the same encodings
    if "\0" in text:
        raise InputError(Diagnostic(f"{path} is not a text file", help="give a YAML config; `pth2trt init` writes one"))
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES // 1024} KiB, the limit for a config")
    # Text copied from a web page brings Markdown fences, and no-break and zero-width spaces that cannot be seen.
    text = re.sub(r"(?m)^```\w* *$", "", re.sub(r"\r\n?", "\n", text))
    return text.translate({0xA0: " ", 0x200B: None, 0xFEFF: None}).rstrip("\x1a")


def _syntax_error(document: YamlDocument, error: yaml.YAMLError) -> Diagnostic:
    problem = getattr(error, "problem", None) or getattr(error, "reason", "it cannot be read")
    opened, mark = getattr(error, "context_mark", None), getattr(error, "problem_mark", None)
    unclosed = opened and re.search("flow|quoted|simple key", getattr(error, "context", None) or "")
    mark = opened if unclosed else mark
    control = (number for number, line in enumerate(document.text, 1) if re.search(r"[\0-\10\13-\37\177-\237]", line))
    where = document.at(min(mark.line + 1, len(document.text)) if mark else next(control, 1))
    if "nesting depth" in problem:  # The parser reads ahead, and may meet its own limit before we see ours.
        return Diagnostic(_TOO_DEEP, where)
    if re.match(r" *\t", where.text):
        advice = "indent with spaces: YAML does not allow tabs"
    elif "escape" in problem or "hexdecimal" in problem or "hexadecimal" in problem:
        advice = "in double quotes a backslash starts an escape: write the path with / or without the quotes"
    elif re.search(r":\s+\*", where.text):
        advice = 'put a value that starts with * in quotes: "*.npz"'
    elif re.search(r"\w:[^\s/\\]", where.text) and "expected ':'" in problem:
        advice = "put a space after the colon"
    else:
        advice = "check the indentation, and that each bracket and quote is closed"
    return Diagnostic(f"this is not valid YAML: {problem}", where, help=advice)


def plain_value(text: str) -> Any:
    """An unquoted word. Unlike YAML 1.1, `1e-3` is a number, `010` is ten, and dates and `1:30` stay text."""
    if text in _WORDS:
        return _WORDS[text]
    if len(text) > 400:
        return text
    number = text.replace("\N{MINUS SIGN}", "-")
    if _INTEGER.fullmatch(number):
        return int(number)
    if _FLOAT.fullmatch(number):
        return float(number)
    if re.fullmatch(r"[-+]?\.(inf|nan)", text.lower()):
        return float(text.replace(".", ""))
    if re.fullmatch(r"\([-+\d.eE ]+,[-+\d.eE, ]*\)", text):
        try:
            return list(ast.literal_eval(text))
        except (ValueError, SyntaxError):
            return text
    return text


class _Composer(yaml.composer.Composer, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):  # type: ignore[misc]
    """PyYAML's composer on libyaml's parser. libyaml's own composer crashes on a file that nests without end."""

    def __init__(self, text: str) -> None:
        super(yaml.composer.Composer, self).__init__(text)
        self.anchors = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        if not isinstance(event := self.peek_event(), yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)  # YAML lets an anchor be defined again, and PyYAML does not.
        return super().compose_node(parent, index)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str | None:
        """Quoted text is a string. Any other word is left to `plain_value`."""
        return _STRING if kind is yaml.ScalarNode and not implicit[0] else None


class _Values:
    """Turns nodes into plain values, and enters each one's line in the document."""

    def __init__(self, document: YamlDocument) -> None:
        self._document = document
        self._count = 0

    def read_root(self, node: yaml.Node) -> None:
        if (value := self._value(node, ())) is not None:
            if self._document.value is not None:
                raise self._error(node, "a config is one YAML document, and a second one starts here")
            self._document.value, self._document.lines[()] = value, _line(node)

    def _value(self, node: yaml.Node, keys: Keys) -> Any:
        self._count += 1
        if len(keys) > MAX_DEPTH:
            raise self._error(node, _TOO_DEEP)
        if self._count > MAX_VALUES:
            raise self._error(node, f"with its aliases expanded the config passes the limit of {MAX_VALUES:,} values")
        if node.tag not in (None, *_TAGS):
            raise self._error(node, f"the YAML tag {node.tag} is not supported", "write a plain value")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, keys)
        if isinstance(node, yaml.SequenceNode):
            self._document.lines |= {(*keys, str(index)): _line(item) for index, item in enumerate(node.value)}
            return [self._value(item, (*keys, str(index))) for index, item in enumerate(node.value)]
        # A name such as 1.10 or 007 is text, however much it looks like a number.
        is_text = node.tag == _STRING or (keys == ("name",) and node.value)
        return node.value if is_text else plain_value(node.value)

    def _mapping(self, node: yaml.MappingNode, keys: Keys) -> dict[Any, Any]:
        mapping, merged = {}, []
        first_lines: dict[Keys, int] = {}
        for name, item in node.value:
            if not isinstance(name, yaml.ScalarNode):
                raise self._error(name, "a key must be a plain name", "look for a doubled brace or a missing key")
            key = int(name.value) if re.fullmatch("[0-9]{1,18}", name.value) and not name.style else name.value
            path = (*keys, str(key))
            if key == "<<":
                value = self._value(item, path)
                merged += value if isinstance(value, list) else [value]
                if not all(isinstance(other, dict) for other in merged):
                    raise self._error(name, "`<<` takes a mapping, or a list of them")
            elif path in first_lines:
                message = f"the key `{key}` is repeated: it is also on line {first_lines[path]}"
                self._document.mistakes.append(Diagnostic(message, self._document.at(_line(name)), help="keep one"))
            else:
                first_lines[path] = self._document.lines[path] = _line(name)
                mapping[key] = self._value(item, path)
        for other in merged:
            mapping |= {key: value for key, value in other.items() if key not in mapping}
        return mapping

    def _error(self, node: yaml.Node, message: str, advice: str = "") -> InputError:
        return InputError(Diagnostic(message, self._document.at(_line(node)), help=advice))


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1
