"""Runs commands side by side, each with a time limit, and leaves none of their processes behind."""

import os
import signal
import subprocess
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

POLL_SECONDS = 0.05


@dataclass
class Task:
    name: str
    command: list
    limit: float
    folder: Path
    """It runs there, and what it prints goes to the files `stdout` and `stderr` there."""
    environment: dict[str, str] = field(default_factory=dict)
    prepare: Callable[[], object] = lambda: None


class Process:
    def __init__(self, task):
        self.task, self.started = task, time.monotonic()
        self.timed_out, self.seconds, self.cpu_seconds = False, 0.0, 0.0
        task.folder.mkdir(parents=True, exist_ok=True)
        task.prepare()
        # Files and not pipes, which a process that outlives its parent could hold open.
        with (task.folder / "stdout").open("wb") as stdout, (task.folder / "stderr").open("wb") as stderr:
            self._child = subprocess.Popen(
                task.command,
                cwd=task.folder,
                env=os.environ | task.environment,
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                bufsize=0,
                start_new_session=True,
            )

    @property
    def exit_code(self):
        return self._child.returncode

    def has_ended(self):
        if self.exit_code is None:
            # Unlike Popen's own wait, it tells the CPU time, with that of the workers.
            pid, status, usage = os.wait4(self._child.pid, os.WNOHANG)
            if pid:
                self._child.returncode = os.waitstatus_to_exitcode(status)
                self.seconds, self.cpu_seconds = time.monotonic() - self.started, usage.ru_utime + usage.ru_stime
        return self.exit_code is not None

    def end(self):
        """pth2trt's workers have process groups of their own, which the kernel kills when their parent is gone."""
        with suppress(ProcessLookupError):
            os.killpg(self._child.pid, signal.SIGKILL)
        # A process that is stuck in the driver may not die at once, and must not hold up the rest.
        wait_until(self.has_ended, time.monotonic() + 2)
        self.seconds = self.seconds or time.monotonic() - self.started
        self._child.stdin.close()

    def send_line(self):
        with suppress(BrokenPipeError):
            self._child.stdin.write(b"\n")

    def printed(self, stream):
        return (self.task.folder / stream).read_text("utf-8", "replace")

    def last_line(self, stream="stderr"):
        return self.printed(stream).strip().rpartition("\n")[2]


def wait_until(condition, deadline):
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
    return met


def run_all(tasks, jobs, deadline):
    """Starts them in order, and yields each process as it ends. Those that the deadline cuts off are not yielded."""
    waiting, running = deque(tasks), []
    try:
        while (waiting or running) and time.monotonic() < deadline:
            while waiting and len(running) < jobs:
                running.append(Process(waiting.popleft()))
            time.sleep(POLL_SECONDS)
            for process in running.copy():
                process.timed_out = not process.has_ended() and time.monotonic() > process.started + process.task.limit
                if process.timed_out or process.has_ended():
                    process.end()
                    running.remove(process)
                    yield process
    finally:
        for process in running:
            process.end()
