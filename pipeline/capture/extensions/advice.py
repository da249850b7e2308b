"""The lines to write in the config, for code that cannot run here."""

from __future__ import annotations

import ast
import itertools
import linecache
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import FrameType

from ...errors import InputError
from ..diagnose.source_lines import causes_of, frames_of, is_model_file
from .kernel import NoStandIn

_Function = ast.FunctionDef
_COMPILED = re.compile(r"cuda|nvcc|ninja|\.so\b|\.pyd\b|\bDLL\b|undefined symbol|building extension", re.IGNORECASE)
_LOADS = re.compile(r"(?<!torch\.)\bload(_inline|_library)?\(")
_SHOWN = 6


def with_import_advice(error: InputError, idle_stubs: Sequence[str]) -> InputError:
    """For a model that cannot even be imported or made."""
    if not (error.__cause__ and (advice := help_for_extension(error.__cause__))):
        return error
    first, *rest = error.diagnostics
    notes = (*first.notes, *(f"`model.stubs` has `{name}`, which has not been imported" for name in idle_stubs))
    return InputError(replace(first, notes=notes, help="; ".join(filter(None, (first.help, advice)))), *rest)


def help_for_extension(error: BaseException) -> str:
    """Empty unless the error comes of an extension that is missing, or that has no stand-in."""
    if not (place := _innermost(error)):
        return ""
    frame, line = place
    cause = causes_of(error)[-1]
    if isinstance(cause, NoStandIn):
        return f"compute it with torch operators instead{lines_to_write(error)}"
    if module := _failed_import(cause):
        users = _users_of_line(frame, line) if frame.f_code.co_name == "<module>" else _enclosing(frame, line)
    elif _COMPILED.search(str(cause)) and (place := _compiling_on_import(error)):
        frame, line = place
        module, users = _module_name(frame), _users_of_line(frame, line)
    else:
        return ""
    return f"if it is a compiled extension, stand in for it with torch operators{_lines(frame, users, module)}"


def lines_to_write(error: BaseException) -> str:
    """Those that replace the model's function in which the error was raised. They start on a new line."""
    place = _innermost(error)
    return _lines(place[0], _enclosing(*place)) if place else ""


def _places(error: BaseException) -> list[tuple[FrameType, int]]:
    """The model's, innermost first."""
    places = (place for cause in causes_of(error)[::-1] for place in frames_of(cause))
    return [(frame, line) for frame, line in places if is_model_file(frame.f_code.co_filename)]


def _innermost(error: BaseException) -> tuple[FrameType, int] | None:
    return next(iter(_places(error)), None)


def _compiling_on_import(error: BaseException) -> tuple[FrameType, int] | None:
    """Such as `ext = load("fused", sources)`."""
    for frame, line in _places(error):
        if frame.f_code.co_name == "<module>":
            return (frame, line) if _LOADS.search(linecache.getline(frame.f_code.co_filename, line)) else None
    return None


def _failed_import(error: BaseException) -> str:
    if not isinstance(error, ImportError) or not error.name:
        return ""
    if taken := re.match(r"cannot import name '(\w+)'", str(error)):
        # A package whose import has failed is no longer among the modules.
        is_package = hasattr(sys.modules.get(error.name), "__path__") or (error.path or "").endswith("__init__.py")
        return f"{error.name}.{taken[1]}" if is_package else ""
    return error.name if isinstance(error, ModuleNotFoundError) else _full_name(error)


def _full_name(error: ImportError) -> str:
    """Of a binary that does not load, for which Python gives only the last part."""
    packages = itertools.takewhile(lambda folder: (folder / "__init__.py").is_file(), Path(error.path or "").parents)
    return ".".join([*reversed([folder.name for folder in packages]), (error.name or "").rpartition(".")[2]])


def _lines(frame: FrameType, functions: Sequence[tuple[str, _Function]], stub: str = "") -> str:
    lines = ["", "model:", *([f"  stubs: [{stub}]"] if stub else []), *(["  replace:"] if functions else [])]
    for path, function in functions[:_SHOWN]:
        name = path.replace(".", "_").lower()
        lines.append(f'    "{_module_name(frame)}:{path}": standins.py:{name}  # def {name}({_parameters(function)})')
    return "\n".join(lines) if stub or functions else ""


def _parameters(function: _Function) -> str:
    for argument in ast.walk(function.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return ast.unparse(function.args)


def _module_name(frame: FrameType) -> str:
    """A file that cannot be imported by name goes by its own."""
    name, file = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
    stem = Path(file).stem
    return name if stem in ("__init__", name.rpartition(".")[2]) or name == "__main__" else f"{stem}.py"


def _tree(frame: FrameType) -> ast.Module:
    try:
        return ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except SyntaxError:
        return ast.Module([], [])


def _functions(scope: ast.Module | ast.ClassDef, prefix: str = "") -> list[tuple[str, _Function]]:
    """Those that `model.replace` can name."""
    found = []
    for node in scope.body:
        if isinstance(node, ast.FunctionDef):
            found.append((prefix + node.name, node))
        elif isinstance(node, ast.ClassDef):
            found += _functions(node, f"{prefix}{node.name}.")
    return found


def _spans(node: ast.stmt, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def _enclosing(frame: FrameType, line: int) -> list[tuple[str, _Function]]:
    return [(path, function) for path, function in _functions(_tree(frame)) if _spans(function, line)]


def _users_of_line(frame: FrameType, line: int) -> list[tuple[str, _Function]]:
    """The functions that read a name which this line binds, but for gradients."""
    tree = _tree(frame)
    bound: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, (ast.Import, ast.ImportFrom)) and _spans(node, line):
            bound.update(alias.asname or alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.Assign) and _spans(node, line):
            bound.update(map(ast.unparse, node.targets))
    return [
        (path, function)
        for path, function in _functions(tree)
        if "backward" not in path.lower() and any(isinstance(x, ast.Name) and x.id in bound for x in ast.walk(function))
    ]
