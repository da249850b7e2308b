"""Tells the model's own lines from those of PyTorch and of pth2trt."""

from __future__ import annotations

import functools
import linecache
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import FrameType

from ... import OWN_CODE
from ...errors import SourceLine

_OURS = str(OWN_CODE) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_INSTALLED = re.compile(r".*[\\/](?:site|dist)-packages[\\/](.*)")
_MACHINERY = ("torch/", "onnxscript/", "onnx_ir/", "sympy/", "numpy/", "pth2trt/", "typing_extensions")
_TRACEBACK_LINE = re.compile(r'File "([^"]+)", line (\d+)[^\n]*\n?([^\n]*)')

Place = tuple[str, int]


@functools.cache
def _role(file: str) -> str:
    """`user`, `library` (a model zoo), `layer` (torch.nn's modules) or `machinery`."""
    if installed := _INSTALLED.match(file):
        path = installed[1].replace("\\", "/")
        if path.startswith("torch/nn/modules/") and not path.endswith(("/module.py", "/container.py")):
            return "layer"
        return "machinery" if path.startswith(_MACHINERY) else "library"
    ours = os.path.realpath(file).startswith(_OURS)
    return "machinery" if ours or file.startswith(("<", _STANDARD_LIBRARY)) else "user"


def is_model_file(file: str) -> bool:
    return _role(file) in ("user", "library")


@dataclass
class SourceFinder:
    folder: Path
    module_paths: Mapping[int, str] = field(default_factory=dict)
    """Each submodule's path, by its `id`."""

    def here(self) -> SourceLine | None:
        """The model's line that is running now."""
        return self._of_frames((frame, frame.f_lineno) for frame in model_stack(sys._getframe(1)))

    def raised(self, error: BaseException) -> SourceLine | None:
        """The model's line that was running when this error, or the one that caused it, was raised."""
        cause: BaseException | None = error
        while cause:
            if found := self._of_frames(frames_of(cause)):
                return found
            cause = cause.__cause__
        return None

    def in_traceback(self, text: str) -> SourceLine | None:
        """From the text of a traceback, which is how saved programs hold their lines."""
        entries = _TRACEBACK_LINE.findall(text)[::-1]
        found = self.among((file, int(line)) for file, line, _ in entries)
        if found and not found.text:
            saved = (code for file, line, code in entries if int(line) == found.line and "File " not in code)
            return replace(found, text=next(saved, "").strip())
        return found

    def among(self, places: Iterable[Place]) -> SourceLine | None:
        """The innermost of the model's lines, given places from the innermost outwards."""
        first: dict[str, Place] = {}
        for file, line in places:
            first.setdefault(_role(file), (file, line))
            if "user" in first:
                break
        user = self.line(*first["user"]) if "user" in first else None
        if "library" in first:
            return replace(self.line(*first["library"]), caller=user)
        return user or (self.line(*first["layer"]) if "layer" in first else None)

    def line(self, file: str, line: int) -> SourceLine:
        return SourceLine(_shown(file, self.folder), line, linecache.getline(file, line).strip())

    def _of_frames(self, stack: Iterable[tuple[FrameType, int]]) -> SourceLine | None:
        frames = list(stack)
        found = self.among((frame.f_code.co_filename, line) for frame, line in frames)
        callers = (frame.f_locals.get("self") for frame, _ in frames if frame.f_code.co_name == "_call_impl")
        path = next((self.module_paths[id(module)] for module in callers if id(module) in self.module_paths), "")
        return replace(found, module=path) if found else None


@functools.cache
def _shown(file: str, folder: Path) -> str:
    if installed := _INSTALLED.match(file):
        return installed[1].replace("\\", "/")
    path, root = Path(os.path.realpath(file)), folder.resolve()
    near = next((base for base in (root, *list(root.parents)[:2]) if base.name and path.is_relative_to(base)), None)
    return Path(os.path.relpath(path, root)).as_posix() if near else path.name


def model_stack(frame: FrameType | None) -> Iterator[FrameType]:
    """The frames inside the call to the model, innermost first; none when no model is being called."""
    inside: list[FrameType] = []
    while frame:
        if frame.f_code.co_name == "call_model":
            return iter(inside)
        inside.append(frame)
        frame = frame.f_back
    return iter(())


def frames_of(error: BaseException) -> list[tuple[FrameType, int]]:
    """The frames that an error passed through, innermost first."""
    frames, traceback = [], error.__traceback__
    while traceback:
        frames.append((traceback.tb_frame, traceback.tb_lineno))
        traceback = traceback.tb_next
    return frames[::-1]


def summary_of(error: BaseException) -> str:
    """The root cause in one short line."""
    while error.__cause__:
        error = error.__cause__
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    # TorchScript puts its own traceback first, and the cause last.
    text = lines[-1] if "Traceback" in str(error) else next(iter(lines), "")
    return f"{type(error).__name__}: {text[:400]}".removesuffix(": ")
