"""The state of one command on one output folder, which making and verifying share."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

from ..checks.check import Check
from ..config import Config, Precision
from ..errors import ConversionError, Diagnostic, InputError
from ..progress import listening
from ..report.result import Step
from ..store.dependencies import UNKNOWN, Dependencies
from ..store.manifest import Manifest, Record
from ..store.output_folder import OutputFolder
from ..store.settings import anchors_of
from ..store.versions import own_version
from .outcome import Outcome
from .stage import Build, Stage
from .worker import LONGEST_SECONDS, Role, Supervision, Worker

_Value = TypeVar("_Value")

LIVE_MODULE = "a live module"
"""The one source of an export that ran in the caller's own process."""


@dataclass(frozen=True)
class Options:
    out: str | None = None
    folder_each: bool = False
    """`out` is shared by several models, and holds a folder for each."""
    precisions: tuple[Precision, ...] = ()
    force: bool = False
    require_gpu: bool = False
    quick: bool = False
    module: Any = None
    """A live `nn.Module`, in place of the config's model."""
    progress: Callable[[str, str, str], None] = lambda model, stage, activity: None
    """Told of each stage as it starts, with no activity, then of what it is doing, and at the end of neither."""
    supervision: Supervision = field(default_factory=Supervision)


class Job:
    def __init__(
        self, config: Config, output: OutputFolder, before: Manifest, manifest: Manifest, options: Options
    ) -> None:
        self.config, self.output, self.manifest, self.options = config, output, manifest, options
        self.before = before
        """The manifest that is in the folder."""
        own = {*output.ownership(manifest).free_names(), output.failed.name}
        self.dependencies = Dependencies(config.folder, output.path, anchors_of(config), output.digests, own)
        self.has_model = bool(config.model.factory or config.model.file or options.module is not None)
        """False when the command was given the output folder in place of the config."""
        self.steps: dict[str, Step] = {}
        self.checks: dict[tuple[str, str], Check] = {}
        self.warnings: list[Diagnostic] = []
        self._workers: dict[Role, Worker] = {}
        self.hosts: dict[Role, Role] = {}
        """The roles that have no process of their own, and whose they work in."""

    def start(self, *roles: Role) -> None:
        """Workers that are started ahead of their turn do their importing meanwhile."""
        for role in map(self._host_of, roles):
            if role not in self._workers:
                self._workers[role] = Worker(role, self.config.folder, self.options.supervision)

    def keep_only(self, *roles: Role) -> None:
        for role in self._workers.keys() - set(map(self._host_of, roles)):
            self._workers.pop(role).close()

    def call(self, stage: Stage, role: Role, function: Callable[..., _Value], *arguments: Any) -> _Value:
        self.start(role)
        seconds = stage.timeout(self.config) if role == stage.worker else None
        remedy = f"if it needs longer, raise `{stage.kind}.timeout`" if seconds else ""
        worker = self._workers[self._host_of(role)]
        value = worker.call(function, *arguments, seconds=seconds or LONGEST_SECONDS, remedy=remedy)
        return self.portable(value)

    def _host_of(self, role: Role) -> Role:
        return self.hosts.get(role, role)

    def portable(self, value: _Value) -> _Value:
        """The same with our folders' paths taken out of every text, since the manifest will hold it."""
        folders = (self.output.staging, self.output.path, self.config.folder)
        return cast(_Value, _without_folders(value, [folder for folder in folders if folder.parent != folder]))

    @contextmanager
    def step(self, stage: Stage, action: Literal["made", "checked"], title: str) -> Iterator[None]:
        """Shows progress under the title, and enters the stage in the summary."""
        started, earlier = time.monotonic(), self.steps.get(stage.name, Step(stage.name, action))
        outcome: Any = "failed"
        self.options.progress(self.config.name, title, "")
        try:
            with listening(lambda activity: self.options.progress(self.config.name, title, activity)):
                yield
            outcome = "made" if earlier.action == "made" else action
        finally:
            self.steps[stage.name] = Step(stage.name, outcome, round(earlier.seconds + time.monotonic() - started, 2))

    def report(self, *checks: Check) -> None:
        self.checks |= {(check.name, check.precision): check for check in checks}

    def stop_if_failed(self) -> None:
        failed = [check for check in self.checks.values() if check.status == "failed"]
        if failed:
            reasons = [
                check.errors or [Diagnostic(f"the {check.name} check failed: {check.summary}")] for check in failed
            ]
            raise ConversionError(*dict.fromkeys(reason for group in reasons for reason in group))

    def changes_since(self, stage: Stage, record: Record) -> Iterator[str]:
        """Each of the user's settings and files that differs from when the stage ran."""
        if self.has_model or isinstance(stage, Build):
            now, then = stage.settings_digests(self.config), record.key.settings
            names = [name for name in now | then if name in then or name not in stage.settings_since_release]
            released = stage.released_digests(self.config)
            changed = (
                name for name in names if then.get(name) not in (now.get(name), released.get(name, now.get(name)))
            )
            yield from (f"`{name}` in the config" for name in changed)
        if self.has_model:
            yield from self.dependencies.changed(record.sources)
            # Such as a newer kind of checkpoint in the folder that `weights` names.
            yield from (file.name for file in self._unrecorded(stage, record) if not self._was_overlooked(file, record))

    def doubts_about(self, stage: Stage, record: Record) -> list[str]:
        """What may have changed since the stage ran, with no way to tell."""
        if not self.has_model:
            return []
        unknown = [name for name, digest in record.sources.items() if digest == UNKNOWN]
        return unknown + [file.name for file in self._unrecorded(stage, record) if self._was_overlooked(file, record)]

    def _was_overlooked(self, file: Path, record: Record) -> bool:
        """The first release recorded nothing that lay in the output folder."""
        return record.key.tools.get("pth2trt") != own_version() and self.output.path in file.resolve().parents

    def _unrecorded(self, stage: Stage, record: Record) -> list[Path]:
        try:
            files = stage.files_read(self.config) if LIVE_MODULE not in record.sources else ()
        except InputError:  # It is gone, which its record tells.
            return []
        return [file for file in files if self.dependencies.lacks(record.sources, file)]


def _without_folders(value: Any, folders: list[Path]) -> Any:
    if isinstance(value, str):
        for folder in folders:
            value = value.replace(f"{folder}{os.sep}", "")
        return value
    if isinstance(value, (Check, Diagnostic, Outcome)):
        return replace(value, **{f.name: _without_folders(getattr(value, f.name), folders) for f in fields(value)})
    if isinstance(value, dict):
        return {name: _without_folders(item, folders) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(_without_folders(item, folders) for item in value)
    return value
