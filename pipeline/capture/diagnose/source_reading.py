"""What the text of the model's source says about a line, where tracing can tell nothing."""

from __future__ import annotations

import ast
import functools
import linecache
import re
from collections.abc import Iterable, Iterator
from types import FrameType

_MESSAGE_CALL = re.compile(r"print|assert|check|warn|log(ger|ging)?\.")


def is_check(file: str, line: int) -> bool:
    """Whether it is the test of `assert …` or `if …: raise`, whose value never reaches an output."""
    checks = (
        node.test
        for node in nodes_of(file)
        if isinstance(node, ast.Assert) or (isinstance(node, ast.If) and isinstance(node.body[-1], ast.Raise))
    )
    return _spans(checks, line)


def failed_test(file: str, line: int) -> str:
    """What was tested, if the line is an `assert` or a `raise` under an `if`."""
    for node in nodes_of(file):
        if isinstance(node, ast.Assert) and _spans([node], line):
            return ast.unparse(node.test)
        if isinstance(node, ast.If) and _spans([x for x in node.body + node.orelse if isinstance(x, ast.Raise)], line):
            return ast.unparse(node.test)
    return ""


def is_message(file: str, line: int) -> bool:
    """Whether it only prints, logs or raises."""
    messages = (
        node
        for node in nodes_of(file)
        if isinstance(node, (ast.Assert, ast.Raise))
        or (isinstance(node, ast.Call) and _MESSAGE_CALL.search(ast.unparse(node.func)))
    )
    return _spans(messages, line)


def handler_line(frame: FrameType, line: int, kinds: tuple[type[BaseException], ...]) -> int | None:
    """The `except` or `suppress` that would swallow one of these errors, at a line of a running function."""
    around = (
        node
        for node in nodes_of(frame.f_code.co_filename)
        if isinstance(node, (ast.Try, ast.With))
        and node.lineno >= frame.f_code.co_firstlineno
        and _spans(node.body, line)
    )
    for node in sorted(around, key=lambda node: -node.lineno):
        for number, caught, passes_on in _handlers_of(node):
            if caught is None or _covers(caught, frame, kinds):
                if not passes_on:
                    return number
                break
    return None


def _handlers_of(node: ast.Try | ast.With) -> Iterator[tuple[int, ast.expr | None, bool]]:
    """Each one's line, what it catches, and whether it passes the error on, or all but a lack of memory."""
    if isinstance(node, ast.With):
        calls = (item.context_expr for item in node.items if isinstance(item.context_expr, ast.Call))
        caught = (each for call in calls if ast.unparse(call.func).endswith("suppress") for each in call.args)
        yield from ((node.lineno, each, False) for each in caught)
        return
    for handler in node.handlers:
        raises = any(isinstance(each, ast.Raise) for each in ast.walk(handler))
        for_memory = raises and "memory" in ast.unparse(handler).lower()
        yield handler.lineno, handler.type, isinstance(handler.body[-1], ast.Raise) or for_memory


def _covers(caught: ast.expr, frame: FrameType, kinds: tuple[type[BaseException], ...]) -> bool:
    try:
        classes = eval(ast.unparse(caught), frame.f_globals, frame.f_locals)
        return any(issubclass(kind, classes) for kind in kinds)
    except Exception:
        return False  # Python could not catch anything with it either


def numbers_in(file: str) -> set[int]:
    return {int(digits) for digits in re.findall(r"\d{1,9}", "".join(linecache.getlines(file)))}


@functools.lru_cache(maxsize=16)
def nodes_of(file: str) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse("".join(linecache.getlines(file)))))
    except SyntaxError:
        return []


def _spans(nodes: Iterable[ast.expr | ast.stmt], line: int) -> bool:
    return any(node.lineno <= line <= (node.end_lineno or node.lineno) for node in nodes)
