"""Notices all that the user's code imports and reads, in the worker that runs it."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

from .dependencies import ABSENT, Observed, is_in_site_folder, is_watched
from .digests import stamp

# Native code opens such files unseen, so they count as read once Python has asked about them or spelt their names.
_NATIVE_SUFFIXES = (".safetensors", ".pt", ".pth", ".pt2", ".ckpt", ".bin", ".onnx", ".gguf", ".h5", ".so", ".wav")
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
_UNWATCHABLE_READERS = {"h5py", "lmdb", "netCDF4", "pyarrow", "tables", "tensorflow"}
_SPAWNS = {"subprocess.Popen", "os.system", "os.posix_spawn"}
_READS = {"open", "ctypes.dlopen", "sqlite3.connect"}
_LISTINGS = {"os.listdir", "os.scandir"}
_EVENTS = _SPAWNS | _READS | _LISTINGS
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

    def read(self, path: Any) -> None:
        if (name := _absolute(path)) and name not in self.files:
            self.files[name] = _stamp_of(name)

    def observed(self) -> Observed:
        packages = set()
        for name, module in list(sys.modules.items()):
            contents = vars(module) if isinstance(module, ModuleType) else {}
            file = contents.get("__file__")
            if name in self.modules_before or not isinstance(file, str) or not os.path.isabs(file):
                continue
            if is_in_site_folder(file):
                packages.add(name.partition(".")[0])
            elif is_watched(file, self.folder):
                self.read(file)
                self.blind_spots |= {f"uses {reader}" for reader in _libraries_in(contents) & _UNWATCHABLE_READERS}
        files = {name: was for name, was in self.files.items() if name not in self.written}
        return Observed(files, frozenset(self.listings), frozenset(packages), tuple(sorted(self.blind_spots)))

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS:
            return
        if event in _SPAWNS:
            if is_watched(_calling_file(sys._getframe(1)), self.folder):
                self.blind_spots.add("starts another program")
        elif event in _LISTINGS:
            name = _absolute("." if arguments[0] is None else arguments[0])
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
            if _absolute(path).lower().endswith(_NATIVE_SUFFIXES + (_IMAGE_SUFFIXES if "cv2" in sys.modules else ())):
                self.read(path)
            return status

        for abilities in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if _real_stat in abilities:
                abilities.add(stat)
        os.stat = stat

    def _watch_safetensors(self) -> None:
        with suppress(ImportError):
            import safetensors

            real, read = safetensors.safe_open, self.read

            class safe_open:
                def __new__(cls, filename: Any, *arguments: Any, **keywords: Any) -> Any:
                    read(filename)
                    return real(filename, *arguments, **keywords)

            for module in list(sys.modules.values()):
                if isinstance(module, ModuleType) and vars(module).get("safe_open") is real:
                    vars(module)["safe_open"] = safe_open

    def _watch_imports(self) -> None:
        """The user's modules are compiled afresh: a `.pyc` goes by time and size, and so can miss an edit."""
        cached_code = SourceFileLoader.get_code

        def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            path = loader.get_filename(name)
            if not is_watched(path, self.folder):
                return cached_code(loader, name)
            code = loader.source_to_code(loader.get_data(path), path)
            for text in _strings_in(code):
                for candidate in (text, os.path.join(os.path.dirname(path), text)):
                    if text.lower().endswith(_NATIVE_SUFFIXES + _IMAGE_SUFFIXES) and _stamp_of(candidate) != ABSENT:
                        self.read(candidate)
            return code

        SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]


@cache
def watch(folder: Path) -> Watch:
    """Starts watching, for the rest of this process's life."""
    watching = Watch(folder, set(sys.modules))
    watching._watch_safetensors()
    watching._watch_imports()
    watching._watch_stat()
    sys.addaudithook(watching._audit)
    return watching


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


def _strings_in(code: CodeType) -> Iterator[str]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _strings_in(constant)
        elif isinstance(constant, str):
            yield constant


def _libraries_in(contents: dict[str, Any]) -> set[str]:
    return {value.__name__.partition(".")[0] for value in contents.values() if type(value) is ModuleType}
