"""Tells the model's own lines from those of PyTorch and of pth2trt."""

from __future__ import annotations

import functools
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import FrameType
from typing import Any, Literal

from ...config.code_files import installed_path, owner_of, source_line
from ...errors import SourceLine

_MACHINERY = ("torch/", "onnxscript/", "onnx_ir/", "sympy/", "numpy/", "typing_extensions")
_TRACEBACK_LINE = re.compile(r'File "([^"]+)", line (\d+)[^\n]*\n?([^\n]*)')

Place = tuple[str, int]


@functools.cache
def _role(file: str) -> Literal["user", "library", "layer", "machinery"]:
    """A `library` is a model zoo, and a `layer` one of torch.nn's modules."""
    owner, path = owner_of(file), installed_path(file)
    if owner != "installed":
        return "user" if owner == "user" else "machinery"
    if path.startswith("torch/nn/modules/") and not path.endswith(("/module.py", "/container.py")):
        return "layer"
    return "machinery" if path.startswith(_MACHINERY) else "library"


def is_model_file(file: str) -> bool:
    return _role(file) in ("user", "library")


@dataclass
class SourceFinder:
    folder: Path
    module_path_at: Callable[[FrameType], str] = lambda frame: ""
    """The path of the submodule that a frame is calling, if it is calling one."""

    def here(self) -> SourceLine | None:
        """The model's line that is running now."""
        return self._of_frames((frame, frame.f_lineno) for frame in model_stack(sys._getframe(1)))

    def at(self, frame: FrameType, line: int) -> SourceLine | None:
        """A line of a function that is running now."""
        return self._of_frames((each, line if each is frame else each.f_lineno) for each in model_stack(frame))

    def raised(self, error: BaseException) -> SourceLine | None:
        """The model's line that was running when this error, or the one that caused it, was raised."""
        return next(filter(None, (self._of_frames(frames_of(cause)) for cause in causes_of(error))), None)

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
        return source_line(file, line, self.folder)

    def _of_frames(self, stack: Iterable[tuple[FrameType, int]]) -> SourceLine | None:
        frames = list(stack)
        found = self.among((frame.f_code.co_filename, line) for frame, line in frames)
        path = next(filter(None, (self.module_path_at(frame) for frame, _ in frames)), "")
        return replace(found, module=path) if found else None


def enter_model(model: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Calls the model. The frames inside this call are its own."""
    return model(*args, **kwargs)


def model_stack(frame: FrameType | None) -> Iterator[FrameType]:
    """The frames inside the call to the model, innermost first; none when no model is being called."""
    inside: list[FrameType] = []
    while frame:
        if frame.f_code is enter_model.__code__:
            return iter(inside)
        inside.append(frame)
        frame = frame.f_back
    return iter(())


def frames_of(error: BaseException) -> list[tuple[FrameType, int]]:
    """The frames that an error passed through, innermost first."""
    return list(traceback.walk_tb(error.__traceback__))[::-1]


def causes_of(error: BaseException) -> list[BaseException]:
    """The error, then the one that it was raised from, and so on."""
    return [error, *causes_of(error.__cause__)] if error.__cause__ else [error]


def summary_of(error: BaseException) -> str:
    """The root cause in one short line."""
    error = causes_of(error)[-1]
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    # TorchScript puts its own traceback first, and the cause last.
    text = lines[-1] if "Traceback" in str(error) else next(iter(lines), "")
    return f"{type(error).__name__}: {text[:400]}".removesuffix(": ")
