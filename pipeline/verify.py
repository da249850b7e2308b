"""The verify stage: all five checks, again, on the files that are there. It makes none."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

from .checks.check import Check, CheckName
from .config import Precision
from .engine.gpu import find_gpu, why_no_gpu
from .errors import Diagnostic, MachineError
from .runner import tasks
from .runner.job import Job, Role
from .store.digests import file_digest, value_digest
from .store.manifest import Record

_CHECK_OF: dict[str, CheckName] = {"export": "export", "fix": "fix", "precision": "precision", "build": "engine"}


def verify(job: Job, stages: Sequence[str]) -> None:
    """Refuses at once if a file is missing, stale or damaged. Otherwise runs every check, whatever fails."""
    job.start("graph", "build")
    _refuse_unfit_files(job, stages)
    for stage in stages:
        job.warnings += job.manifest.stages[stage].warnings
        with job.step(stage, "checked", "verify " + stage.replace(".", " ")):
            for check in _checks_of(job, stage):
                _enter(job, stage, check)


def _refuse_unfit_files(job: Job, stages: Sequence[str]) -> None:
    stale_upstream = False
    for stage in dict.fromkeys([*stages, *job.manifest.stages]):
        problems = list(_damage(job, stage, needed=stage in stages))
        if stage in stages and not stale_upstream and (problem := _absence_or_staleness(job, stage)):
            problems.append(problem)
            stale_upstream = "." not in stage  # all that follows is stale for the same reason
        if problems:
            kind, _, precision = stage.partition(".")
            summary = problems[0].message
            job.report(
                Check(_CHECK_OF[kind], cast(Precision, precision or "fp32"), "failed", summary, {}, (*problems,))
            )
    job.stop_if_failed()


def _main_file(job: Job, stage: str) -> str:
    kind, _, precision = stage.partition(".")
    names = job.manifest
    files = {"export": names.exported_file, "fix": names.fixed_file, "precision": names.graph_file(precision)}
    return files.get(kind, names.engine_file(precision))


def _remedy(job: Job, stage: str) -> str:
    precision = stage.partition(".")[2]
    command = f"`pth2trt build{f' --precision {precision}' if precision else ''}`"
    return f"run {command}" + ("" if job.has_model or stage.startswith("build.") else " with the config")


def _damage(job: Job, stage: str, needed: bool) -> Iterator[Diagnostic]:
    """Every byte is read: no remembered digest is trusted here."""
    record = job.manifest.stages.get(stage)
    for file, artifact in record.artifacts.items() if record else ():
        path = job.output.path / file
        if not path.is_file():
            problem = "is missing" if needed else ""
        elif (size := path.stat().st_size) != artifact.bytes:
            problem = f"is damaged: it has {size} bytes, and had {artifact.bytes} when it was made"
        else:
            problem = "is damaged: its hash has changed since it was made" * (file_digest(path) != artifact.sha256)
        if problem:
            job.output.digests.forget(path)
            yield Diagnostic(f"{file} {problem}", help=_remedy(job, stage))


def _absence_or_staleness(job: Job, stage: str) -> Diagnostic | None:
    record = job.manifest.stages.get(stage)
    if record is None:
        problem = "is missing: it has not been made"
    elif changes := list(job.changes_since(stage, record)):
        more = f" and {len(changes) - 3} more" if len(changes) > 3 else ""
        problem = f"is stale: {', '.join(changes[:3])}{more} changed after it was made"
    elif job.manifest.is_stale(stage):
        problem = "is stale: an earlier stage has run again since it was made"
    else:
        return None
    return Diagnostic(f"{_main_file(job, stage)} {problem}", help=_remedy(job, stage))


def _checks_of(job: Job, stage: str) -> Iterator[Check]:
    kind, _, suffix = stage.partition(".")
    precision = cast(Precision, suffix)
    config, names, folder = job.config, job.manifest, job.output.path
    references, fixed = folder / names.references_file, folder / names.fixed_file
    if kind == "export":
        yield job.call("graph", tasks.check_export, folder / names.exported_file, references)
    elif kind == "fix" and _fix_changed_nothing(job):
        yield replace(job.checks["export", "fp32"], name="fix")
    elif kind == "fix":
        yield job.call("graph", tasks.check_fix, fixed, references)
    elif kind == "precision" and precision != "fp32":
        typed = folder / names.graph_file(precision)
        yield job.call("graph", tasks.check_precision, config, fixed, typed, precision, references)
    elif kind == "build":
        backends = {p: names.detail(f"build.{p}", "runtime")["backend"] for p in names.precisions("build")}
        # The engine's own backend judges it, and a process can load only one.
        reusable: list[Role] = ["build"] if len(set(backends.values())) == 1 else []
        job.keep_only(*reusable)
        config = replace(config, build=config.build.model_copy(update={"backend": backends[precision]}))
        typed = folder / names.graph_file(precision)
        yield job.call("build", tasks.check_profile, config, typed, precision, references)
        yield _check_engine(job, precision)


def _fix_changed_nothing(job: Job) -> bool:
    artifacts = job.manifest.artifacts
    return artifacts[job.manifest.exported_file] == artifacts[job.manifest.fixed_file]


def _check_engine(job: Job, precision: Precision) -> Check:
    names, locate = job.manifest, job.output.locate
    files = locate(names.engine_file(precision)), locate(names.graph_file(precision))
    runtime = names.detail(f"build.{precision}", "runtime")
    check = job.call("build", tasks.check_engine, job.config, *files, precision, locate(names.references_file), runtime)
    return (
        replace(check, figures={**check.figures, "conditions": _conditions(job)}) if check.status == "passed" else check
    )


def _conditions(job: Job) -> str:
    """An engine that has passed need not be run again on the same GPU and against the same tolerances."""
    return value_digest([str(find_gpu()), job.config.verify.model_dump(mode="json")])[:16]


def note_engine_check(job: Job, precision: Precision, run_it: bool) -> None:
    """The last step of `run`. After `build` it only says that the engine has not been run yet."""
    stage = f"build.{precision}"
    record = job.manifest.stages[stage]
    earlier = _recorded(record, "engine")
    if not find_gpu():
        _enter(job, stage, Check("engine", precision, "not_run", f"no GPU: {why_no_gpu()}"))
    elif earlier and earlier.status == "passed" and earlier.figures.get("conditions") == _conditions(job):
        job.report(earlier)
    elif run_it:
        with job.step(stage, "checked", f"verify {precision}"):
            _enter(job, stage, _check_engine(job, precision))
    else:
        _enter(job, stage, Check("engine", precision, "not_run", "`pth2trt verify` runs it"))


def require_run(job: Job) -> None:
    skipped = [check for check in job.checks.values() if check.status == "not_run" and check.name == "engine"]
    if job.options.require_gpu and skipped:
        raise MachineError(f"--require-gpu was given, and the engine check cannot run: {skipped[0].summary}")


def _recorded(record: Record, name: CheckName) -> Check | None:
    return next((check for check in record.checks if check.name == name), None)


def _enter(job: Job, stage: str, check: Check) -> None:
    """A check that came out as before keeps its first record, which had the model and the data to go by."""
    job.report(check)
    record = job.manifest.stages[stage]
    earlier = _recorded(record, check.name)
    ran_engine = check.name == "engine" and check.status != "not_run"
    if earlier is None or earlier.status != check.status or ran_engine:
        job.manifest = job.manifest.with_stage(stage, record.with_check(check))
