"""The order of the stages: each is brought up to date in turn, and all that is new is promoted at the end."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast

from ..config import Precision
from ..config.files import model_files
from ..engine import bisect, trt
from ..errors import ConversionError, Diagnostic, InputError
from ..report.result import Command, Step
from ..store.dependencies import UNKNOWN
from ..store.keys import files_taken, key_of
from ..store.manifest import Artifact, Key, Record, read_manifest
from ..verify import note_engine_check, require_run
from . import tasks
from .job import Job, Role

_ROLES: dict[str, Role] = {"export": "export", "fix": "graph", "precision": "graph", "build": "build"}


def stages_of(command: Command, precisions: Sequence[Precision]) -> list[str]:
    stages = ["export"]
    if command != "export":
        stages += ["fix", *(f"precision.{precision}" for precision in precisions)]
    if command not in ("export", "fix"):
        stages += [f"build.{precision}" for precision in precisions]
    return stages


def make(job: Job, command: Command, precisions: Sequence[Precision]) -> None:
    """Leaves the new files in staging and their records in `job.manifest`."""
    stages = stages_of(command, precisions)
    if command in ("build", "run"):
        trt.backend_identity(job.config.build)  # a missing TensorRT is told now, not after the export
    if job.has_model and job.options.module is None:
        model_files(job.config)  # and so is a missing checkpoint, without waiting for PyTorch
    spares = {} if job.options.force or not job.has_model else _passed_in_failed_run(job)
    for index, stage in enumerate(stages):
        if not job.has_model and _comes_with_folder(job, stage):
            continue
        key = key_of(stage, job.config, job.manifest)
        record = job.manifest.stages.get(stage)
        if record and not job.options.force and _is_current(job, stage, record, key, job.output.path):
            _accept(job, stage, record)
        elif (record := spares.get(stage)) and _is_current(job, stage, record, key, job.output.failed):
            for file in record.artifacts:
                (job.output.failed / file).replace(job.output.staging / file)
            _accept(job, stage, record)
        else:
            _run(job, stage, key, stages[index + 1 :])
    if command in ("build", "run"):
        for precision in precisions:
            note_engine_check(job, precision, run_it=command == "run")
        job.stop_if_failed()
    if command == "run":
        require_run(job)


def _is_current(job: Job, stage: str, record: Record, key: Key, folder: Path) -> bool:
    if record.key != key or record.failed or UNKNOWN in record.sources.values():
        return False
    if any(job.changes_since(stage, record)):
        return False
    return all(_is_intact(job, folder / file, artifact) for file, artifact in record.artifacts.items())


def _is_intact(job: Job, path: Path, artifact: Artifact) -> bool:
    return path.is_file() and job.output.digests.file(path) == artifact.sha256


def _passed_in_failed_run(job: Job) -> dict[str, Record]:
    """A failed calibration should not cost the next try another export."""
    with suppress(OSError, InputError):
        return read_manifest(job.output.failed / job.manifest.file).stages
    return {}


def _comes_with_folder(job: Job, stage: str) -> bool:
    """Whether the stage is taken as it is, there being no model. Refuses where it would have to be made."""
    kind, _, precision = stage.partition(".")
    manifest, record = job.manifest, job.manifest.stages.get(stage)
    if kind == "build":
        _require_intact(job, files_taken(stage, manifest))
        return False
    if record and not manifest.is_stale(stage) and not record.failed:
        can_be_redone = precision in ("fp16", "fp32")
        if not can_be_redone or all(_is_intact(job, job.output.path / f, a) for f, a in record.artifacts.items()):
            _accept(job, stage, record)
            return True
    if precision in ("fp16", "fp32"):
        _require_intact(job, files_taken(stage, manifest))
        return False
    subject = f"{precision} graph" if precision else "fixed graph"
    problem = f"holds no {subject}" if record is None else f"holds a stale or failed {subject}"
    remedy = f"run `pth2trt fix CONFIG{f' --precision {precision}' if precision else ''}` where the model is"
    raise InputError(Diagnostic(f"the folder {problem}, and making one needs the model", help=remedy))


def _require_intact(job: Job, files: Sequence[str]) -> None:
    for file in files:
        if not _is_intact(job, path := job.output.locate(file), job.manifest.artifacts[file]):
            problem = "damaged: it is not the file that the manifest describes" if path.exists() else "missing"
            remedy = "copy the folder again, or run `pth2trt fix` where the model is"
            raise ConversionError(Diagnostic(f"{file} is {problem}", help=remedy))


def _accept(job: Job, stage: str, record: Record) -> None:
    job.steps.setdefault(stage, Step(stage, "up to date"))
    job.manifest = job.manifest.with_stage(stage, record)
    job.report(*record.checks)
    job.warnings += record.warnings


def _run(job: Job, stage: str, key: Key, later: Sequence[str]) -> None:
    roles = [_ROLES[name.partition(".")[0]] for name in (stage, *later)]
    job.keep_only(*roles)  # the memory of a child whose work is done is the next one's
    job.start(*(role for role in roles if role != "export" or job.options.module is None))
    with job.step(stage, "made", stage.replace(".", " ")):
        before = job.output.staged()
        outcome = _call(job, stage)
        made = [job.output.staging / file for file in sorted(job.output.staged() - before)]
        artifacts = {path.name: Artifact(job.output.digests.file(path), path.stat().st_size) for path in made}
        sources = job.sources.record(outcome.observed) if outcome.observed else {"a live module": UNKNOWN}
        _accept(job, stage, Record(key, sources, artifacts, outcome.checks, outcome.details, outcome.warnings))
        job.stop_if_failed()


def _call(job: Job, stage: str) -> tasks.Outcome:
    kind, _, suffix = stage.partition(".")
    precision = cast(Precision, suffix)
    config, names, new, old = job.config, job.manifest, job.output.staging, job.output.locate
    if kind == "export":
        arguments = config, new / names.exported_file, new / names.references_file
        if job.options.module is not None:
            return cast(tasks.Outcome, job.portable(tasks.export(*arguments, job.options.module)))
        return job.call("export", tasks.export, *arguments)
    references = old(names.references_file)
    if kind == "fix":
        return job.call("graph", tasks.fix, config, old(names.exported_file), new / names.fixed_file, references)
    if kind == "precision":
        fixed, typed = old(names.fixed_file), new / names.graph_file(precision)
        return job.call("graph", tasks.write_precision, config, fixed, typed, precision, references)
    graph, engine = old(names.graph_file(precision)), new / names.engine_file(precision)
    try:
        return job.call("build", tasks.build, config, graph, engine, precision, references)
    except ConversionError as error:
        if not bisect.is_worth_locating(error):
            raise
        job.keep_only()  # The builder may have died.
        first, *others = error.diagnostics
        with suppress(ConversionError):  # A search that fails must not hide the error that it is for.
            first = job.call("build", bisect.locate, first, graph, config.profile, config.build, config.folder)
        raise ConversionError(first, *others) from error
