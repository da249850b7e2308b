"""The verify stage: Polygraphy runs the engine on the GPU and its graph in ONNX Runtime, at every reference."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from . import progress
from .checks.check import Check, Status
from .checks.references import Reference
from .config import Config, Precision
from .engine.gpu import find_gpu
from .engine.gpu_runner import GpuRunner, on_gpu
from .engine.judging import EngineJudge, Expectations
from .engine.target import Runtime
from .errors import ConversionError, MachineError
from .graph.arrays import Feed
from .graph.cpu_runner import GraphRunError, GraphRunner
from .graph.cpu_trial import onnxruntime_failure
from .graph.emulation import runnable_graph


def check_engine(
    engine: Path, graph: Path, precision: Precision, references: Path, needs: Runtime, config: Config
) -> Check:
    """`graph` is the typed one, without any cure. Not run where this machine cannot load the engine."""
    try:
        with on_gpu(engine, needs, config) as gpu:
            expectations = Expectations(graph, precision, references, config, needs.backend)
            judge = EngineJudge(expectations.criteria)
            _compare(gpu, graph, expectations, expectations.references, judge)
        del gpu  # Its memory is the next one's.
        if expectations.tuned_references and not judge.verdict().errors:
            with on_gpu(engine, needs, config, tuned=True) as gpu:
                _compare(gpu, graph, expectations, expectations.tuned_references, judge, tuned=True)
    except MachineError as error:
        # With a GPU at hand, the user will want to know what would make the check run.
        remedies = error.diagnostics if find_gpu() else ()
        return Check("engine", precision, "not_run", error.diagnostics[0].message, warnings=remedies)
    except ConversionError as error:
        return Check("engine", precision, "failed", error.diagnostics[0].message, errors=error.diagnostics)
    verdict = judge.verdict()
    by_shape = sum(not reference.has_values for reference in expectations.references)
    figures = {**verdict.figures, "gpu": str(find_gpu()), "checked_by_shape_alone": by_shape}
    warnings = (*verdict.warnings, *filter(None, [onnxruntime_failure()]))
    status: Status = "failed" if verdict.errors else "passed"
    return Check("engine", precision, status, verdict.summary, figures, verdict.errors, warnings)


def _compare(
    gpu: GpuRunner,
    graph: Path,
    expectations: Expectations,
    references: Sequence[Reference],
    judge: EngineJudge,
    tuned: bool = False,
) -> None:
    try:
        with _on_cpu(graph) as expected:
            for position, reference in enumerate(references, 1):
                progress.note(f"running the engine on probe {position} of {len(references)}")
                feed = expectations.feed(reference)
                want = expected(reference, feed) if reference.has_values else None
                for call in expectations.calls(reference, tuned):
                    if want is None:
                        judge.add_shapes(call, gpu.shapes(feed, call.profile, call.label))
                    else:
                        judge.add(call, feed, gpu.run(feed, call.profile, call.label), want)
    except ConversionError as error:  # After a fault in a kernel, the calls that follow would all fail too.
        judge.errors += error.diagnostics
    except MachineError:
        if not judge.verdict().errors:  # No room for a large call does not excuse the wrong ones before it.
            raise


@contextmanager
def _on_cpu(graph: Path) -> Iterator[Callable[[Reference, Feed], Feed]]:
    from polygraphy.backend.onnxrt import OnnxrtRunner

    with tempfile.TemporaryDirectory() as scratch:
        try:
            session = None if onnxruntime_failure() else GraphRunner(runnable_graph(graph, Path(scratch))).session
        except GraphRunError:  # A plugin's operator, which TensorRT alone knows.
            session = None
        if session is None:
            yield lambda reference, _: reference.outputs()
            return
        names = [value.name for value in session.get_inputs()]
        with OnnxrtRunner(session) as runner:
            yield lambda _, feed: dict(runner.infer({name: feed[name] for name in names}, check_inputs=False))
