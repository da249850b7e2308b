"""Runs a function on each operator's name, so that a crash or a hang costs only that operator."""

import gc
import multiprocessing
import os
import signal
import time
from collections import deque
from collections.abc import Callable, Iterator

import torch

CPU_SECONDS, WALL_SECONDS = 120, 600
OPERATORS_PER_FORK = 50


def _work(judge, names, pipe):
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    for name in names:
        started = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # Ends the process, also from inside the builder.
        try:
            result = judge(name)
        except Exception as error:
            result = f"{type(error).__name__}: {error}"
        pipe.send((result, time.process_time() - started))


def results_of(judge: Callable, names: list[str], warm_up: Callable) -> Iterator[tuple[str, object, float]]:
    """Each name, its result or the text of its crash, and its CPU time. The forks inherit what `warm_up` caches."""
    torch.set_num_threads(1)
    warm_up("addmm")
    gc.freeze()
    pending = deque(names)
    while pending:
        share = list(pending)[:OPERATORS_PER_FORK]
        receiver, sender = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(target=_work, args=(judge, share, sender))
        child.start()
        sender.close()
        try:
            for _ in share:
                if not receiver.poll(WALL_SECONDS):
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
