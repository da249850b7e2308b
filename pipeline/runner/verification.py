"""All five checks, again, on the files that are there. It makes none."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..checks.check import Check, CheckName
from ..engine.gpu import find_gpu, why_no_gpu
from ..engine.target import Runtime
from ..errors import Diagnostic, MachineError
from ..graph.cpu_trial import onnxruntime_failure
from ..store.digests import file_digest, value_digest
from ..store.manifest import Record
from ..store.settings import as_exported
from .job import Job
from .mending import mend
from .outcome import recheck
from .stage import BUILDER, GRAPH_EDITOR, Build, Files, Fix, Stage, stages_in
from .users_files import refuse_foreign_report
from .worker import StepFailedError


def verify(job: Job, stages: Sequence[Stage]) -> None:
    """Refuses at once if a file is missing, stale or damaged. Otherwise runs every check, whatever fails."""
    if job.output.writable:
        refuse_foreign_report(job)
    job.start(GRAPH_EDITOR, BUILDER)
    job.config = as_exported(job.config, job.manifest)
    _refuse_unfit_files(job, stages)
    for stage in stages:
        record = job.manifest.stages[stage.name]
        job.warnings += record.warnings
        if doubts := job.doubts_about(stage, record):
            problem = f"{stage.makes(job.manifest)} may be stale: no change can be seen in {', '.join(doubts[:3])}"
            job.warnings.append(Diagnostic(problem, help="`pth2trt run` makes it again"))
        if not isinstance(stage, Build) and (failure := onnxruntime_failure()):
            _report_not_run(job, stage, failure)
            continue
        with job.step(stage, "checked", f"verify {stage.title}"):
            for check in filter(None, _checks_of(job, stage)):
                _enter(job, stage, check)


def _report_not_run(job: Job, stage: Stage, failure: Diagnostic) -> None:
    """The manifest keeps the result of the machine that could run the check."""
    if earlier := _recorded(job.manifest.stages[stage.name], stage.check_name):
        job.report(Check(earlier.name, earlier.precision, "not_run", failure.message, warnings=(failure,)))


def _refuse_unfit_files(job: Job, stages: Sequence[Stage]) -> None:
    stale_upstream = False
    for stage in dict.fromkeys([*stages, *stages_in(job.manifest)]):
        problems = list(_damage(job, stage, needed=stage in stages))
        if stage in stages and not stale_upstream and (problem := _absence_or_staleness(job, stage)):
            problems.append(problem)
            stale_upstream = stage.precision is None  # all that follows is stale for the same reason
        if problems:
            job.report(
                Check(stage.check_name, stage.precision or "fp32", "failed", problems[0].message, {}, (*problems,))
            )
    job.stop_if_failed()


def _remedy(job: Job, stage: Stage) -> str:
    command = f"run `pth2trt build{stage.precision_flag}`"
    return command if job.has_model or isinstance(stage, Build) else f"{command} with the config"


def _damage(job: Job, stage: Stage, needed: bool) -> Iterator[Diagnostic]:
    """Every byte is read: no remembered digest is trusted here."""
    record = job.manifest.stages.get(stage.name)
    for file, artifact in record.artifacts.items() if record else ():
        path = job.output.path / file
        if not path.is_file():
            if not needed:
                continue
            problem = "is missing"
        elif (size := path.stat().st_size) != artifact.bytes:
            problem = f"is damaged: it has {size} bytes, and had {artifact.bytes} when it was made"
        elif file_digest(path) != artifact.sha256:
            problem = "is damaged: its hash has changed since it was made"
        else:
            continue
        job.output.digests.forget(path)
        yield Diagnostic(f"{file} {problem}", help=_remedy(job, stage))


def _absence_or_staleness(job: Job, stage: Stage) -> Diagnostic | None:
    record = job.manifest.stages.get(stage.name)
    if record is None:
        problem = "is missing: it has not been made"
    elif changes := list(job.changes_since(stage, record)):
        more = f" and {len(changes) - 3} more" if len(changes) > 3 else ""
        problem = f"is stale: {', '.join(changes[:3])}{more} changed after it was made"
    elif stage.name not in job.manifest.current:
        problem = "is stale: an earlier stage has run again since it was made"
    else:
        return None
    return Diagnostic(f"{stage.makes(job.manifest)} {problem}", help=_remedy(job, stage))


def _files_of(job: Job, stage: Stage) -> Files:
    return stage.stored_files(job.manifest, job.output.locate)


def _checks_of(job: Job, stage: Stage) -> Iterator[Check | None]:
    manifest, artifacts = job.manifest, job.manifest.artifacts
    if isinstance(stage, Build):
        backends = {
            precision: manifest.built(precision).runtime["backend"] for precision in manifest.precisions("build")
        }
        # The engine's own backend judges it, and a process can load only one.
        reusable = [BUILDER] if len(set(backends.values())) == 1 else []
        job.keep_only(*reusable)
        config = replace(job.config, build=job.config.build.model_copy(update={"backend": backends[stage.precision]}))
        yield job.call(stage, BUILDER, recheck, stage.check, config, _files_of(job, stage))
        check = _check_engine(job, stage)
        advice = f"`pth2trt build{stage.precision_flag}` on this machine finds the place, and mends it if it can"
        yield replace(check, errors=tuple(replace(error, help=advice) for error in check.errors))
    elif isinstance(stage, Fix) and artifacts[stage.takes(manifest)] == artifacts[stage.makes(manifest)]:
        yield replace(job.checks["export", "fp32"], name="fix")
    else:
        yield job.call(stage, GRAPH_EDITOR, recheck, stage.check, job.config, _files_of(job, stage))


def _check_engine(job: Job, stage: Build) -> Check:
    runtime = Runtime.from_json(job.manifest.built(stage.precision).runtime)
    try:
        check = job.call(stage, BUILDER, recheck, stage.check_engine, job.config, _files_of(job, stage), runtime)
    except StepFailedError as error:
        message, figures = error.diagnostics[0].message, {"gpu": str(find_gpu())}
        check = job.portable(Check("engine", stage.precision, "failed", message, figures, error.diagnostics))
    assert check
    if check.status == "failed":
        job.keep_only()  # CUDA does not recover from a fault in a kernel.
    return _with_conditions(job, stage, check)


def _with_conditions(job: Job, stage: Build, check: Check) -> Check:
    if check.status != "passed":
        return check
    cures = [cure["description"] for cure in job.manifest.cures(stage.precision)]
    return replace(check, figures={**check.figures, "conditions": _conditions(job), "cures": cures})


def _conditions(job: Job) -> str:
    """An engine that has passed need not be run again on the same GPU and against the same tolerances."""
    return value_digest([str(find_gpu()), job.config.verify.model_dump(mode="json", exclude={"timeout"})])[:16]


def check_and_mend(job: Job, stage: Build) -> None:
    """The last step of `build` and `run`."""
    earlier = _recorded(job.manifest.stages[stage.name], "engine")
    if not find_gpu():
        _enter(job, stage, Check("engine", stage.precision, "not_run", f"no GPU: {why_no_gpu()}"))
    elif earlier and earlier.status == "passed" and earlier.figures.get("conditions") == _conditions(job):
        job.report(earlier)
    else:
        with job.step(stage, "checked", f"verify {stage.precision}"):
            check = _check_engine(job, stage)
        if check.status == "failed":
            with job.step(stage, "made", f"mend {stage.precision}"):
                check = _with_conditions(job, stage, mend(job, stage, check))
        _enter(job, stage, check)


def require_run(job: Job) -> None:
    skipped = [check for check in job.checks.values() if check.status == "not_run" and check.name == "engine"]
    if job.options.require_gpu and skipped:
        raise MachineError(f"--require-gpu was given, and the engine check cannot run: {skipped[0].summary}")


def _recorded(record: Record, name: CheckName) -> Check | None:
    return next((check for check in record.checks if check.name == name), None)


def _enter(job: Job, stage: Stage, check: Check) -> None:
    """A check that came out as before keeps its first record, which had the model and the data to go by.

    What a GPU found of an engine is not forgotten on a machine that cannot run it.
    """
    job.report(check)
    record = job.manifest.stages[stage.name]
    earlier = _recorded(record, check.name)
    if earlier is None or (check.status != "not_run" if check.name == "engine" else earlier.status != check.status):
        job.manifest = job.manifest.with_stage(stage.name, record.with_check(check))
