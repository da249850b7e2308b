"""Reads an `if` that skips work when a selection is empty, from the model's source."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from ..diagnose.source_reading import nodes_of

_TRUE_WHEN_BUSY = {
    (ast.Gt, 0): True,
    (ast.NotEq, 0): True,
    (ast.GtE, 1): True,
    (ast.Eq, 0): False,
    (ast.LtE, 0): False,
    (ast.Lt, 1): False,
}
_LOOPS = (ast.For, ast.While)


@dataclass(frozen=True)
class Skip:
    busy_side: bool
    """The value of the condition, under any `not`, when the selection holds something."""
    lines: range
    """Those that run only then."""


def skip_at(file: str, line: int) -> Skip | None:
    tests = (node for node in nodes_of(file) if isinstance(node, ast.If) and line in _lines(node.test))
    if (statement := next(tests, None)) is None:
        return None
    test, is_negated = statement.test, False
    while isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        test, is_negated = test.operand, not is_negated
    if (busy_side := _busy_side(test)) is None:
        return None
    busy, idle = (statement.body, statement.orelse) if busy_side != is_negated else (statement.orelse, statement.body)
    first = busy[0].lineno if busy else _lines(statement).stop
    if all(isinstance(each, ast.Pass) for each in idle):
        stop = _lines(busy[-1]).stop if busy else first
    elif len(idle) == 1 and isinstance(idle[0], (ast.Continue, ast.Return)):
        kinds = _LOOPS if isinstance(idle[0], ast.Continue) else (ast.FunctionDef,)
        around = [node for node in nodes_of(file) if isinstance(node, kinds) and line in _lines(node)]
        stop = _lines(max(around, key=lambda node: node.lineno).body[-1]).stop
    else:
        return None
    return None if acts_in_python(file, range(first, stop)) else Skip(busy_side, range(first, stop))


def loop_body_at(file: str, line: int) -> range | None:
    """The lines of the `for` that takes its items on this line."""
    loops = (node for node in nodes_of(file) if isinstance(node, ast.For) and node.lineno <= line < node.body[0].lineno)
    return next((range(loop.body[0].lineno, _lines(loop.body[-1]).stop) for loop in loops), None)


def acts_in_python(file: str, lines: range) -> bool:
    """Whether the lines count their passes or end the loop, of which a graph shows nothing."""
    return any(
        isinstance(node, ast.Break) or (isinstance(node, ast.AugAssign) and _counts(node))
        for node in nodes_of(file)
        if isinstance(node, ast.stmt) and node.lineno in lines
    )


def _counts(statement: ast.AugAssign) -> bool:
    return isinstance(statement.value, ast.Constant) and not isinstance(statement.target, ast.Subscript)


def _busy_side(test: ast.expr) -> bool | None:
    """None where it is no test for emptiness, such as a comparison with a capacity."""
    if not isinstance(test, ast.Compare):
        return True if isinstance(test, (ast.Call, ast.Name, ast.Subscript)) else None
    if len(test.ops) > 1:
        return None
    comparison, other = type(test.ops[0]), test.comparators[0]
    if isinstance(other, ast.Constant):
        return _TRUE_WHEN_BUSY.get((comparison, other.value)) if isinstance(other.value, int) else None
    is_of_two_ends = isinstance(test.left, ast.Name) and isinstance(other, ast.Name)
    return _TRUE_WHEN_BUSY[comparison, 0] if is_of_two_ends and comparison in (ast.Eq, ast.NotEq) else None


def _lines(node: ast.stmt | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)
