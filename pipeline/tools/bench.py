"""`pth2trt bench`: how fast each engine runs at min, opt and max, beside PyTorch on the same GPU."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from .. import progress
from ..checks.probes import random_feed
from ..checks.references import load_references, typical
from ..config.profile import CORNERS, Corner, Sizes, describe
from ..engine.gpu import find_gpu, why_no_gpu
from ..engine.load_check import check_once
from ..engine.messages import NodeLines
from ..engine.session import Session, open_stored
from ..engine.timing import Latency, as_cuda_graph, measure
from ..errors import Diagnostic, InputError, MachineError
from ..graph.arrays import Feed
from ..store.manifest import Manifest, open_folder
from .layer_times import LineTime, time_lines

if TYPE_CHECKING:
    from ..config import Config

_LINES_SHOWN = 12
_LEAST_GAIN = 1.02
"""Two runs of one engine can differ by as much."""


@dataclass(frozen=True)
class Workload:
    corner: Corner
    sizes: Sizes
    feed: Feed


@dataclass(frozen=True)
class Timing:
    runner: str
    """`engine`, `engine, CUDA graph` or `PyTorch`."""
    precision: str
    corner: Corner
    sizes: Sizes
    latency: Latency


@dataclass(frozen=True)
class Comparison:
    """An engine beside what it would replace, by the medians of plain calls."""

    precision: str
    corner: Corner
    peer: str
    """`PyTorch` or `the fp16 engine`."""
    speedup: float
    faster: bool

    def __str__(self) -> str:
        if self.faster:
            return f"the {self.precision} engine is {self.speedup:.2f} times as fast as {self.peer}"
        return (
            f"the {self.precision} engine is NO FASTER than {self.peer}: it takes {1 / self.speedup:.2f} times as long"
        )


@dataclass(frozen=True)
class BenchResult:
    gpu: str
    runtime: str
    timings: tuple[Timing, ...]
    layers: dict[str, tuple[LineTime, ...]]
    """By precision, at opt."""
    warnings: tuple[Diagnostic, ...] = ()
    comparisons: tuple[Comparison, ...] = ()

    def text(self) -> str:
        lines = [f"{self.runtime} on {self.gpu}; milliseconds on the GPU, without copies to and from it"]
        for corner in dict.fromkeys(timing.corner for timing in self.timings):
            timings = [timing for timing in self.timings if timing.corner == corner]
            lines += ["", f"{corner}: {describe(timings[0].sizes)}"]
            lines.append(f"  {'':<26}{'p50':>10}{'p90':>10}{'p99':>10}{'calls/s':>10}")
            lines += [_row(timing) for timing in timings]
            lines += [f"  {comparison}" for comparison in self.comparisons if comparison.corner == corner]
        for precision, times in self.layers.items():
            total = sum(time.milliseconds for time in times) or 1.0
            lines += ["", f"{precision} at opt, by source line (timing each kernel slows it)"]
            lines += [_line_row(time, total) for time in times[:_LINES_SHOWN]]
        lines += [f"\nwarning: {warning}" for warning in self.warnings]
        return "\n".join(lines)


def _row(timing: Timing) -> str:
    label, took = f"{timing.precision} {timing.runner}", timing.latency
    return f"  {label:<26}{took.p50_ms:>10.3f}{took.p90_ms:>10.3f}{took.p99_ms:>10.3f}{took.calls_per_second:>10.1f}"


def _line_row(time: LineTime, total: float) -> str:
    place = ", ".join(map(str, time.lines)) or "TensorRT's own copies and shape work"
    text = f"  {time.lines[0].text}" if len(time.lines) == 1 else ""
    return f"  {time.milliseconds:>8.3f}{time.milliseconds / total:>6.0%}  {place}{text}".rstrip()


def bench(
    folder: Path,
    precisions: Sequence[str] = (),
    seconds: float = 1.0,
    layers: bool = False,
    config: Config | None = None,
) -> BenchResult:
    """Time each engine for `seconds` at each size. With a config, the model's own code runs too, as the peer."""
    if not 0 < seconds <= 3600:
        raise InputError(f"the time for each measurement is {seconds:g} s: give more than 0 and at most 3600")
    manifest = open_folder(folder)
    if (gpu := find_gpu()) is None:
        remedy = "copy the output folder to a machine that has one, and run `pth2trt bench` on it there"
        raise MachineError(Diagnostic(f"timing an engine needs a GPU, and {why_no_gpu()}", help=remedy))
    chosen = list(precisions or manifest.engine_precisions or [manifest.engine(folder).precision])
    workloads, by_line = _workloads(folder, manifest), {}
    timings: list[Timing] = []
    doubts: list[Diagnostic | None] = []
    for precision in chosen:
        stored = manifest.engine(folder, precision)
        doubts.append(check_once(folder, manifest, stored))
        session = open_stored(folder, manifest, stored, tuned=True)
        for workload in workloads:
            progress.note(f"timing the {precision} engine at {describe(workload.sizes)}")
            timings += _time_engine(session, precision, workload, seconds)
        if layers:
            usual = next(workload for workload in workloads if workload.corner == "opt")
            session.start(usual.sizes, usual.feed)
            by_line[precision] = time_lines(session, NodeLines(folder / manifest.graph_in_engine(stored.precision)))
        runtime = str(session.backend)
        session.close()
        del session
    peer, warnings = _time_pytorch(config, chosen, workloads, seconds)
    timings += peer
    warnings = (*filter(None, [*doubts, _not_timed(manifest)]), *warnings)
    return BenchResult(str(gpu), runtime, tuple(timings), by_line, warnings, tuple(compare(timings)))


def _not_timed(manifest: Manifest) -> Diagnostic | None:
    steps = {"copying the state for the next call": manifest.state, "drawing the noise": manifest.noise}
    left_out = " and ".join(step for step, tensors in steps.items() if tensors)
    return Diagnostic(f"the engine's times leave out {left_out}") if left_out else None


def compare(timings: Sequence[Timing]) -> Iterator[Comparison]:
    """Each engine beside PyTorch, and an 8-bit one beside its fp16 twin, where those were timed."""
    medians = {(timing.runner, timing.precision, timing.corner): timing.latency.p50_ms for timing in timings}
    for (runner, precision, corner), median in medians.items():
        peers = {"PyTorch": medians.get(("PyTorch", _in_pytorch(precision), corner))}
        if precision in ("int8", "fp8"):
            peers["the fp16 engine"] = medians.get(("engine", "fp16", corner))
        for peer, theirs in peers.items():
            if runner == "engine" and median and theirs:
                yield Comparison(precision, corner, peer, theirs / median, theirs / median > _LEAST_GAIN)


def _in_pytorch(precision: str) -> str:
    """Eager PyTorch has no int8 or fp8 on the GPU: fp16 is what those engines would replace."""
    return precision if precision in ("fp32", "bf16") else "fp16"


def _workloads(folder: Path, manifest: Manifest) -> list[Workload]:
    """Real data is used where it fits, since a detector's time depends on what it finds."""
    file = folder / manifest.references_file
    stored = typical(load_references(file)) if file.is_file() else []
    stored.sort(key=lambda reference: reference.origin != "data")
    profile, workloads = manifest.profile, []
    for corner in CORNERS:
        sizes = profile.corner(corner)
        if corner == "opt" or sizes != profile.corner("opt"):
            reference = next((reference for reference in stored if reference.sizes == sizes), None)
            workloads.append(Workload(corner, sizes, reference.inputs() if reference else random_feed(profile, sizes)))
    return workloads


def _time_engine(session: Session, precision: str, workload: Workload, seconds: float) -> Iterator[Timing]:
    session.start(workload.sizes, workload.feed)
    yield Timing(
        "engine", precision, workload.corner, workload.sizes, measure(session.enqueue, session.stream, seconds)
    )
    # TensorRT-RTX's `is_stream_capturable` denies engines that are captured well, so the capture is simply tried.
    if session.sized_at_run_time:
        return
    with as_cuda_graph(lambda: session.context.execute_async_v3(session.stream), session.stream) as launch:
        if launch:
            latency = measure(launch, session.stream, seconds)
            yield Timing("engine, CUDA graph", precision, workload.corner, workload.sizes, latency)


def _time_pytorch(
    config: Config | None, precisions: Sequence[str], workloads: list[Workload], seconds: float
) -> tuple[list[Timing], tuple[Diagnostic, ...]]:
    timings: list[Timing] = []
    if config is None or importlib.util.find_spec("torch") is None:
        return timings, ()
    from ..capture.model.on_gpu import ModelOnGpu

    try:
        peer = ModelOnGpu(config)
        for precision in dict.fromkeys(map(_in_pytorch, precisions)):
            for workload in workloads:
                progress.note(f"timing PyTorch in {precision} at {describe(workload.sizes)}")
                with peer.calling(workload.feed, precision) as work:
                    latency = measure(work, peer.stream, seconds)
                timings.append(Timing("PyTorch", precision, workload.corner, workload.sizes, latency))
    except Exception as error:  # The model's own code, which may never have run on a GPU. The engines' times stand.
        reason = next(iter(str(error).splitlines()), type(error).__name__)
        return timings, (Diagnostic(f"PyTorch was not timed{' at every size' if timings else ''}: {reason}"),)
    return timings, ()
