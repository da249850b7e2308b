"""Turns any exception into an error that the user can act on."""

from __future__ import annotations

import dis
import errno
import os
from collections.abc import Iterator

from ..errors import ConversionError, Diagnostic, InputError, MachineError, Pth2trtError, is_out_of_memory
from .worker import WorkerTraceback

_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_EXPORT_PACKAGES = {"torch", "onnxscript", "onnx_ir", "sympy", "safetensors"}


class NoRoomError(MachineError):
    """Nothing that the failed command wrote is worth the space that it takes."""


def no_room(number: int = errno.ENOSPC) -> NoRoomError:
    reason = os.strerror(number)
    if number == errno.EFBIG:
        remedy = "raise `ulimit -f`, or choose a folder on another file system with --out: FAT32 stops at 4 GB"
        return NoRoomError(Diagnostic(f"a file has reached the limit on a file's size: {reason}", help=remedy))
    remedy = "free some disk space, or choose another folder with --out"
    return NoRoomError(Diagnostic(f"the disk is full: {reason}", help=remedy))


def explain_failure(error: BaseException) -> Pth2trtError:
    """One of the plain error classes, which any process can unpickle, with the original as its cause."""
    explained = _translated(error)
    if explained is not error:
        explained.__cause__ = error
    return explained


def _translated(error: BaseException) -> Pth2trtError:
    # A worker has named its error already, when the causes were still there to see.
    is_named = isinstance(error, MachineError) or isinstance(error.__cause__, WorkerTraceback)
    if not (is_named and isinstance(error, Pth2trtError)) and (shortage := _shortage(error)):
        return shortage
    if isinstance(error, Pth2trtError):
        kind = {2: InputError, 3: MachineError}.get(error.exit_code, ConversionError)
        return error if type(error) in (kind, NoRoomError) else kind(*error.diagnostics)
    return _unplanned(error)


def _shortage(error: BaseException) -> MachineError | None:
    """Of room or memory, whatever it was blamed on as it passed through the model's code or ours."""
    for cause in _causes(error):
        if (number := _write_error(cause)) is not None:
            return no_room(number)
        texts = _texts_of(cause) if isinstance(cause, Pth2trtError) else [cause]
        if said := next(filter(is_out_of_memory, texts), None):
            return _out_of_memory(str(said), error)
    return None


def _write_error(error: BaseException) -> int | None:
    if isinstance(error, OSError) and error.errno:
        return error.errno if error.errno in _NO_ROOM else None
    if isinstance(error, Pth2trtError):  # A library's log, in which "File too large" could mean anything.
        text, numbers = " ".join(_texts_of(error)), _NO_ROOM - {errno.EFBIG}
    else:
        text, numbers = str(error) if _is_from_native_code(error) else "", _NO_ROOM
    return next((number for number in numbers if os.strerror(number) in text), None)


def _is_from_native_code(error: BaseException) -> bool:
    """That passes the system's error on as text. The words of a `raise` statement are its author's own."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    return last is not None and last.tb_frame.f_code.co_code[last.tb_lasti] != dis.opmap["RAISE_VARARGS"]


def _texts_of(error: Pth2trtError) -> list[str]:
    """Without the lines of source that it quotes."""
    return [text for diagnostic in error.diagnostics for text in (diagnostic.message, *diagnostic.notes)]


def _out_of_memory(said: str, error: BaseException) -> MachineError:
    lines = [diagnostic.where for diagnostic in error.diagnostics] if isinstance(error, Pth2trtError) else []
    where = next((line for line in lines if line and line.file.endswith(".py")), None)
    remedy = "use a machine with more; or, if it grows with the inputs, lower `dims` or `verify.reference_megabytes`"
    return MachineError(Diagnostic("out of memory", where, (said[:500],) if said else (), remedy))


def _unplanned(error: BaseException) -> Pth2trtError:
    if isinstance(error, ModuleNotFoundError) and error.name in _EXPORT_PACKAGES:
        remedy = "install pth2trt with its `export` extra, or give `build` and `verify` the output folder"
        return MachineError(
            Diagnostic(f"exporting needs PyTorch and its ONNX exporter, and {error.name} is not installed", help=remedy)
        )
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
