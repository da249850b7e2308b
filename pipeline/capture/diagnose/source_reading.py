"""What the text of the model's source says about a line, where tracing can tell nothing."""

from __future__ import annotations

import ast
import functools
import linecache
import re
from collections.abc import Iterable

_MESSAGE_CALL = re.compile(r"print|assert|check|warn|log(ger|ging)?\.")


def is_check(file: str, line: int) -> bool:
    """Whether it is the test of `assert …` or `if …: raise`, whose value never reaches an output."""
    checks = (
        node.test
        for node in _nodes(file)
        if isinstance(node, ast.Assert) or (isinstance(node, ast.If) and isinstance(node.body[-1], ast.Raise))
    )
    return _spans(checks, line)


def is_message(file: str, line: int) -> bool:
    """Whether it only prints, logs or raises."""
    messages = (
        node
        for node in _nodes(file)
        if isinstance(node, (ast.Assert, ast.Raise))
        or (isinstance(node, ast.Call) and _MESSAGE_CALL.search(ast.unparse(node.func)))
    )
    return _spans(messages, line)


def numbers_in(file: str) -> set[int]:
    return {int(digits) for digits in re.findall(r"\d{1,9}", "".join(linecache.getlines(file)))}


@functools.lru_cache(maxsize=16)
def _nodes(file: str) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse("".join(linecache.getlines(file)))))
    except SyntaxError:
        return []


def _spans(nodes: Iterable[ast.expr | ast.stmt], line: int) -> bool:
    return any(node.lineno <= line <= (node.end_lineno or node.lineno) for node in nodes)
