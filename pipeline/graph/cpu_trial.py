"""Whether ONNX Runtime works on this machine. It is tried in another process, since it may end the one that loads it.

On Arm Linux it sizes a table by the number of cores and indexes it by each core's id. With cores offline, as in most
power modes of a Jetson Orin, it writes past the end: at import, at the first session, or unseen until the exit.
No setting turns that off, and older releases differ only in not noticing.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

from ..errors import Diagnostic

_TRIAL = f"import sys; sys.path[:] = sys.argv[1:]; from {__package__}.cpu_runner import run_smallest; run_smallest()"
_OFFLINE_CORES = Path("/sys/devices/system/cpu/offline")
_SECONDS = 300


@cache
def onnxruntime_failure() -> Diagnostic | None:
    """Why ONNX Runtime must not be used in this process, or None where it works. The first call starts Python."""
    if sys.platform != "linux":
        return None
    command = [sys.executable, "-c", _TRIAL, *map(os.path.abspath, sys.path)]
    try:
        trial = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        return _explained("hangs", [])
    if trial.returncode == 0:
        return None
    said = [line for line in trial.stderr.decode(errors="replace").splitlines() if line.strip()]
    crash = crash_name(trial.returncode)
    return _explained(f"crashes ({crash})" if crash else "does not load", said[-1:])


def crash_name(exit_code: int) -> str:
    """The signal or the Windows exception that ended a process. Empty where it chose its own exit code."""
    if exit_code < 0:
        return next((each.name for each in signal.Signals if each == -exit_code), f"signal {-exit_code}")
    return f"exception 0x{exit_code:X}" if exit_code >= 0xC0000000 else ""


def _explained(problem: str, said: list[str]) -> Diagnostic:
    notes = [f"it printed: {line[:300]}" for line in said]
    remedy = "install another release of onnxruntime"
    if offline := _OFFLINE_CORES.exists() and _OFFLINE_CORES.read_text(encoding="ascii").strip():
        notes.append(f"cores {offline} are offline, which it cannot handle on Arm: onnxruntime issue 24092")
        remedy = f"bring every core online (on a Jetson, choose the MAXN power mode with `nvpmodel`), or {remedy}"
    return Diagnostic(f"ONNX Runtime {problem} on this machine", notes=tuple(notes), help=remedy)
