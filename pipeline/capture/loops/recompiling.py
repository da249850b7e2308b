"""Gives the functions of some source files their rewritten code, for the length of a trace."""

from __future__ import annotations

import ast
import functools
import gc
import linecache
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from types import CodeType, FunctionType

from .rewriting import rewritten
from .stand_ins import STAND_INS

Identity = tuple[str, int, tuple[str, ...]]


@contextmanager
def recompiled(files: Collection[str]) -> Iterator[None]:
    """Decorators, partials and other modules keep functions too, so each function object is changed itself."""
    codes = {file: _rewritten_codes(file, "".join(linecache.getlines(file))) for file in files}
    functions = [each for each in gc.get_objects() if type(each) is FunctionType] if files else []
    with ExitStack() as stack:
        for function in functions:
            if code := codes.get(function.__code__.co_filename, {}).get(_identity(function.__code__)):
                stack.callback(setattr, function, "__code__", function.__code__)
                function.__code__ = code
        yield


@functools.lru_cache(maxsize=16)
def _rewritten_codes(file: str, source: str) -> dict[Identity, CodeType]:
    try:
        plain = compile(source, file, "exec", dont_inherit=True)
        module = compile(rewritten(ast.parse(source), STAND_INS), file, "exec", dont_inherit=True)
    except SyntaxError:
        return {}
    # A lambda has no name to tell it from the others on its line, to which rewriting adds.
    named = Counter(_identity(code) for code in _inside(plain) if code.co_name.isidentifier())
    return {_identity(code): code for code in _inside(module) if named[_identity(code)] == 1}


def _inside(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _inside(constant)


def _identity(code: CodeType) -> Identity:
    return code.co_name, code.co_firstlineno, code.co_freevars
