"""Reads YAML into plain values, remembering the line of each, within fixed limits."""

from __future__ import annotations

import ast
import codecs
import re
from collections.abc import Iterator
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
_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map", "python/tuple")}
_ENCODINGS = ((codecs.BOM_UTF32_LE, "utf-32"), (codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16"))


@dataclass
class Document:
    file: str
    text: list[str]
    value: Any = None
    lines: dict[Keys, int] = field(default_factory=dict)
    slips: list[Diagnostic] = field(default_factory=list)

    def at(self, line: int) -> SourceLine:
        return SourceLine(self.file, line, self.text[line - 1].rstrip()[:200] if line <= len(self.text) else "")

    def where(self, *keys: str | int) -> SourceLine | None:
        """The line of a key, or of the nearest key above it that the file holds."""
        path = tuple(map(str, keys))
        found = (self.lines.get(path[:length]) for length in range(len(path), -1, -1))
        return next((self.at(line) for line in found if line), None)


def read_document(path: Path) -> Document:
    text = _read_text(path)
    document = Document(path.name, text.split("\n"))
    try:
        _Builder(document, yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))).build()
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
    encoding = next((name for mark, name in _ENCODINGS if raw.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and b"\0" in raw:
        raise InputError(Diagnostic(f"{path} is not a text file", help="give a YAML config; `pth2trt init` writes one"))
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES // 1024} KiB, the limit for a config")
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    # Text copied from a web page brings Markdown fences, and no-break and zero-width spaces that cannot be seen.
    text = re.sub(r"(?m)^```\w* *$", "", re.sub(r"\r\n?", "\n", text))
    return text.translate({0xA0: " ", 0x200B: None, 0xFEFF: None}).rstrip("\x1a")


def _syntax_error(document: Document, error: yaml.YAMLError) -> Diagnostic:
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


@dataclass
class _Node:
    value: Any
    lines: dict[Keys, int]
    """Of everything inside it."""


class _Builder:
    """Works from the parser's events, so that a limit stops it before anything large is built."""

    def __init__(self, document: Document, events: Iterator[Any]) -> None:
        self._document = document
        self._events = events
        self._anchors: dict[str, _Node] = {}
        self._count = 0

    def build(self) -> None:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                node = self._node(event, 0)
                if node.value is not None and self._document.value is not None:
                    raise self._error(event, "a config is one YAML document, and a second one starts here")
                if node.value is not None:
                    self._document.value, self._document.lines = node.value, {(): _line(event), **node.lines}

    def _error(self, event: Any, message: str, advice: str = "") -> InputError:
        return InputError(Diagnostic(message, self._document.at(_line(event)), help=advice))

    def _node(self, event: Any, depth: int) -> _Node:
        if isinstance(event, yaml.AliasEvent):
            if (node := self._anchors.get(event.anchor or "")) is None:
                advice = "define the anchor above its use, or put text that starts with * in quotes"
                raise self._error(event, f"the alias *{event.anchor} has no finished anchor", advice)
            self._spend(event, len(node.lines) + 1, depth + max(map(len, node.lines), default=0))
            return node
        self._spend(event, 1, depth)
        if event.tag not in (None, "!", *_TAGS):
            raise self._error(event, f"the YAML tag {event.tag} is not supported", "write a plain value")
        if isinstance(event, yaml.ScalarEvent):
            is_text = event.tag.endswith(":str") if event.tag else bool(event.style)
            node = _Node(event.value if is_text else plain_value(event.value), {})
        else:
            node = self._mapping(depth) if isinstance(event, yaml.MappingStartEvent) else self._sequence(depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _spend(self, event: Any, values: int, depth: int) -> None:
        self._count += values
        if depth > MAX_DEPTH:
            raise self._error(event, _TOO_DEEP)
        if self._count > MAX_VALUES:
            raise self._error(event, f"with its aliases expanded the config passes the limit of {MAX_VALUES:,} values")

    def _sequence(self, depth: int) -> _Node:
        node = _Node([], {})
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            item = self._node(event, depth + 1)
            _note_lines(node, str(len(node.value)), _line(event), item)
            node.value.append(item.value)
        return node

    def _mapping(self, depth: int) -> _Node:
        node, merged = _Node({}, {}), []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(event, "a key must be a plain name", "look for a doubled brace or a missing key")
            key = int(event.value) if re.fullmatch("[0-9]{1,18}", event.value) and not event.style else event.value
            start = next(self._events)
            item = self._node(start, depth + 1)
            if key == "<<":
                merged += self._merged(event, item)
                # Kept so that an alias of this mapping is charged for what was merged into it.
                _note_lines(node, f"<<{len(merged)}", _line(event), item)
            elif first := node.lines.get((str(key),)):
                message = f"the key `{key}` is repeated: it is also on line {first}"
                self._document.slips.append(Diagnostic(message, self._document.at(_line(event)), help="keep one"))
            else:
                # A name such as 1.10 or 007 is text, however much it looks like a number.
                as_typed = depth == 0 and key == "name" and isinstance(start, yaml.ScalarEvent) and start.value
                node.value[key] = as_typed or item.value
                _note_lines(node, str(key), _line(event), item)
        for mapping in merged:
            node.value.update({key: value for key, value in mapping.items() if key not in node.value})
        return node

    def _merged(self, event: Any, item: _Node) -> list[dict[Any, Any]]:
        mappings = item.value if isinstance(item.value, list) else [item.value]
        if not all(isinstance(mapping, dict) for mapping in mappings):
            raise self._error(event, "`<<` takes a mapping, or a list of them")
        return mappings


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _note_lines(parent: _Node, key: str, line: int, child: _Node) -> None:
    parent.lines[(key,)] = line
    parent.lines.update({(key, *keys): inner for keys, inner in child.lines.items()})
