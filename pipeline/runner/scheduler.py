"""Brings each stage up to date in turn. All that is new stays in staging, to be promoted at the end."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..checks.classic import first_error, portable_instead
from ..config import Precision
from ..engine import dla, trt
from ..errors import ConversionError, Diagnostic, InputError
from ..report.result import Command, Step
from ..store.dependencies import UNKNOWN
from ..store.manifest import Artifact, Key, Record, read_manifest
from ..store.output_folder import CHECKPOINT
from ..store.settings import as_exported
from .build_failures import is_worth_locating, locate
from .job import LIVE_MODULE, Job
from .outcome import Outcome, perform
from .stage import GRAPH_EDITOR, Build, Export, Files, Stage, stages_of
from .users_files import refuse_to_lose_files
from .verification import check_and_mend, require_run


def make(job: Job, command: Command, precisions: Sequence[Precision]) -> None:
    """Leaves the new files in staging and their records in `job.manifest`."""
    dla.refuse_dynamic_sizes(job.config.profile, job.config.build)  # on the workstation too, not only at the build
    stages = list(stages_of(command, precisions, job.options.module))
    builds = [stage for stage in stages if isinstance(stage, Build)]
    if builds:
        trt.backend_identity(job.config.build)  # a missing TensorRT is told now, not after the export
    refuse_to_lose_files(job, stages)  # and so is a missing checkpoint, without waiting for PyTorch
    spares = {} if job.options.force or not job.has_model else _passed_in_unfinished_runs(job)
    for index, stage in enumerate(stages):
        if not job.has_model and _comes_with_folder(job, stage):
            continue
        key = stage.key(job.config, job.manifest)
        record = job.manifest.stages.get(stage.name)
        if record and not job.options.force and _is_current(job, stage, record, key, job.output.path):
            _accept(job, stage, record)
            continue
        if not any(_take_over(job, stage, key, folder, passed) for folder, passed in spares.items()):
            _run(job, stage, key, stages[index + 1 :])
        job.output.checkpoint(job.manifest)
    for build in builds:
        _check_engine(job, build)
    if builds:
        job.stop_if_failed()
        require_run(job)


def _check_engine(job: Job, stage: Build) -> None:
    """Where no cure mends an engine of classic TensorRT's own graph, the portable one may still make a right one."""
    check_and_mend(job, stage)
    check, portable = job.checks["engine", stage.precision], stage.graphs_taken(job.config, job.manifest)[-1]
    if check.status != "failed" or stage.takes(job.manifest) == portable:
        return
    for file in stage.may_write(job.manifest):
        (job.output.staging / file).unlink(missing_ok=True)
    del job.checks["engine", stage.precision]
    _make(job, stage, job.manifest.stages[stage.name].key, lambda: _build_portable(job, stage, first_error(check)))
    check_and_mend(job, stage)


def _is_current(job: Job, stage: Stage, record: Record, key: Key, folder: Path) -> bool:
    if record.key != key or record.failed or UNKNOWN in record.sources.values():
        return False
    if record.is_quick and not job.config.quick:
        return False
    return not any(job.changes_since(stage, record)) and _all_intact(job, record, folder)


def _all_intact(job: Job, record: Record, folder: Path) -> bool:
    return all(_is_intact(job, folder / file, artifact) for file, artifact in record.artifacts.items())


def _is_intact(job: Job, path: Path, artifact: Artifact) -> bool:
    return path.is_file() and job.output.digests.file(path) == artifact.sha256


def _passed_in_unfinished_runs(job: Job) -> dict[Path, dict[str, Record]]:
    """By the folder of their files. A failed or interrupted calibration should not cost the next try another export."""
    output, passed = job.output, {}
    for folder, home in ((output.interrupted, output.interrupted / CHECKPOINT), (output.failed, output.failed)):
        with suppress(OSError, InputError):
            passed[folder] = read_manifest(home / job.manifest.file).stages
    return passed


def _take_over(job: Job, stage: Stage, key: Key, folder: Path, passed: dict[str, Record]) -> bool:
    if not ((record := passed.get(stage.name)) and _is_current(job, stage, record, key, folder)):
        return False
    for file in record.artifacts:
        (folder / file).replace(job.output.staging / file)
    _accept(job, stage, record)
    return True


def _comes_with_folder(job: Job, stage: Stage) -> bool:
    """Whether the stage is taken as it is, there being no model. Refuses where it would need one."""
    # An engine depends on this machine, so it goes by its key.
    record = None if isinstance(stage, Build) else job.manifest.current.get(stage.name)
    if record and record.is_quick and not job.config.quick:
        remedy = "run `pth2trt fix CONFIG` where the model is, or pass --quick"
        raise InputError(Diagnostic("the folder holds a quick result, and a full one needs the model", help=remedy))
    if record and not record.failed and (stage.needs_model or _all_intact(job, record, job.output.path)):
        _accept(job, stage, record)
        return True
    if not stage.needs_model:
        _require_intact(job, stage.files_taken(job.config, job.manifest))
        return False
    graph = f"{stage.precision or 'fixed'} graph"
    problem = f"holds a stale or failed {graph}" if stage.name in job.manifest.stages else f"holds no {graph}"
    remedy = f"run `pth2trt fix CONFIG{stage.precision_flag}` where the model is"
    raise InputError(Diagnostic(f"the folder {problem}, and making one needs the model", help=remedy))


def _require_intact(job: Job, files: Sequence[str]) -> None:
    for file in files:
        if not _is_intact(job, path := job.output.locate(file), job.manifest.artifacts[file]):
            problem = "damaged: it is not the file that the manifest describes" if path.exists() else "missing"
            remedy = "copy the folder again, or run `pth2trt fix` where the model is"
            raise ConversionError(Diagnostic(f"{file} is {problem}", help=remedy))


def _accept(job: Job, stage: Stage, record: Record) -> None:
    job.steps.setdefault(stage.name, Step(stage.name, "up to date"))
    job.manifest = job.manifest.with_stage(stage.name, record)
    if isinstance(stage, Export):
        job.config = as_exported(job.config, job.manifest)
    job.report(*record.checks)
    job.warnings += record.warnings


def _run(job: Job, stage: Stage, key: Key, later: Sequence[Stage]) -> None:
    if job.config.quick and isinstance(stage, Export) and not _is_live(stage):
        job.hosts[GRAPH_EDITOR] = stage.worker  # which has imported nearly all that it needs
    workers = [each.worker for each in (stage, *later) if not _is_live(each)]
    job.keep_only(*workers)  # the memory of a worker whose work is done is the next one's
    job.start(*workers)
    _make(job, stage, key, lambda: _outcome_of(job, stage))


def _make(job: Job, stage: Stage, key: Key, work: Callable[[], Outcome]) -> None:
    with job.step(stage, "made", stage.title):
        before = job.output.staged()
        outcome = work()
        made = [job.output.staging / file for file in sorted(job.output.staged() - before)]
        artifacts = {path.name: Artifact(job.output.digests.file(path), path.stat().st_size) for path in made}
        sources = job.dependencies.record(outcome.observed) if outcome.observed else {LIVE_MODULE: UNKNOWN}
        details = outcome.details | ({"quick": True} if job.config.quick and stage.has_quick_form else {})
        _accept(job, stage, Record(key, sources, artifacts, outcome.checks, details, outcome.warnings))
        job.stop_if_failed()


def _is_live(stage: Stage) -> bool:
    return isinstance(stage, Export) and stage.module is not None


def _outcome_of(job: Job, stage: Stage) -> Outcome:
    if isinstance(stage, Build):
        return _build_from_best_graph(job, stage)
    files = _files_for(job, stage, stage.takes(job.manifest))
    if _is_live(stage):
        return job.portable(Outcome.of(stage.run(job.config, files), None))
    return job.call(stage, stage.worker, perform, stage, job.config, files)


def _files_for(job: Job, stage: Stage, graph: str) -> Files:
    output, manifest = job.output, job.manifest
    references = manifest.references_file
    classic_taken, classic_made = stage.takes_classic(manifest), stage.may_make_classic(manifest)
    return Files(
        output.locate(graph),
        output.staging / stage.makes(manifest),
        output.staging / references if isinstance(stage, Export) else output.locate(references),
        output.locate(classic_taken) if classic_taken else None,
        output.staging / classic_made if classic_made else None,
    )


def _build_from_best_graph(job: Job, stage: Build) -> Outcome:
    """Where classic TensorRT refuses its own graph, the portable one may still make a right engine."""
    best, *others = stage.graphs_taken(job.config, job.manifest)
    if not others:
        return _build(job, stage, best)
    try:
        outcome = _build(job, stage, best)
        causes = [first_error(check) for check in outcome.checks if check.status == "failed"]
        if not causes:
            return outcome
    except ConversionError as error:
        causes = list(error.diagnostics)
    job.keep_only()  # The builder may have died.
    (job.output.staging / stage.makes(job.manifest)).unlink(missing_ok=True)
    return _build_portable(job, stage, causes[0])


def _build_portable(job: Job, stage: Build, cause: Diagnostic) -> Outcome:
    outcome = _build(job, stage, stage.graphs_taken(job.config, job.manifest)[-1])
    return replace(outcome, warnings=(job.portable(portable_instead(stage.precision, cause)), *outcome.warnings))


def _build(job: Job, stage: Build, graph: str) -> Outcome:
    files = _files_for(job, stage, graph)
    try:
        outcome = job.call(stage, stage.worker, perform, stage, job.config, files)
    except ConversionError as error:
        if not is_worth_locating(error):
            raise
        job.keep_only()  # The builder may have died.
        first, *others = error.diagnostics
        with suppress(ConversionError):  # A search that fails must not hide the error that it is for.
            first = job.call(stage, stage.worker, locate, first, files.taken, job.config)
        raise ConversionError(first, *others) from error
    return replace(outcome, details={**outcome.details, "graph": graph})
