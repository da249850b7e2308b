"""Notices the environment variables that the model's code reads. Only their names leave the worker."""

from __future__ import annotations

import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from ..config.code_files import installed_path
from .dependencies import TOOLS

# Their frames only hand the question on: `os.getenv`, `environ.get`, a `ChainMap` or a `Template`.
_GO_BETWEENS = {"os", "collections", "collections.abc", "_collections_abc", "string"}
_NAME = re.compile(r"[A-Z][A-Z0-9_]+")
_REFERENCE = re.compile(r"(?:\$\{?|\benv:\s*)([A-Za-z_]\w*)")
# Libraries read these for their own ends, whether or not the model's code happens to spell them.
_OF_THE_SESSION = {
    *("PATH", "HOME", "USER", "LOGNAME", "PWD", "SHELL", "TERM", "COLUMNS", "LINES", "LANG", "LANGUAGE", "CI"),
    *("TMP", "TEMP", "TMPDIR", "NO_COLOR", "CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS"),
}


@dataclass
class EnvironmentWatch:
    is_users: Callable[[str], bool]
    """Whether a file of code is the user's own."""
    is_searched: bool = False
    """The user's code goes through all the variables, so which of them it uses is not known."""
    _readers: dict[str, set[tuple[str, str]]] = field(default_factory=lambda: defaultdict(set))
    """By variable: the file and the name of each module that read it."""
    _overwritten: set[str] = field(default_factory=set)

    def start(self) -> None:
        kind: Any = type(os.environ)
        get_item, set_item, iterate = kind.__getitem__, kind.__setitem__, kind.__iter__

        def __getitem__(environment: Any, name: Any) -> Any:
            if isinstance(name, (str, bytes)) and (frame := _asking_frame(sys._getframe(1))):
                self._readers[os.fsdecode(name)].add((frame.f_code.co_filename, frame.f_globals.get("__name__", "")))
            return get_item(environment, name)

        def __setitem__(environment: Any, name: Any, value: Any) -> None:
            set_item(environment, name, value)
            if not self._may_have_kept(os.fsdecode(name), _asking_frame(sys._getframe(1))):
                self._overwritten.add(os.fsdecode(name))

        def __iter__(environment: Any) -> Any:
            frame = _asking_frame(sys._getframe(1))
            self.is_searched |= bool(frame and self.is_users(frame.f_code.co_filename))
            return iterate(environment)

        kind.__getitem__, kind.__setitem__, kind.__iter__ = __getitem__, __setitem__, __iter__

    def variables(self, texts: Iterable[str], packages: Iterable[str]) -> frozenset[str]:
        """`texts` are the strings of the user's code and settings. The config names code in `packages`.

        A last `*` stands for every variable that starts so.
        """
        texts, packages = list(texts), set(packages)
        spelt = {name for text in texts for name in _names_in(text)} - _OF_THE_SESSION
        names = {f"{name}*" for name in spelt} if self.is_searched else set()
        for name, readers in list(self._readers.items()):
            by_user = not self.is_searched and any(self.is_users(file) for file, _ in readers)
            by_model = name not in _OF_THE_SESSION and any(_is_installed_model(*each, packages) for each in readers)
            if name not in self._overwritten and (by_user or by_model or name in spelt):
                names.add(name)
        return frozenset(names)

    def _may_have_kept(self, name: str, frame: FrameType | None) -> bool:
        """Whether the value from outside may have a say. A library, such as dotenv, sets only what is unset."""
        readers = self._readers.get(name, ())
        return not (frame and self.is_users(frame.f_code.co_filename)) or any(self.is_users(f) for f, _ in readers)


def _asking_frame(frame: FrameType | None) -> FrameType | None:
    while frame and (frame.f_globals.get("__name__") in _GO_BETWEENS or frame.f_code.co_name == "expandvars"):
        frame = frame.f_back
    return frame


def _names_in(text: str) -> Iterator[str]:
    """As `WIDTH`, `$WIDTH` or `${oc.env:WIDTH}`, which a library may be asked to look up."""
    yield from [text] if _NAME.fullmatch(text) else _REFERENCE.findall(text)


def _is_installed_model(file: str, module: str, packages: set[str]) -> bool:
    """A package that the config names, or a module that defines layers."""
    package = module.partition(".")[0]
    if not installed_path(file) or package in TOOLS:
        return False
    contents = list(getattr(sys.modules.get(module), "__dict__", {}).values())
    classes = (value for value in contents if issubclass(type(value), type) and value.__module__ == module)
    return package in packages or any("forward" in vars(each) for each in classes)
