"""Lets the CPU past `assert x.is_cuda`, in the files whose kernels have a stand-in."""

from __future__ import annotations

import ast
import functools
import linecache
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any
from unittest.mock import patch

import torch

from ..diagnose.source_lines import is_model_file


def passing_cuda_checks(is_stood_in: Callable[[object], bool]) -> AbstractContextManager[Any]:
    """Only a test that would raise is told a lie. One that chooses between two paths takes the CPU's."""
    truth: Any = torch.Tensor.is_cuda

    def is_cuda(tensor: torch.Tensor) -> Any:
        return _is_let_past(sys._getframe(1), is_stood_in) or truth.__get__(tensor)

    return patch.object(torch.Tensor, "is_cuda", property(is_cuda))


def _is_let_past(frame: FrameType, is_stood_in: Callable[[object], bool]) -> bool:
    file = frame.f_code.co_filename
    if not is_model_file(file) or frame.f_lineno not in _demanding_lines("".join(linecache.getlines(file))):
        return False
    return any(map(is_stood_in, (*frame.f_globals.values(), *frame.f_locals.values())))


@functools.lru_cache(maxsize=16)
def _demanding_lines(source: str) -> set[int]:
    lines: set[int] = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Assert):
            lines.update(_demands(node.test, True))
        elif isinstance(node, ast.If) and isinstance(node.body[-1], ast.Raise):
            lines.update(_demands(node.test, False))
        elif isinstance(node, ast.If) and node.orelse and isinstance(node.orelse[-1], ast.Raise):
            lines.update(_demands(node.test, True))
    return lines


def _demands(test: ast.expr, wanted: bool) -> Iterator[int]:
    """The lines of each `is_cuda` that helps the test to come out as wanted by being true."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        yield from _demands(test.operand, not wanted)
    elif isinstance(test, ast.BoolOp):
        for value in test.values:
            yield from _demands(value, wanted)
    elif isinstance(test, ast.Call) and ast.unparse(test.func) == "all" and isinstance(test.args[0], ast.GeneratorExp):
        yield from _demands(test.args[0].elt, wanted)
    elif isinstance(test, ast.Attribute) and test.attr == "is_cuda" and wanted:
        yield test.end_lineno or test.lineno
