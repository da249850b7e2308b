"""One command on one model, from the argument to the result. No failure escapes: it is part of the result."""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..config import Config, Precision, load_config
from ..engine.gpu import find_gpu, why_no_gpu
from ..errors import ConversionError, Diagnostic, InputError, MachineError, Pth2trtError
from ..report.result import Command, Result
from ..store.manifest import SUFFIX, Manifest, damaged, open_folder, precisions_among, read_manifest
from ..store.output_folder import OutputFolder
from ..store.settings import config_from, travelling_settings
from .endings import completed, failed, promote, record_checks
from .failures import explain_failure
from .job import Job, Options
from .scheduler import make
from .stage import stages_in, stages_of
from .verification import require_run, verify


def execute(command: Command, target: Path | Config, options: Options) -> Result:
    """`target` is a config, its file, or an output folder."""
    result = Result(target.name if isinstance(target, Config) else target.stem, command)
    try:
        if isinstance(target, Path):
            result = replace(result, source_folder=target.absolute().parent)
        config, path = _open(command, target, options)
        config = replace(config, quick=options.quick and command != "verify")
        result = replace(result, name=config.name, source_folder=config.folder, warnings=config.warnings)
        if options.require_gpu and not find_gpu():
            raise MachineError(f"--require-gpu was given, and {why_no_gpu()}")
        if command == "verify" and not path.is_dir():
            raise _nothing_made(path, config.name)
        output = OutputFolder(path, config.name)

        def wait() -> None:
            options.supervision.stop_if_cancelled()
            options.progress(config.name, f"waiting for another command to finish with {path}", "")

        with output.locked(wait, may_be_read_only=command == "verify"):
            return _execute_locked(result, config, output, options)
    except Exception as error:
        return replace(result, error=explain_failure(error))
    finally:
        options.progress(result.name, "", "")


def execute_all(command: Command, targets: Sequence[Path], options: Options, jobs: int = 1) -> list[Result]:
    """Goes on after a failure. With `out`, each of several models gets a folder under it."""
    if len(targets) == 1:
        return [execute(command, targets[0], options)]
    jobs = min(jobs, len(targets))
    if jobs > 1:
        options = replace(
            options, supervision=replace(options.supervision, threads=max(1, (os.cpu_count() or 1) // jobs))
        )
    options = replace(options, folder_each=True)
    clashes = _clashes(command, targets, options)

    def run(target: Path) -> Result:
        options.supervision.stop_if_cancelled()
        return clashes.get(target) or execute(command, target, options)

    # Threads are enough: the work is done in their workers.
    with ThreadPoolExecutor(jobs) as pool:
        try:
            return list(pool.map(run, targets))
        except BaseException:
            options.supervision.cancelled.set()
            raise


def _clashes(command: Command, targets: Sequence[Path], options: Options) -> dict[Path, Result]:
    """A result for each config whose files would overwrite those of an earlier one."""
    owners: dict[Path, Path] = {}
    clashes = {}
    for target in targets:
        with suppress(Exception):  # told when its turn comes
            config, path = _open(command, target, options)
            if not (owner := owners.setdefault(path, target)).samefile(target):
                problem = f"{target} and {owner} are both named `{config.name}`, and would share {path}"
                error = InputError(Diagnostic(problem, config.where("name"), help="give each a `name` of its own"))
                clashes[target] = Result(config.name, command, error=error, source_folder=config.folder)
    return clashes


def _open(command: Command, target: Path | Config, options: Options) -> tuple[Config, Path]:
    if isinstance(target, Path) and (target.is_dir() or target.name.endswith(SUFFIX)):
        folder = (target if target.is_dir() else target.parent).resolve()
        if command in ("export", "fix"):
            raise InputError(f"{target} is a folder, and `{command}` needs the config: only it leads to the model")
        if options.out and Path(options.out).resolve() != folder:
            raise InputError("--out cannot be used with an output folder: copy the folder, and name the copy")
        return _config_in(_manifest_after_recovery(target, folder), folder), folder
    config = target if isinstance(target, Config) else load_config(target, needs_model=options.module is None)
    if options.module is None and not (config.model.factory or config.model.file):
        raise InputError("there is no model: pass a module, or give the config a `model` with a `factory` or a `file`")
    if options.out:
        return config, Path(options.out, config.name if options.folder_each else "").resolve()
    return config, (config.folder / "build" / config.name).resolve()


def find_output(target: Path, out: Path | None) -> tuple[Config | None, Path]:
    """The config, where that is what was given, and the output folder: for the commands that only read it."""
    config, folder = _open("verify", target, Options(out=str(out) if out else None))
    return config if config.model.factory or config.model.file else None, folder


def _manifest_after_recovery(target: Path, folder: Path) -> Manifest:
    output = OutputFolder(folder, "")
    if output.has_unfinished_promotion():
        with output.locked(lambda: None, may_be_read_only=True):
            pass
    return open_folder(folder) if target.is_dir() else read_manifest(target)


def _config_in(manifest: Manifest, folder: Path) -> Config:
    try:
        return config_from(manifest, folder)
    except InputError as error:
        raise damaged(folder / manifest.file, error.diagnostics[0].message) from error


def _nothing_made(path: Path, name: str) -> Pth2trtError:
    problem = f"nothing to verify: {path / (name + SUFFIX)} is missing"
    return ConversionError(Diagnostic(problem, help="run `pth2trt build` first"))


def _execute_locked(result: Result, config: Config, output: OutputFolder, options: Options) -> Result:
    command = result.command
    profile, settings = config.declared, travelling_settings(config)
    fresh = Manifest(config.name, profile.inputs, profile.dims, settings, constraints=profile.constraints)
    has_model = config.model.factory or config.model.file or options.module is not None
    before, warnings = _manifest_in(output, fresh, must_exist=command == "verify" or not has_model)
    job = Job(config, output, before, before if command == "verify" else replace(fresh, stages=before.stages), options)
    job.warnings += warnings
    try:
        precisions = _precisions(command, job)
        if command == "verify":
            verify(job, list(stages_of(command, precisions)))
            record_checks(job, result)
            job.stop_if_failed()
            require_run(job)
        else:
            make(job, command, precisions)
            job.keep_only()
            promote(job, result)
        return completed(result, job)
    except Exception as error:
        job.keep_only()
        output.drop_checkpoint()
        return failed(result, job, explain_failure(error))
    finally:
        job.keep_only()


def _manifest_in(output: OutputFolder, fresh: Manifest, must_exist: bool) -> tuple[Manifest, list[Diagnostic]]:
    """One that cannot be read is replaced, with a warning."""
    try:
        return _read_whole(output.path / fresh.file), []
    except FileNotFoundError:
        if must_exist:
            raise _nothing_made(output.path, fresh.name) from None
    except InputError as error:
        if must_exist:
            raise
        if output.ownership(fresh).of(fresh.file) != "foreign":
            problem = error.diagnostics[0].message.replace(str(output.path / fresh.file), fresh.file)
            return fresh, [Diagnostic(problem, notes=("every stage runs again",))]
    return fresh, []


def _read_whole(path: Path) -> Manifest:
    manifest = read_manifest(path)
    for stage in stages_in(manifest):
        for file in stage.writes(manifest):
            if file not in manifest.stages[stage.name].artifacts:
                raise damaged(path, f"`stages.{stage.name}.artifacts` lacks {file}")
    return manifest


def _precisions(command: Command, job: Job) -> tuple[Precision, ...]:
    if job.options.precisions:
        return job.options.precisions
    if job.has_model and (command != "verify" or job.config.states("precision")):
        return job.config.precision
    built = job.manifest.precisions("build") if command == "verify" else ()
    written = precisions_among(job.manifest.current, "precision")
    return built or written or job.config.precision
