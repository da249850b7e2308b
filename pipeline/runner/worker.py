"""Runs work in another interpreter with a time limit: a builder can crash or hang, and a model can call `exit`."""

from __future__ import annotations

import linecache
import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, TypeVar, cast

from ..config.code_files import owner_of, source_line
from ..errors import ConversionError, Diagnostic, MachineError, Pth2trtError, SourceLine
from ..graph.cpu_trial import crash_name, onnxruntime_failure
from ..progress import Limit, note

_Value = TypeVar("_Value")

LONGEST_SECONDS = 6 * 3600.0
"""The limit of work that has no `timeout` setting."""

# The working folder is the model's, whose own modules must not shadow those that we import.
_BOOTSTRAP = f"import sys; sys.path[:] = sys.argv[3:]; from {__package__}.worker_main import serve; serve()"
_NO_SPINNING = {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_THREAD_TIMEOUT": "4"}
"""PyTorch, NumPy and ONNX Runtime take turns, each with threads of its own. Idle ones must leave the cores alone."""
_HUGE_PAGES = {
    "GLIBC_TUNABLES": f"glibc.malloc.hugetlb=1:glibc.malloc.top_pad={1 << 25}:glibc.malloc.mmap_threshold={1 << 25}"
}
"""A page fault for each 4 KB of a tensor is a tenth of the work. The heap gets huge pages by growing in strides."""
_FRAME = re.compile(r'File "(.+)", line (\d+)')
_ONNXRUNTIME_FRAME = re.compile(r'File ".*[/\\]onnxruntime[/\\.]')
_STACK_DUMP = re.compile(
    r"Fatal Python error|Windows fatal exception|(Current thread|Thread) 0x|Stack \(most recent|Extension modules"
)


@dataclass(frozen=True)
class Supervision:
    """What the caller wants of all the workers of one command."""

    echo: Callable[[str], None] | None = None
    """Takes each line that a worker prints."""
    threads: int | None = None
    cancelled: threading.Event = field(default_factory=threading.Event)

    def stop_if_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise KeyboardInterrupt


@dataclass(frozen=True)
class Role:
    title: str
    """What a message calls the worker."""
    preload: tuple[str, ...] = ()
    """Our modules that it imports as it starts."""


class WorkerTraceback(Exception):
    """The cause of an error that was raised in a worker: its text is the traceback from there."""


class WorkerStoppedError(ConversionError):
    """It ran out of time, or the system killed it."""


class StepFailedError(ConversionError):
    """It hung or crashed in a step that has a `Limit` of its own."""


class Worker:
    """Starts at once, so that a later `call` finds it ready."""

    def __init__(self, role: Role, folder: Path, supervision: Supervision) -> None:
        self._title, self._folder, self._supervision = role.title, folder, supervision
        self._replies: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self._output: deque[str] = deque(maxlen=400)
        lifeline, self._lifeline = os.pipe()
        threads = {"OMP_NUM_THREADS": str(supervision.threads)} if supervision.threads else {}
        try:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-u",
                    "-c",
                    _BOOTSTRAP,
                    str(lifeline),
                    ",".join(f"pth2trt.pipeline.{module}" for module in role.preload),
                    *map(os.path.abspath, sys.path),
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=folder,
                env={**_NO_SPINNING, **_HUGE_PAGES, **threads, **os.environ},
                start_new_session=True,
                pass_fds=[lifeline] if sys.platform == "linux" else [],
            )
        finally:
            os.close(lifeline)
        threading.Thread(target=self._read_replies, args=[self._process.stdout], daemon=True).start()
        self._output_reader = threading.Thread(target=self._read_output, args=[self._process.stderr], daemon=True)
        self._output_reader.start()

    def call(self, function: Callable[..., _Value], *arguments: Any, seconds: float, remedy: str = "") -> _Value:
        """What the function returns or raises there. `remedy` says how to get more time."""
        assert self._process.stdin
        self._output.clear()
        with suppress(OSError):  # It has died, which the wait reports. Windows says EINVAL, not EPIPE.
            self._process.stdin.write(pickle.dumps(pickle.dumps((function, arguments))))
            self._process.stdin.flush()
        deadline = step_deadline = time.monotonic() + seconds
        step: Limit | None = None
        while time.monotonic() < deadline:
            self._supervision.stop_if_cancelled()
            try:
                kind, content = self._replies.get(timeout=0.2)
            except queue.Empty:
                # A process that it forked may hold the pipe open, so the pipe's end is not awaited.
                if self._process.poll() is not None and self._replies.empty():
                    raise self._death(step) from None
                if step and time.monotonic() > step_deadline:
                    raise self._hang(step) from None
                continue
            if kind == "result":
                return cast(_Value, content)
            if kind == "error":
                error, trace = content
                raise error from WorkerTraceback(trace)
            if kind == "note":
                note(content)
            elif step := content:
                step_deadline = time.monotonic() + content.seconds
        raise self._overrun(seconds, remedy)

    def close(self) -> None:
        """Ends it and whatever it started. It holds nothing to save, and PyTorch takes a second to unwind."""
        if self._lifeline < 0:
            return
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        os.close(self._lifeline)
        self._lifeline = -1
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()
        self._output_reader.join(1)

    def _death(self, step: Limit | None) -> Pth2trtError:
        code = self._process.returncode
        self.close()
        if any(map(_ONNXRUNTIME_FRAME.search, self._output.copy())) and (failure := onnxruntime_failure()):
            return MachineError(replace(failure, message=f"{failure.message}, and {self._title} needs it"))
        error, subject = (StepFailedError, step.subject) if step else (ConversionError, "")
        if not (name := crash_name(code)):
            return error(self._diagnostic(f"ended its process with exit code {code}", "", subject))
        if name == "SIGKILL":
            return WorkerStoppedError(
                self._diagnostic("was killed (SIGKILL)", "the machine may have run out of memory")
            )
        return error(self._diagnostic(f"crashed ({name})", "run with -v to see all that it printed", subject))

    def _hang(self, step: Limit) -> StepFailedError:
        self.close()
        problem = f"hangs: it did not finish in {step.seconds:g} seconds"
        return StepFailedError(self._diagnostic(problem, step.remedy, step.subject))

    def _overrun(self, seconds: float, remedy: str) -> WorkerStoppedError:
        if sys.platform != "win32":
            self._process.send_signal(signal.SIGUSR1)  # prints its stack, which names the line that hangs
            time.sleep(0.3)
        self.close()
        return WorkerStoppedError(self._diagnostic(f"timed out: it did not finish in {seconds:g} seconds", remedy))

    def _diagnostic(self, problem: str, remedy: str, subject: str = "") -> Diagnostic:
        lines = [line for line in self._output.copy() if line.strip()]
        said = [line for line in lines if not _FRAME.search(line) and not _STACK_DUMP.match(line)]
        notes = tuple(f"it printed: {line[:300]}" for line in said[-3:])
        return Diagnostic(f"{subject or self._title} {problem}", self._users_line(lines), notes, remedy)

    def _users_line(self, lines: list[str]) -> SourceLine | None:
        """The innermost frame of a stack dump that is the user's own."""
        for frame in filter(None, map(_FRAME.search, lines)):
            if owner_of(frame[1]) == "user":
                linecache.checkcache(frame[1])
                return source_line(frame[1], int(frame[2]), self._folder)
        return None

    def _read_replies(self, stream: IO[bytes]) -> None:
        try:
            with stream, suppress(EOFError, pickle.UnpicklingError):  # it died, perhaps in mid-sentence
                while True:
                    self._replies.put(pickle.load(stream))
        except Exception as error:
            self._replies.put(("error", (error, "")))

    def _read_output(self, stream: IO[bytes]) -> None:
        with stream:
            while raw := stream.readline(1 << 16):
                self._output.append(line := raw.decode(errors="replace").rstrip())
                if self._supervision.echo:
                    self._supervision.echo(line)


def call_in_worker(title: str, supervision: Supervision, function: Callable[[], _Value]) -> _Value:
    """One call, in a worker of its own."""
    with closing(Worker(Role(title), Path.cwd(), supervision)) as worker:
        return worker.call(function, seconds=LONGEST_SECONDS)
