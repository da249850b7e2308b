"""Notices all that the user's code imports and reads, in the worker that runs it."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from stat import S_ISREG
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from ..config.base import is_code_name
from ..config.code_files import owner_of
from .dependencies import ABSENT, TOOLS, Observed, is_in_site_folder, is_watched
from .digests import stamp
from .environment_watch import EnvironmentWatch
from .native_readers import READERS, watch_readers

# Native code opens such files unseen, so they count as read once Python has asked about them or spelt their names.
_NATIVE_SUFFIXES = (".safetensors", ".pt", ".pth", ".pt2", ".ckpt", ".bin", ".onnx", ".gguf", ".h5", ".so", ".wav")
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
_UNWATCHABLE_READERS = {"h5py", "lmdb", "netCDF4", "pyarrow", "tables", "tensorflow"}
_SPAWNS = {"subprocess.Popen", "os.system", "os.posix_spawn"}
_READS = {"open", "ctypes.dlopen", "sqlite3.connect"}
_LISTINGS = {"os.listdir", "os.scandir"}
_EVENTS = _SPAWNS | _READS | _LISTINGS | {"os.chdir", "ctypes.dlsym"}
_COMPILED = (".so", ".pyd")
_PLAIN_PATH = re.compile(r"[^\s\0]{1,255}")
_NEVER_INPUTS = (".log", ".md", ".py")
_MOST_ASKED_ABOUT = 100
"""More files than this are a data set, of which a few get read."""
_real_stat = os.stat


@dataclass
class Watch:
    """Cumulative, since a module that one task imported is not imported again by the next."""

    folder: Path
    modules_before: set[str]
    files: dict[str, str] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    listings: set[str] = field(default_factory=set)
    blind_spots: set[str] = field(default_factory=set)
    links: dict[str, str] = field(default_factory=dict)
    links_of_libraries: dict[str, str] = field(default_factory=dict)
    asked_about: set[str] = field(default_factory=set)
    spelt: set[str] = field(default_factory=set)
    """The strings in the user's code and config, and the folders of that code."""

    def __post_init__(self) -> None:
        self.environment = EnvironmentWatch(lambda file: is_watched(file, self.folder))

    def read(self, path: Any) -> None:
        if (name := self._located(path)) and name not in self.files:
            self.files[name] = _stamp_of(name)

    def spell(self, settings: Any) -> None:
        """Takes the strings out of a part of the config, which the user's code is handed."""
        if isinstance(settings, str):
            self.spelt.add(settings)
        elif isinstance(settings, (dict, list, tuple)):
            for item in settings.values() if isinstance(settings, dict) else settings:
                self.spell(item)

    def observed(self) -> Observed:
        packages, compiled, used = set(), set(), set()
        for name, module in list(sys.modules.items()):
            contents = vars(module) if isinstance(module, ModuleType) else {}
            file = contents.get("__file__")
            if name in self.modules_before or not isinstance(file, str) or not os.path.isabs(file):
                continue
            if file.endswith(_COMPILED) and (is_in_site_folder(file) or is_watched(file, self.folder)):
                compiled.add(name.partition(".")[0])
            if is_in_site_folder(file):
                packages.add(name.partition(".")[0])
            elif is_watched(file, self.folder):
                self.read(file)
                used |= {name.partition(".")[0], *_libraries_in(contents)}
        has_own_library = any(name.endswith(_COMPILED) and is_watched(name, self.folder) for name in self.files)
        if has_own_library or (used & compiled) - TOOLS - READERS.keys():
            for name in self._named_files():
                self.read(name)
        files = {name: was for name, was in self.files.items() if name not in self.written}
        blind_spots = self.blind_spots | {f"uses {reader}" for reader in used & _UNWATCHABLE_READERS}
        if self.environment.is_searched:
            blind_spots.add("goes through the whole environment")
        named = {re.split("[.:]", text)[0] for text in self.spelt if is_code_name(text)}
        variables = self.environment.variables([*self.spelt, *self._yaml_texts(files)], named)
        links = self.links | self._links_to([*files, *self.listings])
        return Observed(
            files, frozenset(self.listings), frozenset(packages), tuple(sorted(blind_spots)), links, variables
        )

    def _note_asked(self, name: str, caller: str) -> None:
        if owner_of(caller) in ("user", "installed"):
            self.asked_about.add(name)

    def _named_files(self) -> set[str]:
        """What native code that we know nothing of may have opened: all that Python spelt, or asked about."""
        names = {os.path.expanduser(text) for text in self.spelt if _PLAIN_PATH.fullmatch(text)}
        folders = {str(self.folder), *filter(os.path.isdir, names)}
        paths = {os.path.join(folder, name) for folder in folders for name in names}
        if len(self.asked_about) <= _MOST_ASKED_ABOUT:
            paths |= self.asked_about
        return {path for path in paths if not path.endswith(_NEVER_INPUTS) and os.path.isfile(path)}

    def _yaml_texts(self, files: Iterable[str]) -> Iterator[str]:
        for name in files:
            if name.endswith((".yaml", ".yml")) and is_watched(name, self.folder) and os.path.isfile(name):
                with suppress(OSError):
                    yield Path(name).read_text("utf-8", "replace")

    def _links_to(self, paths: Iterable[str]) -> dict[str, str]:
        """Libraries resolve links for ends of their own, so theirs count where they led to something that was read."""
        reached = {str(at) for path in paths if is_watched(path, self.folder) for at in (path, *Path(path).parents)}
        return {link: target for link, target in self.links_of_libraries.items() if target in reached}

    def _located(self, path: Any) -> str:
        """After a linked folder, `..` is the parent of its target."""
        name = _absolute(path)
        if name and os.pardir in os.fsdecode(path):
            parts = Path(os.fsdecode(path)).parts
            if os.pardir in parts and (real := os.path.realpath(Path(*parts))) != os.path.realpath(name):
                self._follow(Path(*parts[: parts.index(os.pardir)]), self.links)
                return real
        return name

    def _follow(self, path: Any, links: dict[str, str]) -> None:
        if (name := _absolute(path)) and name not in links and (target := os.path.realpath(name)) != name:
            links[name] = target

    def _follow_for(self, caller: str, path: Any) -> None:
        if is_watched(caller, self.folder):
            self._follow(path, self.links)
        elif owner_of(caller) == "installed":
            self._follow(path, self.links_of_libraries)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS:
            return
        if event in _SPAWNS:
            if is_watched(_calling_file(sys._getframe(1)), self.folder):
                self.blind_spots.add("starts another program")
        elif event == "ctypes.dlsym":
            if is_watched(_calling_file(sys._getframe(1)), self.folder):
                self.blind_spots.add("calls C through ctypes")
        elif event == "os.chdir":
            self._follow_for(_calling_file(sys._getframe(1)), arguments[0])
        elif event in _LISTINGS:
            name = self._located("." if arguments[0] is None else arguments[0])
            caller = _calling_file(sys._getframe(1))
            # Our own searches are in the stage's key by what they found, so that a stray file costs no export.
            if name and (is_in_site_folder(caller) or is_watched(caller, self.folder)):
                self.listings.add(name)
        elif event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC):
            self.written.add(_absolute(arguments[0]))
        elif event == "open" and arguments[1] is None and _stamp_of(_absolute(arguments[0])) == ABSENT:
            return  # `os.open` may mean a name inside some other folder, as in `shutil.rmtree`
        elif event != "ctypes.dlopen" or os.sep in str(arguments[0]):
            self.read(arguments[0])

    def _watch_stat(self) -> None:
        """No audit event tells of `os.path.exists`, yet a file that appears later changes what the code does."""

        def stat(path: Any, *arguments: Any, **keywords: Any) -> os.stat_result:
            try:
                status = _real_stat(path, *arguments, **keywords)
            except FileNotFoundError:
                if is_watched(_calling_file(sys._getframe(1)), self.folder):
                    self.read(path)
                raise
            # A loader asks about every image in a folder and opens a few, which is seen unless OpenCV does it.
            name = _absolute(path)
            if name.lower().endswith(_NATIVE_SUFFIXES + (_IMAGE_SUFFIXES if "cv2" in sys.modules else ())):
                self.read(path)
            elif S_ISREG(status.st_mode) and not name.endswith(_NEVER_INPUTS) and is_watched(name, self.folder):
                self._note_asked(name, _calling_file(sys._getframe(1)))
            return status

        _replace_in_os("stat", stat)

    def _watch_links(self) -> None:
        """Every way to resolve a path comes down to this."""
        real_readlink = os.readlink

        def readlink(path: Any, **keywords: Any) -> Any:
            self._follow_for(_calling_file(sys._getframe(1)), path)
            return real_readlink(path, **keywords)

        _replace_in_os("readlink", readlink)

    def _watch_native_readers(self) -> None:
        execute = SourceFileLoader.exec_module

        def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
            execute(loader, module)
            if loader.name in READERS:
                watch_readers(loader.name, self.read)

        for library in READERS.keys() & sys.modules.keys():
            watch_readers(library, self.read)
        SourceFileLoader.exec_module = exec_module  # type: ignore[method-assign,assignment]

    def _watch_imports(self) -> None:
        """The user's modules are compiled afresh: a `.pyc` goes by time and size, and so can miss an edit."""
        cached_code = SourceFileLoader.get_code

        def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            path = loader.get_filename(name)
            if not is_watched(path, self.folder):
                return cached_code(loader, name)
            code = loader.source_to_code(loader.get_data(path), path)
            self.spelt.add(os.path.dirname(path))
            for text in _strings_in(code.co_consts):
                self.spelt.add(text)
                for candidate in (text, os.path.join(os.path.dirname(path), text)):
                    if text.lower().endswith(_NATIVE_SUFFIXES + _IMAGE_SUFFIXES) and _stamp_of(candidate) != ABSENT:
                        self.read(candidate)
            return code

        SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]


@cache
def watch(folder: Path) -> Watch:
    """Starts watching, for the rest of this process's life."""
    watching = Watch(folder, set(sys.modules))
    watching._watch_native_readers()
    watching._watch_imports()
    watching._watch_stat()
    watching._watch_links()
    watching.environment.start()
    sys.addaudithook(watching._audit)
    return watching


def _replace_in_os(name: str, function: Any) -> None:
    for abilities in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if getattr(os, name) in abilities:
            abilities.add(function)
    setattr(os, name, function)
    if accessor := getattr(Path, "_accessor", None):  # Python 3.10's pathlib keeps the functions that it first saw.
        setattr(accessor, name, function)


def _absolute(path: Any) -> str:
    """Empty for what is not a path, such as a file descriptor."""
    try:
        return os.path.abspath(os.fsdecode(path))
    except (TypeError, ValueError, OSError):
        return ""


def _stamp_of(path: str) -> str:
    try:
        return stamp(_real_stat(path))
    except (OSError, ValueError):
        return ABSENT


def _calling_file(frame: FrameType | None) -> str:
    """That of the nearest caller outside the standard library. Nobody's, for the import system's own searches."""
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in sys.stdlib_module_names:
        frame = None if "importlib" in frame.f_code.co_filename else frame.f_back
    return frame.f_code.co_filename if frame else ""


def _strings_in(constants: Iterable[Any]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, CodeType):
            yield from _strings_in(constant.co_consts)
        elif isinstance(constant, (tuple, frozenset)):
            yield from _strings_in(constant)
        elif isinstance(constant, bytes):
            yield os.fsdecode(constant)
        elif isinstance(constant, str):
            yield constant


def _libraries_in(contents: dict[str, Any]) -> set[str]:
    """Those that a module has imported, or taken a class or a function from."""
    values = list(contents.values())
    names = [value.__name__ for value in values if type(value) is ModuleType]
    names += [
        value.__module__ for value in values if issubclass(type(value), (type, FunctionType, BuiltinFunctionType))
    ]
    return {name.partition(".")[0] for name in names if isinstance(name, str)}
