"""What the user is told when something is wrong, and the exit code that goes with it."""

from __future__ import annotations

import errno
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

_OUT_OF_MEMORY = re.compile(
    r"DefaultCPUAllocator: (can't allocate|not enough) memory|(CUDA|CUDA error:|MPS backend) out of memory"
    r"|std::bad_alloc|Failed to allocate memory|Cannot allocate memory|\b(OutOf)?MemoryError\b"
)


@dataclass(frozen=True)
class SourceLine:
    """A line of the model or of the config."""

    file: str
    """Relative to the config's folder, or to the import root for an installed package. Never absolute."""
    line: int
    text: str = ""
    module: str = ""
    """The path of the submodule that was running, such as `backbone.layer1.0`."""
    caller: SourceLine | None = None
    """The user's own line, when this one lies inside a library."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def source_line_from(fields: Mapping[str, Any]) -> SourceLine:
    """The reverse of `dataclasses.asdict`."""
    return SourceLine(**{**fields, "caller": source_line_from(fields["caller"]) if fields.get("caller") else None})


def call_chain(where: SourceLine | None) -> list[SourceLine]:
    """The line, then those that called it. The last is the user's own."""
    return [where, *call_chain(where.caller)] if where else []


@dataclass(frozen=True)
class Diagnostic:
    """One error or warning: what is wrong, where, and the change that would mend it."""

    message: str
    where: SourceLine | None = None
    notes: tuple[str, ...] = ()
    help: str = ""

    def __str__(self) -> str:
        lines = [f"{self.where}: {self.message}" if self.where else self.message]
        for place in call_chain(self.where):
            if place is not self.where:
                lines.append(f"  called from {place}")
            if place.text:
                lines.append(f"  {place.line:>4} | {place.text}")
        if self.where and self.where.module:
            lines.append(f"  in module {self.where.module}")
        lines += [f"  note: {note}" for note in self.notes]
        if self.help:
            lines.append(f"  help: {self.help}")
        return "\n".join(lines)


class Pth2trtError(Exception):
    """Every error that pth2trt raises on purpose. It holds all the blockers that one run found."""

    exit_code: ClassVar[int] = 1

    def __init__(self, *diagnostics: Diagnostic | str) -> None:
        self.diagnostics = tuple(d if isinstance(d, Diagnostic) else Diagnostic(d) for d in diagnostics)
        super().__init__(*self.diagnostics)

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class ConversionError(Pth2trtError):
    """The model cannot be converted, or a check failed."""

    exit_code = 1


class InputError(Pth2trtError):
    """Bad usage, config, checkpoint or data."""

    exit_code = 2

    def prefixed(self, prefix: str) -> InputError:
        return InputError(*(replace(each, message=prefix + each.message) for each in self.diagnostics))


class MachineError(Pth2trtError):
    """The machine lacks something that was asked for: TensorRT, a GPU, disk space."""

    exit_code = 3


def is_out_of_memory(error: BaseException | str) -> bool:
    """PyTorch and ONNX Runtime raise no MemoryError, and tell it in words."""
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return True
    return bool(_OUT_OF_MEMORY.search(error if isinstance(error, str) else f"{type(error).__name__}: {error}"))
