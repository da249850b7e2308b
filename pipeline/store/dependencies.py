"""Names what the user's code read in a way that survives a move, and finds its digest again without running it."""

from __future__ import annotations

import hashlib
import os
import site
import stat
import sys
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path

from ..config.code_files import owner_of
from .digests import Digests, stamp, value_digest
from .manifest import is_finder_file
from .output_folder import STATE

ABSENT = "absent"
UNKNOWN = "unknown"
"""Stands for a digest that cannot be had. It matches nothing, so the stage runs again."""

_PACKAGE = "package "
_LINK = "link "
_VARIABLE = "environment variable "
_SITE = "<site-packages>"
# The converter's own tools count by version, in the stage's key. The rest of these have no say in a model.
TOOLS = {
    *("pth2trt", "torch", "torchgen", "functorch", "triton", "nvidia", "cuda", "numpy", "ml_dtypes", "sympy"),
    *("onnx", "onnx_ir", "onnxscript", "onnxruntime", "onnx_graphsurgeon", "polygraphy", "safetensors", "google"),
    *("mpmath", "networkx", "setuptools", "pydantic", "pydantic_core", "yaml", "rich", "pygments", "tqdm", "jinja2"),
    *("fsspec", "packaging", "filelock", "certifi", "huggingface_hub"),
}
_CODE_SUFFIXES = (".py", ".so", ".pyd")
_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/etc/", "/usr/lib/", "/usr/share/zoneinfo/", "/usr/lib64/", "/lib/")
_PRIVATE_FILES = {"token", "stored_tokens", ".netrc"}
_PACKAGED = {"cpp", "triton"}


@dataclass(frozen=True)
class Observed:
    """What a worker saw, by absolute path."""

    files: Mapping[str, str]
    """With each file's stamp when it was first read."""
    listings: frozenset[str] = frozenset()
    packages: frozenset[str] = frozenset()
    blind_spots: tuple[str, ...] = ()
    """Things that the code does which may read files unseen."""
    links: Mapping[str, str] = field(default_factory=dict)
    """Those that the code resolved, with where each led. What it then read goes by the other name."""
    variables: frozenset[str] = frozenset()
    """Of the environment. A last `*` stands for every one that starts so."""


@cache
def _site_folders() -> tuple[str, ...]:
    named = [path for path in sys.path if os.path.basename(path) in ("site-packages", "dist-packages")]
    return tuple(dict.fromkeys(path + os.sep for path in (*named, *site.getsitepackages())))


def is_in_site_folder(path: str) -> bool:
    """Such a file's package can be found again by its name."""
    return path.startswith(_site_folders())


def is_watched(path: str, folder: Path) -> bool:
    """Whether the file counts by itself, for a config in that folder."""
    if not os.path.isabs(path) or is_in_site_folder(path) or owner_of(path + os.sep) in ("python", "pth2trt"):
        return False
    is_system = any((path + os.sep).startswith(top) and not folder.is_relative_to(top) for top in _SYSTEM_FOLDERS)
    is_cache = path.endswith(".pyc") or "__pycache__" in path
    return not (is_system or is_cache or os.path.basename(path) in _PRIVATE_FILES)


class Dependencies:
    """A name is a path from the config's folder or from an anchor, with a last `/` for a listing.

    Or it is `package NAME`, `link PATH` or `environment variable NAME`.
    """

    def __init__(
        self, folder: Path, output: Path, anchors: Mapping[str, Path], digests: Digests, own: Set[str] = frozenset()
    ) -> None:
        """`own` names what we write in the output folder. All else there may be the user's code, weights or data."""
        self._folder, self._output, self._digests, self._own = folder, output, digests, {*own, STATE}
        self._anchors = {f"<{label}>": path for label, path in anchors.items()}
        self._now: dict[str, str] = {}
        _site_folders.cache_clear()  # a program may have changed sys.path since its last call

    def record(self, observed: Observed) -> dict[str, str]:
        sources = {f"code that {spot}": UNKNOWN for spot in observed.blind_spots}
        for file, was in observed.files.items():
            if self._counts(file) and (digest := self._file_as_read(Path(file), was)):
                sources[self._name(Path(file))] = digest
        for listing in observed.listings:
            if self._counts(listing) and not is_in_site_folder(listing + os.sep) and os.path.isdir(listing):
                sources[self._name(Path(listing)) + "/"] = self._listing(Path(listing))
        for package in observed.packages - TOOLS:
            sources[_PACKAGE + package] = self._package(package)
        for link, target in observed.links.items():
            if self._counts(link):
                sources[_LINK + self._name(Path(link))] = self._place(target)
        for variable in observed.variables:
            sources[_VARIABLE + variable] = _variable_digest(variable)
        return dict(sorted(sources.items()))

    def lacks(self, sources: Mapping[str, str], file: Path) -> bool:
        """Whether a file that would be recorded now is not among them."""
        path = os.path.abspath(file)
        return self._counts(path) and os.path.isfile(path) and self._name(Path(path)) not in sources

    def changed(self, sources: Mapping[str, str]) -> Iterator[str]:
        """The names of those that are known to differ now."""
        for name, digest in sources.items():
            if digest != UNKNOWN:
                if name not in self._now:
                    self._now[name] = self._digest(name)
                if self._now[name] != digest:
                    yield name

    def _counts(self, path: str) -> bool:
        if is_in_site_folder(path):
            if path.endswith((*_CODE_SUFFIXES, ".pyc")):
                return False
            top = self._name(Path(path)).split("/")[1]
            return not (top in TOOLS or top.endswith("-info"))
        return is_watched(path, self._folder) and not self._is_own(Path(path))

    def _is_own(self, path: Path) -> bool:
        place = Path(os.path.realpath(path.parent), path.name)
        return self._output in place.parents and place.relative_to(self._output).parts[0] in self._own

    def _place(self, path: str) -> str:
        return value_digest(self._name(Path(path)))

    def _file_as_read(self, path: Path, was: str) -> str | None:
        try:
            status = path.stat()
        except (OSError, ValueError):
            # Gone again, it was a scratch file. Never there, it matters only where the user would put it.
            return ABSENT if was == ABSENT and path.is_relative_to(self._folder) and "<" not in path.name else None
        if not stat.S_ISREG(status.st_mode):
            return None
        return self._digests.file(path) if was in (ABSENT, stamp(status)) else "edited while it was in use"

    def _name(self, path: Path) -> str:
        for label, anchor in (*((_SITE, Path(folder)) for folder in _site_folders()), *self._anchors.items()):
            if path.is_relative_to(anchor):
                return Path(label, path.relative_to(anchor)).as_posix()
        home = Path(os.path.expanduser("~"))
        in_download_cache = str(path).startswith(f"{home}{os.sep}.") and not path.is_relative_to(self._folder)
        if in_download_cache:
            return Path("~", path.relative_to(home)).as_posix()
        if path.drive != self._folder.drive:  # on Windows, no relative path leads there
            return path.as_posix()
        name = Path(os.path.relpath(path, self._folder)).as_posix()
        return f"./{name}" if name.startswith((_LINK, _VARIABLE)) else name

    def _path(self, name: str) -> Path:
        first, _, rest = name.partition("/")
        if first == _SITE:
            candidates = [Path(folder, rest) for folder in _site_folders()]
            return next(filter(Path.exists, candidates), candidates[0])
        anchor = Path(os.path.expanduser("~")) if first == "~" else self._anchors.get(first)
        return anchor / rest if anchor else Path(os.path.normpath(self._folder / name))

    def _digest(self, name: str) -> str:
        try:
            if name.startswith(_PACKAGE) and name[len(_PACKAGE) :].isidentifier():
                return self._package(name[len(_PACKAGE) :])
            if name.startswith(_VARIABLE):
                return _variable_digest(name.removeprefix(_VARIABLE))
            if name.startswith(_LINK):
                return self._place(os.path.realpath(self._path(name.removeprefix(_LINK))))
            path = self._path(name)
            if name.endswith("/"):
                return self._listing(path)
            return self._digests.file(path) if path.is_file() else "not a file" if path.exists() else ABSENT
        except OSError:
            return "unreadable"

    def _listing(self, folder: Path) -> str:
        names = {name for name in os.listdir(folder) if name != "__pycache__" and not name.startswith(".")}
        if (real := folder.resolve()) == self._output:
            names -= self._own | _PACKAGED
        return value_digest(sorted(name for name in names if not self._output.is_relative_to(real / name)))

    def _package(self, name: str) -> str:
        """All of its code, since a package under development changes without changing its version."""
        spec = PathFinder.find_spec(name, [str(self._folder), *sys.path])
        if spec is None:
            return ABSENT
        if not spec.submodule_search_locations:
            return self._digests.file(Path(str(spec.origin)))
        root = next(iter(spec.submodule_search_locations))
        files = []
        for folder, folders, names in os.walk(root):
            folders[:] = set(folders) - {"__pycache__", "tests"}
            files += [
                os.path.join(folder, name)
                for name in names
                if name.endswith(_CODE_SUFFIXES) and not is_finder_file(name)
            ]
        return self._digests.tree(Path(root), files)


def _variable_digest(name: str) -> str:
    """Salted and slow, since the value may be a secret and the manifest is passed around."""
    is_prefix = name.endswith("*")
    found = sorted(
        item for item in os.environ.items() if item[0] == name or (is_prefix and item[0].startswith(name[:-1]))
    )
    if not found:
        return ABSENT
    return hashlib.pbkdf2_hmac("sha256", value_digest(found).encode(), os.fsencode(_VARIABLE + name), 50_000).hex()
