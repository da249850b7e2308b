"""Times work on a CUDA stream with CUDA events, and replays it as a CUDA graph."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ..errors import MachineError
from . import trt

Work = Callable[[], object]
_FEWEST_CALLS, _MOST_CALLS = 10, 20_000
_CAPTURE_THREAD_LOCAL = 1


@dataclass(frozen=True)
class Latency:
    """Of calls that were queued back to back, with their inputs and outputs on the GPU."""

    calls: int
    p50_ms: float
    p90_ms: float
    p99_ms: float
    calls_per_second: float

    @classmethod
    def of(cls, milliseconds: list[float]) -> Latency:
        p50, p90, p99 = map(float, np.percentile(milliseconds, [50, 90, 99]))
        return cls(len(milliseconds), p50, p90, p99, 1000 * len(milliseconds) / sum(milliseconds))


def _cuda(function: str, *arguments: object) -> None:
    if status := getattr(trt.cuda_runtime().handle, function)(*arguments):
        raise MachineError(f"{function} failed with CUDA error {status}")


def measure(work: Work, stream: int, seconds: float) -> Latency:
    """Warm up for a quarter of the time, which also tells how many calls will fill it."""
    handle = ctypes.c_void_p(stream)
    work()
    _cuda("cudaStreamSynchronize", handle)
    started, warm_ups = time.perf_counter(), 0
    while warm_ups < 3 or time.perf_counter() - started < seconds / 4:
        work()
        _cuda("cudaStreamSynchronize", handle)
        warm_ups += 1
    calls = min(max(round(seconds * warm_ups / (time.perf_counter() - started)), _FEWEST_CALLS), _MOST_CALLS)
    record = trt.cuda_runtime().handle.cudaEventRecord
    with _events(calls + 1) as events:
        record(events[0], handle)
        for event in events[1:]:
            work()
            record(event, handle)
        _cuda("cudaStreamSynchronize", handle)
        return Latency.of([_elapsed(start, end) for start, end in pairwise(events)])


@contextmanager
def _events(count: int) -> Iterator[list[ctypes.c_void_p]]:
    events = [ctypes.c_void_p() for _ in range(count)]
    try:
        for event in events:
            _cuda("cudaEventCreate", ctypes.byref(event))
        yield events
    finally:
        for event in filter(None, events):
            _cuda("cudaEventDestroy", event)


def _elapsed(start: ctypes.c_void_p, end: ctypes.c_void_p) -> float:
    milliseconds = ctypes.c_float()
    _cuda("cudaEventElapsedTime", ctypes.byref(milliseconds), start, end)
    return milliseconds.value


@contextmanager
def as_cuda_graph(work: Callable[[], bool], stream: int) -> Iterator[Work | None]:
    """The same work as one launch, or None where it waits for the GPU on the way and so cannot be captured."""
    runtime = trt.cuda_runtime().handle
    handle, graph, executable = ctypes.c_void_p(stream), ctypes.c_void_p(), ctypes.c_void_p()
    _cuda("cudaStreamBeginCapture", handle, _CAPTURE_THREAD_LOCAL)
    try:
        queued = work()
    finally:
        status = runtime.cudaStreamEndCapture(handle, ctypes.byref(graph))
    try:
        if queued and not status:
            _cuda("cudaGraphInstantiateWithFlags", ctypes.byref(executable), graph, ctypes.c_ulonglong(0))
            yield lambda: runtime.cudaGraphLaunch(executable, handle)
        else:
            runtime.cudaGetLastError()
            yield None
    finally:
        if executable:
            runtime.cudaGraphExecDestroy(executable)
        if graph:
            runtime.cudaGraphDestroy(graph)
