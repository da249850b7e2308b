"""The end of a command: its files move into the output folder, or into `<name>.failed/`."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from ..errors import ConversionError, Diagnostic, Pth2trtError
from ..report.html import render_html
from ..report.result import Result
from ..report.terminal import shown_path
from ..store.manifest import QUICK_RESULT
from ..store.ownership import LEFT_BY_FAILURE
from .failures import NoRoomError, no_room
from .job import Job
from .stage import stages_in
from .users_files import clear_failed, make_way_for

_NEARLY_FULL = 1 << 16


def completed(result: Result, job: Job) -> Result:
    warnings = [*result.warnings, *job.warnings, *(w for check in job.checks.values() for w in check.warnings)]
    checks = tuple(job.checks.values())
    records = [record for name, record in job.manifest.stages.items() if name in job.steps or name == "export"]
    if quick := any(record.is_quick for record in records) or bool(result.error and job.config.quick):
        checks = tuple(replace(check, summary=f"quick: {check.summary}") for check in checks)
        warnings.append(QUICK_RESULT)
    return replace(
        result,
        folder=job.output.path,
        quick=quick,
        checks=checks,
        warnings=tuple(dict.fromkeys(warnings)),
        steps=tuple(job.steps.values()),
        manifest=job.manifest.document(),
    )


def promote(job: Job, result: Result) -> None:
    output = job.output
    # Deleting an engine or a graph of one precision is how the user gives it up.
    given_up = {
        stage.name
        for stage in stages_in(job.manifest)
        if stage.precision
        and stage.name not in job.steps
        and not any(output.locate(file).exists() for file in job.manifest.stages[stage.name].artifacts)
    }
    kept = {name: record for name, record in job.manifest.stages.items() if name not in given_up}
    job.manifest = manifest = replace(job.manifest, stages=kept)
    stale = [manifest.file_of("build", p) for p in manifest.precisions("build") if p not in manifest.engine_precisions]
    if stale:
        problem = f"stale, from an earlier state of the model: {', '.join(stale)}"
        job.warnings.append(Diagnostic(problem, help="build at that precision again, or delete the file"))
    moved = output.staged()
    if moved or manifest != job.before or not (output.path / manifest.report_file).exists():
        _move_in(job, result, remove=job.before.artifacts.keys() - manifest.artifacts.keys())
    for file in moved:
        output.digests.moved(output.path / file, manifest.artifacts[file].sha256)
    clear_failed(job)
    output.forget_interrupted()


def record_checks(job: Job, result: Result) -> None:
    if job.manifest != job.before and job.output.writable:
        try:
            job.stop_if_failed()
        except ConversionError as failure:
            result = replace(result, error=failure)
        _move_in(job, result)


def failed(result: Result, job: Job, error: Pth2trtError) -> Result:
    """Sets aside what this command made, and leaves the folder as it was."""
    output = job.output
    if result.command == "verify":
        return replace(completed(result, job), error=error)
    if error.exit_code == 1 and shutil.disk_usage(output.path).free < _NEARLY_FULL:
        error = no_room()  # native code reports a failed write in words of its own, or not at all
    result = replace(result, error=error)
    if not isinstance(error, NoRoomError) and not output.has_unfinished_promotion():
        with suppress(OSError):
            if (output.staged() or error.exit_code == 1) and clear_failed(job):
                return _keep_as_failed(job, completed(result, job), error)
    return replace(completed(result, job), folder=None)


def _move_in(job: Job, result: Result, remove: Iterable[str] = ()) -> None:
    manifest = job.manifest
    make_way_for(job, [*sorted(job.output.staged()), *remove, manifest.report_file, manifest.file])
    _write_manifest_and_report(job, manifest.text(), completed(result, job))
    job.output.promote(remove)


def _write_manifest_and_report(job: Job, manifest: str, result: Result) -> None:
    (job.output.staging / job.manifest.file).write_text(manifest, encoding="utf-8")
    (job.output.staging / job.manifest.report_file).write_text(render_html(result), encoding="utf-8", errors="replace")


def _keep_as_failed(job: Job, result: Result, error: Pth2trtError) -> Result:
    output, manifest = job.output, job.manifest
    # A stage that raised still has the record of its last run, which is not about the files that it has left now.
    raised = {name for name, step in job.steps.items() if step.action == "failed"}
    raised &= {name for name, record in manifest.stages.items() if record is job.before.stages.get(name)}
    stages = {name: record for name, record in manifest.stages.items() if name in job.steps.keys() - raised}
    staged = sorted(output.staged())
    left = {file: {"sha256": output.digests.file(output.staging / file)} for file in staged}
    document = replace(manifest, stages=stages).document() | {LEFT_BY_FAILURE: left}
    _write_manifest_and_report(job, json.dumps(document, indent=1) + "\n", result)
    output.keep_as_failed()
    if "export" not in stages and manifest.file_of("export") in staged:
        _tell_where(job, error, staged)
    return replace(result, folder=output.failed)


def _tell_where(job: Job, error: Pth2trtError, staged: list[str]) -> None:
    """In the error itself, which is all that `-q` and the Python API give."""
    graph, feed = job.manifest.file_of("export"), job.manifest.failing_input_file
    note = f"the graph is kept as {shown_path(job.output.failed / graph)}"
    if feed in staged:
        note += f", and beside it {feed} has the failing input and PyTorch's outputs"
    first, *others = error.diagnostics
    error.args = error.diagnostics = (replace(first, notes=(*first.notes, note)), *others)
