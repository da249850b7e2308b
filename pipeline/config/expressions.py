"""The arithmetic of a config: sizes such as `height/8`, and constraints such as `past + new <= 448`."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, reduce
from typing import Any

_OPERATORS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.And: operator.and_,
    ast.Or: operator.or_,
}
_IN_A_SIZE = (ast.BinOp, ast.Name, ast.Load, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv)


def _tree(text: str) -> ast.expr | None:
    try:
        return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _is_arithmetic(tree: ast.expr, *further: type[ast.AST]) -> bool:
    return all(
        type(node.value) is int if isinstance(node, ast.Constant) else isinstance(node, _IN_A_SIZE + further)
        for node in ast.walk(tree)
    )


def _is_condition(tree: ast.expr) -> bool:
    if isinstance(tree, ast.BoolOp):
        return all(map(_is_condition, tree.values))
    return (
        isinstance(tree, ast.Compare)
        and all(type(comparison) in _OPERATORS for comparison in tree.ops)
        and all(_is_arithmetic(side, ast.Mod) for side in (tree.left, *tree.comparators))
    )


@lru_cache(maxsize=1024)
def parse_size(text: str) -> ast.expr:
    if (tree := _tree(text)) is None:
        raise ValueError(f"{text!r} is not a size")
    if not _is_arithmetic(tree):
        raise ValueError(f"{text!r} is not a size: use names, whole numbers and + - * /")
    return tree


@lru_cache(maxsize=1024)
def parse_constraint(text: str) -> ast.expr:
    if (tree := _tree(text)) is None or not _is_condition(tree):
        raise ValueError(
            f"`{text}` is not a constraint: compare names, whole numbers and + - * / % by <= < >= > == or !=, "
            "as in `past + new <= 448`"
        )
    return tree


def names_of(tree: ast.expr) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def names_in(size: int | str) -> set[str]:
    """The dimensions that a size depends on. Raises ValueError when it is not a size."""
    return set() if isinstance(size, int) else names_of(parse_size(size))


def comparisons(node: ast.Compare) -> list[tuple[ast.expr, ast.cmpop, ast.expr]]:
    """`a < b <= c` as `a < b` and `b <= c`."""
    return list(zip([node.left, *node.comparators], node.ops, node.comparators, strict=False))


def value_of(node: ast.expr, sizes: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](value_of(node.left, sizes), value_of(node.right, sizes))
    if isinstance(node, ast.BoolOp):
        return reduce(_OPERATORS[type(node.op)], (value_of(part, sizes) for part in node.values))
    if isinstance(node, ast.Compare):
        links = (_OPERATORS[type(op)](value_of(a, sizes), value_of(b, sizes)) for a, op, b in comparisons(node))
        return reduce(operator.and_, links)
    return sizes[node.id] if isinstance(node, ast.Name) else ast.literal_eval(node)


def evaluate(size: int | str, sizes: Mapping[str, Any]) -> Any:
    """The value of `3`, `height` or `height/8`. Division rounds down. Works on ints, arrays and symbols."""
    return size if isinstance(size, int) else value_of(parse_size(size), sizes)


def holds(constraint: str, sizes: Mapping[str, Any]) -> Any:
    """Works on ints, arrays and symbols."""
    return value_of(parse_constraint(constraint), sizes)


def slacks(constraint: str, sizes: Mapping[str, Any]) -> Iterator[Any]:
    """Terms that are not negative wherever the constraint holds: `448 - (past + new)` for `past + new <= 448`."""
    waiting = [parse_constraint(constraint)]
    for node in waiting:
        if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
            waiting += node.values
        for left, op, right in comparisons(node) if isinstance(node, ast.Compare) else ():
            gap, strict = value_of(right, sizes) - value_of(left, sizes), int(isinstance(op, (ast.Lt, ast.Gt)))
            if isinstance(op, (ast.Lt, ast.LtE, ast.Eq)):
                yield gap - strict
            if isinstance(op, (ast.Gt, ast.GtE, ast.Eq)):
                yield -gap - strict
