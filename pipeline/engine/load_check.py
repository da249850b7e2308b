"""Replays one small reference before an engine is used on a GPU and release that it has no result for.

TensorRT-RTX compiles its kernels on the machine that runs them, so a pass on another GPU says nothing of this one.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, TypeVar

from ..checks.references import Reference, load_references, typical
from ..config.build_section import BuildSettings
from ..config.verify_section import VerifySettings
from ..errors import ConversionError, Diagnostic, MachineError
from ..graph.arrays import Feed
from ..store.digests import file_digest, value_digest
from ..store.manifest import Manifest, StoredEngine, stage_name
from ..store.output_folder import STATE
from . import trt
from .gpu import find_gpu
from .gpu_runner import CALLS_PER_LOAD
from .session import Session, open_stored
from .target import Runtime, obstacle

if TYPE_CHECKING:
    from ..checks.criteria import Criteria

_Value = TypeVar("_Value")
_Outputs = Callable[[Reference], Feed]

_EIGHT_BITS = ("int8", "fp8")


def check_once(folder: Path, manifest: Manifest, stored: StoredEngine) -> Diagnostic | None:
    """Raises ConversionError if the engine is wrong here, or hangs. Returns a warning if that cannot be told."""
    needs = Runtime.from_json(stored.runtime)
    if reason := obstacle(needs):
        raise MachineError(reason)
    gpu, backend = str(find_gpu()), trt.load_backend(needs.backend)
    # An empty file for each pass, so that processes which load at once need no lock.
    mark = folder / STATE / "passed" / value_digest([manifest.artifacts[stored.file].sha256, gpu, str(backend)])
    if backend.version == needs.version and _has_passed_on(gpu, manifest, stored):
        return None
    with suppress(OSError):  # the state directory may be another user's
        if mark.exists():
            return None
    if doubt := _Replay(folder, manifest, stored, f"{gpu} with {backend}").run():
        remedy = "run `pth2trt verify` on the whole output folder on such a GPU, before it is shipped"
        return Diagnostic(f"{folder / stored.file} has not been checked on {gpu}: {doubt}", help=remedy)
    with suppress(OSError):  # a read-only folder is checked at each load
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
    return None


def _has_passed_on(gpu: str, manifest: Manifest, stored: StoredEngine) -> bool:
    checks = manifest.stages[stage_name("build", stored.precision)].checks
    return any(c.name == "engine" and c.status == "passed" and c.figures.get("gpu") == gpu for c in checks)


class _Replay:
    """It has a session of its own, since its threads work on the first GPU, whichever the caller has made current."""

    def __init__(self, folder: Path, manifest: Manifest, stored: StoredEngine, machine: str) -> None:
        self._folder, self._manifest, self._stored, self._machine = folder, manifest, stored, machine
        self._graph = self._intact(manifest.file_of("precision", stored.precision))
        self._verify = VerifySettings.model_validate(manifest.settings.get("verify", {}))

    def run(self) -> str:
        """Why nothing could be told, if so."""
        if not (file := self._intact(self._manifest.references_file)):
            return f"{self._manifest.references_file} is missing or changed"
        references = [reference for reference in typical(load_references(file)) if reference.is_scored]
        if self._stored.precision in _EIGHT_BITS:
            # Scales that were fitted to real data say nothing of noise.
            references = [reference for reference in references if reference.origin == "data"] or references
        if not references:
            return "no reference values are stored"
        opening = partial(open_stored, self._folder, self._manifest, self._stored)
        session = self._in_time("loading it", opening, calls=CALLS_PER_LOAD)
        errors = self._errors(session, references)
        self._in_time("closing it", session.close)
        if errors and not self._graph and self._stored.precision in _EIGHT_BITS and self._has_padding():
            return f"{errors[0].message}, which may be on padding; only its graph tells, and that is missing or changed"
        if errors:
            raise self._refusal("is wrong", errors[0])
        return ""

    def _errors(self, session: Session, references: Sequence[Reference]) -> Sequence[Diagnostic]:
        engine, criteria = partial(self._call, session), self._criteria()
        if not _judge(criteria, [min(references, key=self._cost)], engine, Reference.outputs):
            return ()
        # One call can meet a tie, or a model that is near its limit by itself. So judge as the `engine` check does.
        with self._graph_outputs(session) as expected:
            errors = _judge(criteria, references, engine, expected)
        if errors and not self._graph:
            # Only the graph tells which outputs are selections, so any may be.
            as_sets = replace(criteria, selected={spec.name: "" for spec in self._manifest.outputs})
            return errors if _judge(as_sets, references, engine, Reference.outputs) else ()
        return errors

    def _criteria(self) -> Criteria:
        from ..checks.criteria import Criteria
        from ..checks.sets import selected_outputs
        from ..graph.shapes.declared import read_declared
        from .judging import limits_of

        build = BuildSettings.model_validate(self._manifest.settings.get("build", {}))
        precision, verify = limits_of(self._stored.precision, build), self._verify
        if not self._graph:
            return Criteria(precision, verify, {}, "")
        document = read_declared(self._graph)
        # In fp32 too: a GPU orders near ties otherwise than PyTorch did.
        return replace(Criteria.of(document, precision, verify), selected=selected_outputs(document.graph))

    def _cost(self, reference: Reference) -> tuple[bool, int]:
        """A call that finds nothing shows little, and comes last."""
        outputs = [math.prod(shape) for shape in reference.output_shapes.values()]
        inputs = map(math.prod, self._manifest.profile.shapes_at(reference.sizes).values())
        return 0 in outputs, sum(inputs) + sum(outputs)

    def _call(self, session: Session, reference: Reference) -> Feed:
        feed = reference.inputs()

        def call() -> Feed:
            try:
                return session.run(reference.sizes, feed)
            except ConversionError as error:
                raise self._refusal("fails", error.diagnostics[0]) from error

        return self._in_time(f"the call at {reference.label}", call)

    @contextmanager
    def _graph_outputs(self, session: Session) -> Iterator[_Outputs]:
        """PyTorch's stand in where there is no graph, or ONNX Runtime cannot run it, as with a plugin's operator."""
        from ..graph.cpu_runner import GraphRunError, GraphRunner
        from ..graph.cpu_trial import onnxruntime_failure
        from ..graph.emulation import runnable_graph

        runner = None

        def outputs(reference: Reference) -> Feed:
            if runner is None:
                return reference.outputs()
            halves = {name for name, dtype in session.inputs.items() if dtype == "float16"}
            return runner.run({n: a.astype("float16") if n in halves else a for n, a in reference.inputs().items()})

        with TemporaryDirectory() as scratch:
            if self._graph and not onnxruntime_failure():
                with suppress(GraphRunError):
                    runner = GraphRunner(runnable_graph(self._graph, Path(scratch)))
            yield outputs

    def _in_time(self, activity: str, function: Callable[[], _Value], calls: int = 1) -> _Value:
        """Nothing can end a kernel but the end of its process. So the thread that waits for one is left behind."""
        outcome: Future[_Value] = Future()

        def work() -> None:
            try:
                outcome.set_result(function())
            except Exception as error:
                outcome.set_exception(error)

        seconds = self._verify.timeout * calls
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        thread.join(seconds)
        if not outcome.done():
            notes = ("the GPU may stay busy with it until this process ends", "the limit follows `verify.timeout`")
            raise self._refusal("hangs", Diagnostic(f"{activity} did not finish in {seconds:g} seconds", notes=notes))
        return outcome.result()

    def _refusal(self, verdict: str, cause: Diagnostic) -> ConversionError:
        command = f"pth2trt build {self._folder} --precision {self._stored.precision}"
        remedy = f"run `{command}` on this machine: it finds the place, and mends it if it can"
        message = f"{self._folder / self._stored.file} {verdict} on {self._machine}: {cause.message}"
        return ConversionError(replace(cause, message=message, help=remedy))

    def _has_padding(self) -> bool:
        return any(spec.mask_kind or spec.length_of for spec in self._manifest.inputs)

    def _intact(self, name: str) -> Path | None:
        """A file of another export would condemn a right engine."""
        path, artifacts = self._folder / name, self._manifest.artifacts
        digests = {self._folder / file: artifacts[file].sha256 for file in (name, f"{name}.data") if file in artifacts}
        is_intact = all(file.is_file() and file_digest(file) == digest for file, digest in digests.items())
        return path if path.is_file() and is_intact else None


def _judge(criteria: Criteria, references: Sequence[Reference], got: _Outputs, want: _Outputs) -> Sequence[Diagnostic]:
    from ..checks.judge import OutputJudge

    judge = OutputJudge(criteria)
    for reference in references:
        judge.add(reference.label, reference.inputs(), got(reference), want(reference))
    return judge.verdict().errors
