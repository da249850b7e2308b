"""PyTorch checkpoints to checked TensorRT engines."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .pipeline.capture.lowering import Lowering
    from .pipeline.checks.check import Check
    from .pipeline.engine.runtime import Engine, load
    from .pipeline.errors import ConversionError, Diagnostic, InputError, MachineError, Pth2trtError
    from .pipeline.report.result import Result
    from .pipeline.runner.api import build, export, fix, run, verify
    from .pipeline.surgery.rule import Decline, Rule, rule
    from .pipeline.tools.attach import attach

__all__ = [
    "Check",
    "ConversionError",
    "Decline",
    "Diagnostic",
    "Engine",
    "InputError",
    "Lowering",
    "MachineError",
    "Pth2trtError",
    "Result",
    "Rule",
    "attach",
    "build",
    "export",
    "fix",
    "load",
    "rule",
    "run",
    "verify",
]

# Each name is imported when it is first used: the command line starts in a moment, and `load` needs no PyTorch.
_HOMES = {
    "runner.api": ("build", "export", "fix", "run", "verify"),
    "capture.lowering": ("Lowering",),
    "checks.check": ("Check",),
    "engine.runtime": ("Engine", "load"),
    "errors": ("ConversionError", "Diagnostic", "InputError", "MachineError", "Pth2trtError"),
    "report.result": ("Result",),
    "surgery.rule": ("Decline", "Rule", "rule"),
    "tools.attach": ("attach",),
}

if not TYPE_CHECKING:

    def __getattr__(name):
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f".pipeline.{home}", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
