"""Runs a function on each name, so that a crash or a hang costs only that name."""

import gc
import multiprocessing
import os
import signal
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Limits:
    cpu_seconds: int
    wall_seconds: int
    per_fork: int


def _work(judge, names, pipe, cpu_seconds):
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    for name in names:
        started = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)  # Ends the process, also from inside the builder.
        try:
            result = judge(name)
        except Exception as error:
            result = f"{type(error).__name__}: {error}"
        pipe.send((result, time.process_time() - started))


def results_of(
    judge: Callable, names: list[str], warm_up: Callable, limits: Limits
) -> Iterator[tuple[str, object, float]]:
    """Each name, its result or the text of its crash, and its CPU time. The forks inherit what `warm_up` caches."""
    torch.set_num_threads(1)
    warm_up()
    gc.freeze()
    pending = deque(names)
    while pending:
        share = list(pending)[: limits.per_fork]
        receiver, sender = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(
            target=_work, args=(judge, share, sender, limits.cpu_seconds)
        )
        child.start()
        sender.close()
        try:
            for _ in share:
                if not receiver.poll(limits.wall_seconds):
                    yield pending.popleft(), "hung", 0
                    break
                result = receiver.recv()
                yield pending.popleft(), *result
        except EOFError:
            child.join()
            yield pending.popleft(), f"ended with code {child.exitcode}", 0
        finally:
            child.kill()
            child.join()
