"""Mends an engine that failed its check, and records what was done."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ..checks.check import Check
from ..config import Config, Precision
from ..engine.gpu import find_gpu
from ..engine.target import Runtime
from ..engine.trt import TITLES
from ..errors import Diagnostic, Pth2trtError
from ..graph.cpu_trial import onnxruntime_failure
from ..store.manifest import Artifact
from .job import Job
from .outcome import Outcome, plain
from .stage import BUILDER, Build, Files


@dataclass(frozen=True)
class Targets:
    built_from: Path
    """The graph of the engine that failed, which may hold earlier cures."""
    graph: Path
    engine: Path
    evidence: Path


def mend(job: Job, stage: Build, failed: Check) -> Check:
    """The check of the mended engine, which is then in staging, or the failed one with the place of its fault."""
    manifest, staging, precision = job.manifest, job.output.staging, stage.precision
    if failure := onnxruntime_failure():
        return _with_note(failed, f"its place cannot be found: {failure.message}")
    names, built_from = manifest.mending_files(precision), job.output.locate(manifest.graph_in_engine(precision))
    targets = Targets(built_from, staging / names.graph, staging / stage.makes(manifest), staging / names.fault_graph)
    runtime, files = (
        Runtime.from_json(manifest.built(precision).runtime),
        stage.stored_files(manifest, job.output.locate),
    )
    try:
        found = job.call(stage, BUILDER, mend_engine, precision, job.config, files, runtime, targets)
    except Pth2trtError as error:  # A search that fails must not hide the error that it is for.
        job.keep_only()
        return _with_note(failed, f"the search for its place stopped: {error.diagnostics[0].message}")
    if found is None:
        return _with_note(failed, "no part of the graph shows it by itself, so its place is not known")
    if isinstance(found, Diagnostic):
        return replace(failed, summary=found.message, errors=(found,))
    _record(job, stage, found)
    return found.checks[-1]


def _with_note(failed: Check, note: str) -> Check:
    first, *others = failed.errors
    return replace(failed, errors=(replace(first, notes=(*first.notes, note)), *others))


def _record(job: Job, stage: Build, outcome: Outcome) -> None:
    record, output = job.manifest.stages[stage.name], job.output
    made = [output.staging / file for file in sorted(output.staged().intersection(stage.may_write(job.manifest)))]
    for path in made:
        output.digests.forget(path)
    cures = job.manifest.cures(stage.precision) + outcome.details["cures"]
    record = replace(
        record,
        artifacts={path.name: Artifact(output.digests.file(path), path.stat().st_size) for path in made},
        checks=outcome.checks,
        details=record.details | outcome.details | {"cures": cures},
        warnings=tuple(dict.fromkeys([*record.warnings, *outcome.warnings])),
    )
    job.manifest = job.manifest.with_stage(stage.name, record)
    job.report(*outcome.checks)
    job.warnings += outcome.warnings


def mend_engine(
    precision: Precision, config: Config, files: Files, runtime: Runtime, targets: Targets
) -> Outcome | Diagnostic | None:
    """Runs in a worker, since it reads the graph. The outcome's checks are `profile` and `engine`."""
    from ..engine.judging import Expectations
    from ..engine.mending.mender import Mended, Mender
    from ..graph.onnx_files import copy_graph
    from .trial_engines import TrialEngines

    expectations = Expectations(files.taken, precision, files.references, config, runtime.backend)
    machine = f"{find_gpu()} with {TITLES[runtime.backend]} {runtime.version}"
    trials = TrialEngines(precision, config, files, runtime, seconds=config.build.timeout / 2)
    with closing(trials), TemporaryDirectory(prefix=".mending-", dir=targets.graph.parent) as scratch:
        mender = Mender(files.taken, expectations, config, trials, Path(scratch), machine)
        found = mender.mend(targets.built_from, files.made, targets.evidence)
        if not isinstance(found, Mended):
            return found
        copy_graph(found.graph, targets.graph)
        found.graph.with_suffix(".engine").replace(targets.engine)
    built = Outcome.of(trials.built[found.graph], None)
    checks = (*built.checks, replace(found.check, figures=plain(found.check.figures)))
    return Outcome(checks, built.details | {"cures": plain(found.cures)}, built.warnings + found.warnings, None)
