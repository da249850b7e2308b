"""Rewrites the loops of a source file, so that each can be handed over as a function of one pass.

The loop as it was written stays beside that, and runs wherever its number of passes is fixed.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Collection
from typing import Any

from .variables import assigned, in_scope, read, read_first

RUNTIME = "__pth2trt_loops__"
"""The built-in name under which rewritten code finds `Loops`."""
GOES_ON, ENDS, BREAKS, FIRST_RETURN = range(4)
"""What a pass returns. It ENDS where the test of a `while` fails, and each `return` has a number of its own."""

_OWN = "_pth2trt_"
_STATEMENT = """
{items} = {runtime}.items(ITERABLE, {line})
if {runtime}.takes({items}):
    def {one_pass}({item}):
        {nonlocals}
        BODY
        return {goes_on}
    {outcome} = {runtime}.run({items}, {one_pass}, {temporaries}, {read_later})
    AFTERWARDS
else:
    ORIGINAL
"""
_COMPREHENSION = """(
    lambda {items}: {runtime}.collect({items}, lambda {item}: PASS) if {runtime}.takes({items}) else ORIGINAL
)({runtime}.items(ITERABLE, {line}))"""


def rewritten(tree: ast.Module, builtins: Collection[str]) -> ast.Module:
    """Calls of these built-ins go through the runtime too."""
    return ast.fix_missing_locations(_Rewriter(builtins).visit(tree))  # type: ignore[no-any-return]


class _Rewriter(ast.NodeTransformer):
    def __init__(self, builtins: Collection[str]) -> None:
        self._builtins = builtins
        self._function: ast.FunctionDef | None = None
        self._read_later: dict[ast.AST, set[str]] = {}

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        return self._within(None, node)

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> ast.AST:
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        loops = (each for each in in_scope(node.body) if isinstance(each, (ast.For, ast.While)))
        self._read_later |= {loop: read(node, apart_from=loop).union(*map(read, loop.orelse)) for loop in loops}
        return self._within(node, node)

    def _within(self, function: ast.FunctionDef | None, node: ast.AST) -> ast.AST:
        outer, self._function = self._function, function
        self.generic_visit(node)
        self._function = outer
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if self._function is None or not isinstance(node.func, ast.Name):
            return node
        if node.func.id == "super" and not node.args and self._function.args.args:
            # It would look for `self` among the arguments of the pass.
            node.args = [_load("__class__"), _load(self._function.args.args[0].arg)]
        elif node.func.id in self._builtins:
            node.func = _filled(f"{RUNTIME}.builtin(NAME)", node, NAME=node.func)[0].value
        return node

    def visit_For(self, node: ast.For | ast.While) -> Any:
        function = self._function
        if function is None or any(isinstance(each, (ast.Yield, ast.YieldFrom)) for each in in_scope(node.body)):
            return self.generic_visit(node)
        names = _names_for(node)
        shared = {name for each in in_scope(function.body) if isinstance(each, ast.Global) for name in each.names}
        own = assigned([_opening(node, names), *node.body]) - shared
        temporaries = own - read_first([_opening(node, names), *node.body], set())
        self.generic_visit(node)
        exits = _Exits()
        body = [exits.visit(each) for each in copy.deepcopy([_opening(node, names), *node.body])]
        afterwards = [
            _filled(f"if {names['outcome']} == {code}: THEN", node, THEN=[statement])[0]
            for code, statement in enumerate(exits.returns, FIRST_RETURN)
        ]
        if node.orelse:
            afterwards += _filled(f"if {names['outcome']} < {BREAKS}: THEN", node, THEN=copy.deepcopy(node.orelse))
        iterable: ast.expr = ast.Constant(None)
        if isinstance(node, ast.For):
            iterable, node.iter = node.iter, ast.copy_location(_load(names["items"]), node.iter)
        declarations = [
            f"{word} {', '.join(sorted(group))}" for word, group in (("nonlocal", own), ("global", shared)) if group
        ]
        text = _STATEMENT.format(
            **names,
            nonlocals="; ".join(declarations),
            goes_on=GOES_ON,
            temporaries=sorted(temporaries),
            read_later=sorted(own & self._read_later[node]),
        )
        if isinstance(node, ast.While):
            text = text.replace(".items(ITERABLE, ", ".endless(")
        return _filled(text, node, ITERABLE=iterable, BODY=body, AFTERWARDS=afterwards, ORIGINAL=[node])

    visit_While = visit_For

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> ast.AST:
        if self._function is None or any(isinstance(each, ast.NamedExpr) for each in ast.walk(node)):
            return self.generic_visit(node)
        first, *inner = copy.deepcopy(node.generators)
        element = copy.deepcopy(node.elt)
        part = ast.ListComp(element, inner) if inner else ast.List([element], ast.Load())
        names = _names_for(node)
        first.iter = ast.Tuple([_load(names["item"])], ast.Load())
        one_pass = self.generic_visit(ast.copy_location(ast.ListComp(ast.copy_location(part, node), [first]), node))
        self.generic_visit(node)
        iterable, node.generators[0].iter = node.generators[0].iter, _load(names["items"])
        text = _COMPREHENSION.format(**names)
        return _filled(text, node, ITERABLE=iterable, PASS=one_pass, ORIGINAL=node)[0].value  # type: ignore[no-any-return]

    visit_GeneratorExp = visit_ListComp


class _Exits(ast.NodeTransformer):
    """Makes each way out of a pass a `return` of its number."""

    def __init__(self) -> None:
        self.returns: list[ast.Return] = []
        self._depth = 0

    def visit_FunctionDef(self, node: ast.AST) -> ast.AST:
        return node

    def visit_For(self, node: ast.For | ast.While) -> ast.AST:
        self._depth += 1
        node.body = [self.visit(each) for each in node.body]
        self._depth -= 1
        node.orelse = [self.visit(each) for each in node.orelse]
        return node

    visit_While = visit_For

    def visit_Break(self, node: ast.Break) -> ast.AST:
        return node if self._depth else _leaving(getattr(node, "outcome", BREAKS), node)

    def visit_Continue(self, node: ast.Continue) -> ast.AST:
        return node if self._depth else _leaving(GOES_ON, node)

    def visit_Return(self, node: ast.Return) -> ast.AST:
        self.returns.append(node)
        return _leaving(FIRST_RETURN + len(self.returns) - 1, node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        """A nonlocal name takes no annotation."""
        return ast.copy_location(ast.Assign([node.target], node.value) if node.value else ast.Pass(), node)


def _names_for(node: ast.stmt | ast.expr) -> dict[str, Any]:
    own = {name: f"{_OWN}{name}_{node.lineno}" for name in ("items", "item", "one_pass", "outcome")}
    return {**own, "runtime": RUNTIME, "line": node.lineno}


def _opening(loop: ast.For | ast.While, names: dict[str, Any]) -> ast.stmt:
    """What the head of the loop does in each pass."""
    if isinstance(loop, ast.For):
        return ast.copy_location(ast.Assign([loop.target], _load(names["item"])), loop.target)
    leave = ast.Break()
    leave.outcome = ENDS  # type: ignore[attr-defined]
    return ast.copy_location(ast.If(loop.test, [ast.Pass()], [ast.copy_location(leave, loop.test)]), loop.test)


def _leaving(outcome: int, at: ast.stmt) -> ast.stmt:
    return ast.copy_location(ast.Return(ast.Constant(outcome)), at)


def _load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _filled(template: str, at: ast.stmt | ast.expr, **parts: Any) -> list[Any]:
    """The template's statements, all on the first line of `at`, with these parts in place of their names."""

    class Filler(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> Any:
            return parts.get(node.id, node)

        def visit_Expr(self, node: ast.Expr) -> Any:
            part = parts.get(getattr(node.value, "id", ""))
            return part if isinstance(part, list) else self.generic_visit(node)

    tree = ast.parse(template)
    for node in ast.walk(tree):
        if isinstance(node, (ast.stmt, ast.expr, ast.arg)):
            vars(node).update(lineno=at.lineno, end_lineno=at.lineno, col_offset=0, end_col_offset=0)
    return list(Filler().visit(tree).body)
