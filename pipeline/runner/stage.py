"""All that is known of a stage: its worker, the files that it takes and makes, its settings, its work and its checks.

A stage travels to its worker, and imports its work there: the command's own process loads no numerical library.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Protocol

from ..checks.check import Check, CheckName
from ..checks.classic import with_classic
from ..config import Config, Precision
from ..config.files import data_files, model_files
from ..config.rule_names import GRAPH_RULES
from ..engine import trt
from ..engine.target import Runtime
from ..errors import Diagnostic, InputError, MachineError
from ..progress import listening
from ..report.result import Command
from ..store.digests import value_digest
from ..store.manifest import Key, Manifest, StageKind, stage_name
from ..store.settings import stated_values, without_absolute_paths
from ..store.versions import own_version, package_version
from .worker import Role, Supervision, Worker

EXPORTER = Role("the export", ("runner.outcome", "export", "capture.loading", "capture.exporters.modules"))
GRAPH_EDITOR = Role("the work on the graph", ("runner.outcome", "surgery", "precision.write"))
BUILDER = Role("the TensorRT builder", ("runner.outcome", "build"))


@dataclass(frozen=True)
class Files:
    taken: Path
    """The graph that the stage starts from, which the export has none of."""
    made: Path
    references: Path
    classic_taken: Path | None = None
    """The twin of `taken` that keeps classic TensorRT's native operators, if there is one."""
    classic_made: Path | None = None
    """For `run`, where the twin of `made` may be written. For `check`, where it is, if there is one."""


class StageResult(Protocol):
    """A dataclass. Its other fields become the stage's `details` in the manifest."""

    @property
    def check(self) -> Check | None: ...

    @property
    def warnings(self) -> tuple[Diagnostic, ...]: ...


@dataclass(frozen=True)
class Stage(ABC):
    precision: Precision | None = None

    kind: ClassVar[StageKind]
    follows: ClassVar[StageKind | None]
    worker: ClassVar[Role]
    check_name: ClassVar[CheckName]
    """The check that fails when the stage's file is missing, stale or damaged."""
    libraries: ClassVar[tuple[str, ...]]
    settings_since_release: ClassVar[tuple[str, ...]] = ()
    """Those that a record of the first release lacks, and is no staler for."""

    @property
    def name(self) -> str:
        return stage_name(self.kind, self.precision)

    @property
    def title(self) -> str:
        return f"{self.kind} {self.precision}" if self.precision else self.kind

    @property
    def precision_flag(self) -> str:
        """For the command that a message advises."""
        return f" --precision {self.precision}" if self.precision else ""

    @property
    def needs_model(self) -> bool:
        """Whether the output folder alone is too little to make it from."""
        return True

    @property
    def has_quick_form(self) -> bool:
        """Whether `--quick` changes its work. The others are quick only by the references that they are given."""
        return self.kind == "export" or (self.kind == "precision" and self.precision != "fp32")

    def takes(self, manifest: Manifest) -> str:
        """The graph that it starts from, if any."""
        return manifest.file_of(self.follows, self.precision) if self.follows else ""

    def makes(self, manifest: Manifest) -> str:
        return manifest.file_of(self.kind, self.precision)

    def takes_classic(self, manifest: Manifest) -> str | None:
        """The graph for classic TensorRT that it starts from too, if the folder has one."""
        return None

    def may_make_classic(self, manifest: Manifest) -> str | None:
        return None

    def writes(self, manifest: Manifest) -> list[str]:
        return [self.makes(manifest)]

    def writes_at_times(self, manifest: Manifest) -> list[str]:
        return list(filter(None, [self.may_make_classic(manifest)]))

    def may_write(self, manifest: Manifest) -> list[str]:
        """A large graph has its weights beside it."""
        files = [*self.writes(manifest), *self.writes_at_times(manifest)]
        return files + [f"{file}.data" for file in files if file.endswith(".onnx")]

    def stored_files(self, manifest: Manifest, locate: Callable[[str], Path]) -> Files:
        """What `check` takes, once the stage has run."""
        classic = (self.takes_classic(manifest), self.may_make_classic(manifest))
        taken, made = (locate(file) if file and file in manifest.artifacts else None for file in classic)
        references = locate(manifest.references_file)
        return Files(locate(self.takes(manifest)), locate(self.makes(manifest)), references, taken, made)

    @abstractmethod
    def settings(self, config: Config) -> dict[str, Any]:
        """The parts of the config that it reads, besides `inputs` and `dims`."""

    @abstractmethod
    def run(self, config: Config, files: Files) -> StageResult: ...

    @abstractmethod
    def check(self, config: Config, files: Files) -> Check | None:
        """The check of `run` again, from the stored files alone."""

    def files_read(self, config: Config) -> Sequence[Path]:
        """The user's files that native code opens, unseen by the watch on what Python reads."""
        return ()

    def timeout(self, config: Config) -> float | None:
        """The `timeout` in the section of its kind."""
        return None

    def tools(self, config: Config) -> dict[str, str]:
        return {"pth2trt": own_version(), **{name: package_version(name) or "none" for name in self.libraries}}

    def graphs_taken(self, config: Config, manifest: Manifest) -> list[str]:
        """All that the next run may start from."""
        return [graph for graph in (self.takes(manifest), self.takes_classic(manifest)) if graph]

    def files_taken(self, config: Config, manifest: Manifest) -> list[str]:
        graphs = self.graphs_taken(config, manifest)
        wanted = (*graphs, *(f"{graph}.data" for graph in graphs), manifest.references_file, manifest.state_file)
        return [file for file in wanted if file in manifest.artifacts] if graphs else []

    def settings_digests(self, config: Config) -> dict[str, str]:
        return {name: value_digest(value) for name, value in (config.profile.stored() | self.settings(config)).items()}

    def released_digests(self, config: Config) -> dict[str, str]:
        """Of the settings that the first release read more of. Its records are no staler for that."""
        return {}

    def key(self, config: Config, manifest: Manifest) -> Key:
        """`manifest` holds the earlier stages, up to date."""
        taken = {file: manifest.artifacts[file].sha256 for file in self.files_taken(config, manifest)}
        return Key(self.settings_digests(config), self.tools(config), taken)


@dataclass(frozen=True)
class Export(Stage):
    module: Any = field(default=None, compare=False)
    """A live `nn.Module`, in place of the config's model. It is exported in the caller's own process."""

    kind, follows, worker, check_name = "export", None, EXPORTER, "export"
    libraries = ("torch", "onnxscript", "onnx-ir", "onnx", "onnxruntime", "numpy")

    def settings(self, config: Config) -> dict[str, Any]:
        optional = {
            "state": config.state,
            "preprocess": {name: [stated_values(p.settings), p.own.stored()] for name, p in config.preprocess.items()},
            "postprocess": stated_values(config.postprocess),
        }
        return {
            "model": stated_values(config.model),
            "outputs": config.outputs,
            "data": _data_settings(config),
            "export": stated_values(config.export),
            "fix.disable": [name for name in config.fix.disable if name not in GRAPH_RULES],
            "verify": stated_values(config.verify, leave_out={"tolerance", "timeout"}),
            **{name: value for name, value in optional.items() if value},  # unset, they change no key
        }

    def writes(self, manifest: Manifest) -> list[str]:
        return [self.makes(manifest), manifest.references_file]

    def writes_at_times(self, manifest: Manifest) -> list[str]:
        return [manifest.state_file]

    def settings_digests(self, config: Config) -> dict[str, str]:
        return super().settings_digests(config.as_declared())

    def released_digests(self, config: Config) -> dict[str, str]:
        return {"fix.disable": value_digest(config.fix.disable)}

    def files_read(self, config: Config) -> Sequence[Path]:
        return model_files(config)

    def timeout(self, config: Config) -> float:
        return config.export.timeout

    def run(self, config: Config, files: Files) -> StageResult:
        from ..export import export_model

        if config.fix.disable:
            from ..tools.explain import check_disabled

            check_disabled(config)  # here, since the names of lowerings are known only with PyTorch
        return export_model(config, files.made, files.references, self.module)

    def check(self, config: Config, files: Files) -> Check:
        from ..export import check_export

        return check_export(files.made, files.references)


@dataclass(frozen=True)
class Fix(Stage):
    kind, follows, worker, check_name = "fix", "export", GRAPH_EDITOR, "fix"
    libraries = ("onnx", "onnx-graphsurgeon", "onnxruntime")

    def settings(self, config: Config) -> dict[str, Any]:
        return {"fix": stated_values(config.fix)}

    def may_make_classic(self, manifest: Manifest) -> str:
        return manifest.classic_file_of("fix")

    def run(self, config: Config, files: Files) -> StageResult:
        from ..surgery import fix_graph

        return fix_graph(
            files.taken, files.made, config.profile, config.fix, files.references, config.folder, files.classic_made
        )

    def check(self, config: Config, files: Files) -> Check:
        from ..surgery import check_fix

        return check_fix(files.made, files.references, files.taken, files.classic_made)


@dataclass(frozen=True)
class WritePrecision(Stage):
    precision: Precision = field()
    will_be_built: bool = field(default=False, compare=False)

    kind, follows, worker, check_name = "precision", "fix", GRAPH_EDITOR, "precision"
    libraries = ("onnx", "onnx-graphsurgeon", "onnxruntime")
    settings_since_release = ("fix.disable",)

    @property
    def needs_model(self) -> bool:
        return self.precision not in ("fp32", "fp16")

    def takes_classic(self, manifest: Manifest) -> str | None:
        file = manifest.classic_file_of("fix")
        return file if file in manifest.artifacts else None

    def may_make_classic(self, manifest: Manifest) -> str:
        return manifest.classic_file_of("precision", self.precision)

    def settings(self, config: Config) -> dict[str, Any]:
        if self.precision == "fp32":
            return {}
        return {
            "calibration": stated_values(config.calibration),
            "verify": stated_values(config.verify),
            "data": _data_settings(config),
            "build.io_dtype": config.build.io_dtype,
            "fix.disable": config.fix.disable,
        }

    def run(self, config: Config, files: Files) -> StageResult:
        from ..precision.write import write_precision

        classic = (files.classic_taken, files.classic_made) if files.classic_taken and files.classic_made else None
        trial = partial(_try_build, config, files.references) if self.will_be_built else None
        return write_precision(files.taken, files.made, self.precision, config, files.references, classic, trial)

    def check(self, config: Config, files: Files) -> Check | None:
        if self.precision == "fp32":
            return None
        from ..precision.check import check_precision

        check = check_precision(files.taken, files.made, self.precision, files.references, config.verify)
        if not (files.classic_taken and files.classic_made):
            return check
        classic = check_precision(
            files.classic_taken, files.classic_made, self.precision, files.references, config.verify
        )
        return with_classic(check, classic)


@dataclass(frozen=True)
class Build(Stage):
    precision: Precision = field()

    kind, follows, worker, check_name = "build", "precision", BUILDER, "engine"
    libraries = ("polygraphy",)

    @property
    def needs_model(self) -> bool:
        return False

    def takes(self, manifest: Manifest) -> str:
        return manifest.built_from(self.precision)

    def writes_at_times(self, manifest: Manifest) -> list[str]:
        return list(manifest.mending_files(self.precision))

    def graphs_taken(self, config: Config, manifest: Manifest) -> list[str]:
        return manifest.graphs_for(self.precision, trt.choose_backend(config.build.backend))

    def settings(self, config: Config) -> dict[str, Any]:
        return {"build": without_absolute_paths(stated_values(config.build))}

    def files_read(self, config: Config) -> Sequence[Path]:
        return [path for path in map(config.path, config.build.plugins) if path.exists()]

    def timeout(self, config: Config) -> float:
        return config.build.timeout

    def tools(self, config: Config) -> dict[str, str]:
        return super().tools(config) | trt.backend_identity(config.build)

    def run(self, config: Config, files: Files) -> StageResult:
        from ..build import build_engine

        return build_engine(
            files.taken, files.made, self.precision, config.profile, config.build, files.references, config.folder
        )

    def check(self, config: Config, files: Files) -> Check:
        from ..engine.profile_check import check_profile

        return check_profile(files.taken, self.precision, config.profile, config.build, files.references, config.folder)

    def check_engine(self, config: Config, files: Files, runtime: Runtime) -> Check:
        from ..verify import check_engine

        return check_engine(files.made, files.taken, self.precision, files.references, runtime, config)


def _try_build(config: Config, references: Path, graph: Path) -> None:
    """With the least effort, in a builder of its own. What is amiss with the machine is left for the build to tell."""
    from ..build import build_engine

    settings = config.build.model_copy(update={"optimization_level": 0, "timing_cache": None})
    with TemporaryDirectory() as scratch, suppress(InputError, MachineError):
        arguments = graph, Path(scratch, "trial.engine"), "fp32", config.profile, settings, references, config.folder
        with closing(Worker(BUILDER, config.folder, Supervision())) as builder, listening(lambda _: None):
            builder.call(build_engine, *arguments, seconds=config.build.timeout)


def stages_of(command: Command, precisions: Sequence[Precision], module: Any = None) -> Iterator[Stage]:
    yield Export(module=module)
    if command != "export":
        yield Fix()
        yield from (WritePrecision(precision, command != "fix") for precision in precisions)
    if command not in ("export", "fix"):
        yield from map(Build, precisions)


def stages_in(manifest: Manifest) -> list[Stage]:
    """Those that the manifest has a record of."""
    possible = stages_of("run", [*manifest.precisions("precision"), *manifest.precisions("build")])
    return [stage for stage in dict.fromkeys(possible) if stage.name in manifest.stages]


def _data_settings(config: Config) -> tuple[Any, list[str]]:
    """Which files there are. The contents count of those that get read."""
    return stated_values(config.data), [file.name for file in data_files(config)]
