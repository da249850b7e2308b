"""Which variables a loop's body assigns, and which of them it reads first."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These and all below them, except what is inside a function, a class or a comprehension."""
    for node in nodes:
        yield node
        if not isinstance(node, (*FUNCTIONS, *_COMPREHENSIONS, ast.ClassDef)):
            yield from in_scope(ast.iter_child_nodes(node))


def assigned(nodes: Iterable[ast.AST]) -> set[str]:
    return {node.id for node in in_scope(nodes) if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)}


def read(node: ast.AST, apart_from: ast.AST | None = None) -> set[str]:
    if node is apart_from:
        return set()
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    names = {name for child in ast.iter_child_nodes(node) for name in read(child, apart_from)}
    if isinstance(node, _COMPREHENSIONS):
        return names - assigned(each.target for each in node.generators) | read(node.generators[0].iter)
    return names | assigned([node.target]) if isinstance(node, ast.AugAssign) else names


def read_first(statements: Sequence[ast.stmt], known: set[str]) -> set[str]:
    """Those that may be read before they are assigned. `known` gains the ones that are sure to be assigned."""
    early: set[str] = set()
    for statement in statements:
        if isinstance(statement, ast.If):
            then, other = set(known), set(known)
            early |= read(statement.test) - known
            early |= read_first(statement.body, then) | read_first(statement.orelse, other)
            known |= then & other
        elif isinstance(statement, ast.For):
            early |= (read(statement.iter) - known) | read_first(statement.orelse, set(known))
            early |= read_first(statement.body, known | assigned([statement.target]))
        elif isinstance(statement, ast.With):
            early |= {name for item in statement.items for name in read(item)} - known
            early |= read_first(statement.body, known)
        else:
            early |= read(statement) - known
            known |= assigned(statement.targets) if isinstance(statement, ast.Assign) else set()
    return early
