"""Imports and calls the user's code, and tells its failures at its own lines."""

from __future__ import annotations

import hashlib
import importlib
import importlib.util
import linecache
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import Diagnostic, InputError, Pth2trtError, SourceLine
from .base import is_code_name, nearest
from .code_files import owner_of, source_line


def resolve(spec: str, folder: Path, where: SourceLine | None = None) -> Any:
    """The object that `FILE.py:NAME` or `package.module:NAME` names. `where` is the config line that asks for it."""
    spec = spec.replace("\\", "/")
    if not is_code_name(spec):
        raise InputError(Diagnostic(f"`{spec}` is not FILE.py:NAME or package.module:NAME", where))
    source, _, name = spec.rpartition(":")
    make_importable(folder := folder.resolve())
    with running(f"importing {source}", folder, where):
        found: Any = _import_file(source, folder, where) if source.endswith(".py") else importlib.import_module(source)
        for part in name.split("."):
            if not hasattr(found, part):
                meant = nearest(part, dir(found))
                advice = f"did you mean `{meant}`?" if meant else ""
                raise InputError(Diagnostic(f"{source} has no `{name}`", where, help=advice))
            found = getattr(found, part)
    return found


def make_importable(folder: Path) -> None:
    """It stays importable, since a model may import its neighbours as late as its first call."""
    if str(folder) in sys.path:
        sys.path.remove(str(folder))
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()


def _import_file(source: str, folder: Path, where: SourceLine | None) -> ModuleType:
    path = Path(os.path.abspath(folder / os.path.expanduser(source)))
    if not path.is_file():
        meant = nearest(path.name, [other.name for other in path.parent.glob("*.py")])
        advice = f"did you mean {meant}?" if meant else "paths are relative to the config"
        raise InputError(Diagnostic(f"there is no file {source}", where, help=advice))
    root = path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier() and root != root.parent and root != folder:
        root = root.parent
    if str(root) not in sys.path:
        sys.path.insert(1, str(root))
    # With the config in deploy/ and the model in ../models/, the model's imports start from the folder above both.
    repository = next((above for above in (folder, *folder.parents[:-1]) if path.is_relative_to(above)), folder)
    if str(repository) not in sys.path:
        sys.path.insert(2, str(repository))
    # Under its natural name the file can use relative imports, and is not run twice when a neighbour imports it.
    for base in (repository, root) if root == path.parent else (root,):
        parts = path.with_suffix("").relative_to(base).parts if path.is_relative_to(base) else ()
        name = ".".join(parts).removesuffix(".__init__")
        if parts and all(part.isidentifier() for part in parts) and _leads_to(parts[0], base):
            return importlib.import_module(name)
    return _import_under_own_name(path)


def _leads_to(top_name: str, base: Path) -> bool:
    """Whether importing this name gives what lies in `base`, and not some other module of that name."""
    try:
        found = importlib.util.find_spec(top_name)
    except ValueError:
        return False
    places = [*(found.submodule_search_locations or [found.origin or ""])] if found else []
    return any(Path(place).parent == base for place in places[:1])


def _import_under_own_name(path: Path) -> ModuleType:
    name = f"pth2trt_user_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


@contextmanager
def running(activity: str, folder: Path, where: SourceLine | None = None) -> Iterator[None]:
    """Makes an InputError of whatever the user's code raises inside, `sys.exit` too. `where` is the fallback line."""
    arguments = sys.argv
    # Research code parses the command line as it is imported, and must not see ours.
    sys.argv = arguments[:1]
    try:
        yield
    except (Pth2trtError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise InputError(describe_failure(error, activity, folder, where)) from error
    finally:
        sys.argv = arguments


def describe_failure(error: BaseException, activity: str, folder: Path, where: SourceLine | None = None) -> Diagnostic:
    line, advice = line_of(error, folder), ""
    if isinstance(error, SystemExit):
        message = f"{activity} called sys.exit({'' if error.code is None else repr(error.code)})"
        advice = 'put code that is meant to run as a script under `if __name__ == "__main__":`'
    else:
        text = (error.msg if isinstance(error, SyntaxError) else str(error)).strip()
        message = f"{activity} raised {type(error).__name__}" + (f": {text[:1000]}" if text else "")
    if isinstance(error, ModuleNotFoundError):
        advice = f"install `{error.name}` in the environment that runs pth2trt, or put it beside the config"
    return Diagnostic(message, line or where, help=advice)


def line_of(error: BaseException, folder: Path) -> SourceLine | None:
    """The innermost line of the user's own that an error passed through, else the innermost of a library's."""
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        places.append((error.filename, error.lineno))
    for owner in ("user", "installed"):
        for file, line in reversed(places):
            if owner_of(file) == owner and os.path.isfile(file):
                linecache.checkcache(file)
                return source_line(file, line, folder)
    return None
