"""Steps into the imports: stubs for modules that are not there, and a look at others once they have run."""

from __future__ import annotations

import importlib.util
import linecache
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any

from ...config.code_files import owner_of
from ..diagnose.source_lines import is_model_file
from ..diagnose.source_reading import handler_line
from .kernel import Extension
from .known import EXTENSIONS
from .stubs import Stub, StubLoader


def is_within(module: str, package: str) -> bool:
    return f"{module}.".startswith(f"{package}.")


def forget_module(name: str) -> None:
    """Its package would still hand it out."""
    module = sys.modules.pop(name, None)
    package, _, last = name.rpartition(".")
    if module and package in sys.modules and vars(sys.modules[package]).get(last) is module:
        delattr(sys.modules[package], last)


class Importer(MetaPathFinder):
    def __init__(
        self,
        stubs: Collection[str],
        needed: Collection[str],
        watched: Collection[str],
        on_import: Callable[[ModuleType, Extension | None], None],
    ) -> None:
        """`on_import` sees the stubs, the known extensions and the `watched` modules before their importer does."""
        self._stubs, self._needed, self._watched, self._on_import = stubs, needed, watched, on_import
        self.served: list[str] = []
        self.withheld: set[str] = set()
        """Known modules that the user's code seemed able to do without. Those in `needed` are never withheld."""

    @contextmanager
    def installed(self) -> Iterator[None]:
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            for name in self.served:
                forget_module(name)

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        extension = next((each for each in EXTENSIONS if each.owns(name)), None)
        parent = sys.modules.get(name.rpartition(".")[0])
        if isinstance(parent, Stub) or any(is_within(name, stub) for stub in self._stubs):
            return self._stub(name, extension)
        holds_stub = any(is_within(stub, name) for stub in self._stubs)
        if not (extension or holds_stub or name in self._watched):
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if not isinstance(finder, Importer))
        if spec := next(filter(None, others), None):
            if spec.loader:
                spec.loader = _Watching(spec.loader, lambda module: self._on_import(module, extension))  # type: ignore[assignment]
            return spec
        return self._stub(name, extension) if holds_stub or (extension and self._supplies(extension, name)) else None

    def _supplies(self, extension: Extension, name: str) -> bool:
        """A model with a path of its own for a missing package keeps to that path."""
        if extension.package and name != extension.package:
            return False  # The package is installed, and has no such module.
        if not _is_meant(extension):
            return False
        if name in self._needed:
            return True
        frames = list(_callers())
        if not any(is_model_file(frame.f_code.co_filename) for frame in frames):
            return False
        asks_only = any(frame.f_code is importlib.util.find_spec.__code__ for frame in frames[:3])
        doing_without = _importer() if asks_only else next(filter(_can_do_without, frames), None)
        if doing_without is None:
            return True
        if owner_of(doing_without.f_code.co_filename) == "user":
            self.withheld.add(name)
            return False
        # Installed code is not imported again, and that around a compiled module often needs it after all.
        return not (asks_only or extension.package)

    def _stub(self, name: str, extension: Extension | None) -> ModuleSpec:
        def fill(module: ModuleType) -> None:
            self.served.append(name)
            self._on_import(module, extension)

        return ModuleSpec(name, StubLoader(fill, self._leads_somewhere), is_package=True)

    def _leads_somewhere(self, name: str) -> bool:
        known = (module for extension in EXTENSIONS for module in extension.modules)
        return any(is_within(module, name) for module in (*known, *self._stubs, *self._watched))


class _Watching:
    """A module's own loader, and then a look at the module."""

    def __init__(self, loader: Any, look: Callable[[ModuleType], None]) -> None:
        self._loader, self._look = loader, look

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._look(sys.modules.get(module.__name__, module))


def _callers() -> Iterator[FrameType]:
    """From the import system outwards, as far as the place where pth2trt called the user's code."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_filename != __file__:
            if owner_of(frame.f_code.co_filename) == "pth2trt":
                return
            yield frame
        frame = frame.f_back


def _importer() -> FrameType | None:
    return next((frame for frame in _callers() if owner_of(frame.f_code.co_filename) != "python"), None)


def _can_do_without(frame: FrameType) -> bool:
    is_authors = owner_of(frame.f_code.co_filename) != "python"
    return is_authors and handler_line(frame, frame.f_lineno, (ModuleNotFoundError,)) is not None


def _is_meant(extension: Extension) -> bool:
    if not extension.has_common_name:
        return True
    source = "".join(linecache.getlines(importer.f_code.co_filename)) if (importer := _importer()) else ""
    return any(kernel in source for kernel in extension.kernels)
