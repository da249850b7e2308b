"""The state of one command on one output folder, which making and verifying share."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, TypeVar

from ..checks.check import Check
from ..config import Config, Precision
from ..errors import ConversionError, Diagnostic
from ..progress import listening
from ..report.result import Step
from ..store.dependencies import Sources
from ..store.keys import anchors_of, settings_digests
from ..store.manifest import Manifest, Record
from ..store.output_folder import OutputFolder
from . import tasks
from .worker import LONGEST_SECONDS, Child, Supervision

Role = Literal["export", "graph", "build"]
_Value = TypeVar("_Value")

_CHILDREN: dict[Role, tuple[str, tuple[str, ...]]] = {
    "export": ("the export", ("export", "capture.loading", "capture.exporters.modules")),
    "graph": ("the work on the graph", ("surgery", "precision.write")),
    "build": ("the TensorRT builder", ("build",)),
}


@dataclass(frozen=True)
class Options:
    out: str | None = None
    folder_each: bool = False
    """`out` is shared by several models, and holds a folder for each."""
    precisions: tuple[Precision, ...] = ()
    force: bool = False
    require_gpu: bool = False
    module: Any = None
    """A live `nn.Module`, in place of the config's model."""
    progress: Callable[[str, str, str], None] = lambda model, stage, activity: None
    """Told of each stage as it starts, with no activity, then of what it is doing, and at the end of neither."""
    supervision: Supervision = field(default_factory=Supervision)


class Job:
    def __init__(self, config: Config, output: OutputFolder, manifest: Manifest, options: Options) -> None:
        self.config, self.output, self.manifest, self.options = config, output, manifest, options
        self.sources = Sources(config.folder, output.path, anchors_of(config), output.digests)
        self.has_model = bool(config.model.factory or config.model.file or options.module is not None)
        """False when the command was given the output folder in place of the config."""
        self.steps: dict[str, Step] = {}
        self.checks: dict[tuple[str, str], Check] = {}
        self.warnings: list[Diagnostic] = []
        self._children: dict[Role, Child] = {}

    def start(self, *roles: Role) -> None:
        """Children that are started ahead of their turn do their importing meanwhile."""
        for role in roles:
            if role not in self._children:
                title, modules = _CHILDREN[role]
                preload = [f"pth2trt.pipeline.{module}" for module in ("runner.tasks", *modules)]
                self._children[role] = Child(title, preload, self.config.folder, self.options.supervision)

    def keep_only(self, *roles: Role) -> None:
        for role in self._children.keys() - set(roles):
            self._children.pop(role).close()

    def call(self, role: Role, function: Callable[..., _Value], *arguments: Any) -> _Value:
        self.start(role)
        limits = {"export": self.config.export.timeout, "build": self.config.build.timeout}
        remedy = f"if it needs longer, raise `{role}.timeout`" if role in limits else ""
        value = self._children[role].call(
            function, *arguments, seconds=limits.get(role, LONGEST_SECONDS), remedy=remedy
        )
        return self.portable(value)  # type: ignore[no-any-return]

    def portable(self, value: Any) -> Any:
        """The same with our folders' paths taken out of every text, since the manifest will hold it."""
        if isinstance(value, str):
            for folder in (self.output.staging, self.output.path, self.config.folder):
                value = value.replace(f"{folder}/", "") if folder.parent != folder else value
            return value
        if isinstance(value, (Check, Diagnostic, tasks.Outcome)):
            return replace(value, **{f.name: self.portable(getattr(value, f.name)) for f in fields(value)})
        if isinstance(value, dict):
            return {name: self.portable(item) for name, item in value.items()}
        return type(value)(map(self.portable, value)) if isinstance(value, (list, tuple)) else value

    @contextmanager
    def step(self, stage: str, action: Literal["made", "checked"], title: str) -> Iterator[None]:
        """Shows progress under the title, and enters the stage in the summary."""
        started, earlier = time.monotonic(), self.steps.get(stage, Step(stage, action))
        outcome: Any = "failed"
        self.options.progress(self.config.name, title, "")
        try:
            with listening(lambda activity: self.options.progress(self.config.name, title, activity)):
                yield
            outcome = "made" if earlier.action == "made" else action
        finally:
            self.steps[stage] = Step(stage, outcome, round(earlier.seconds + time.monotonic() - started, 2))

    def report(self, *checks: Check) -> None:
        self.checks |= {(check.name, check.precision): check for check in checks}

    def stop_if_failed(self) -> None:
        failed = [check for check in self.checks.values() if check.status == "failed"]
        if failed:
            reasons = [
                check.errors or [Diagnostic(f"the {check.name} check failed: {check.summary}")] for check in failed
            ]
            raise ConversionError(*dict.fromkeys(reason for group in reasons for reason in group))

    def changes_since(self, stage: str, record: Record) -> Iterator[str]:
        """Each of the user's settings and files that differs from when the stage ran."""
        if self.has_model or stage.startswith("build."):
            now = settings_digests(stage, self.config)
            yield from (f"`{name}` in the config" for name in now if now[name] != record.key.settings.get(name))
        if self.has_model:
            yield from self.sources.changed(record.sources)
