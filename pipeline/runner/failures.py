"""Turns any exception into an error that the user can act on."""

from __future__ import annotations

import errno
from collections.abc import Iterator

from ..errors import ConversionError, Diagnostic, InputError, MachineError, Pth2trtError

_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_NO_ROOM_TEXTS = ("No space left on device", "Disk quota exceeded", "File too large")
_EXPORT_PACKAGES = {"torch", "onnxscript", "onnx_ir", "sympy", "safetensors"}


class DiskFullError(MachineError):
    """Nothing that the failed command wrote is worth the space that it takes."""


def disk_full(reason: str = "No space left on device") -> DiskFullError:
    remedy = "free some disk space, or choose another folder with --out"
    return DiskFullError(Diagnostic(f"the disk is full: {reason}", help=remedy))


def explain_failure(error: BaseException) -> Pth2trtError:
    """One of the plain error classes, which any process can unpickle, with the original as its cause."""
    explained = _translated(error)
    if explained is not error:
        explained.__cause__ = error
    return explained


def _translated(error: BaseException) -> Pth2trtError:
    for cause in _causes(error):
        if isinstance(cause, OSError) and cause.errno in _NO_ROOM:
            return disk_full(str(cause.strerror))
    if isinstance(error, DiskFullError):
        return error
    if reason := next((text for text in _NO_ROOM_TEXTS if text in str(error)), None):
        return disk_full(reason)
    if isinstance(error, Pth2trtError):
        kind = {2: InputError, 3: MachineError}.get(error.exit_code, ConversionError)
        return error if type(error) is kind else kind(*error.diagnostics)
    return _unplanned(error)


def _unplanned(error: BaseException) -> Pth2trtError:
    if isinstance(error, ModuleNotFoundError) and error.name in _EXPORT_PACKAGES:
        remedy = "install pth2trt with its `export` extra, or give `build` and `verify` the output folder"
        return MachineError(
            Diagnostic(f"exporting needs PyTorch and its ONNX exporter, and {error.name} is not installed", help=remedy)
        )
    if isinstance(error, MemoryError):
        return MachineError(Diagnostic("out of memory", help="narrow `dims`, or lower `verify.reference_megabytes`"))
    if isinstance(error, SystemExit):
        return InputError(f"the model's code called sys.exit({error.code!r})")
    if isinstance(error, (PermissionError, NotADirectoryError, IsADirectoryError, FileExistsError)):
        return InputError(f"cannot use {error.filename}: {error.strerror}" if error.filename else str(error))
    if isinstance(error, OSError) and error.errno in (errno.EROFS, errno.ENAMETOOLONG):
        return InputError(f"cannot write {error.filename}: {error.strerror}")
    remedy = "this may be a bug in pth2trt: run again with -v, and report it with that output"
    return ConversionError(Diagnostic(f"unexpected {type(error).__name__}: {str(error)[:2000]}", help=remedy))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
