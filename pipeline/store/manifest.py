"""The manifest: what an output folder holds, what each file was made from, and how it was checked."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, cast, get_args

from pydantic import TypeAdapter, ValidationError

from ..checks.check import Check
from ..config import PRECISIONS, Precision
from ..config.profile import Dim, Profile, TensorSpec
from ..errors import ConversionError, Diagnostic, InputError
from .digests import file_digest, value_digest
from .manifest_schema import fault_in_details, fault_in_settings, fault_of
from .source_module import SourceModule
from .state import STATE_ENDING, StatePair
from .structure import Structure, tensors_in, without

FORMAT = 1
SUFFIX = ".manifest.json"
_REMEDY = "run `pth2trt run` on the config to make the folder again"
QUICK_RESULT = Diagnostic(
    "this is a quick result, from few probes and no search", help="run it without --quick before you deploy it"
)

StageKind = Literal["export", "fix", "precision", "build"]
_ENDINGS = {"export": ".onnx", "fix": ".fixed.onnx", "precision": ".{}.onnx", "build": ".{}.engine"}
_WITH_CLASSIC: tuple[StageKind, ...] = ("fix", "precision")
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Artifact:
    sha256: str
    bytes: int


@dataclass(frozen=True)
class Key:
    """All that a stage's result depends on, but for the files that the user's code reads."""

    settings: dict[str, str]
    """The digest of each part of the config that the stage reads."""
    tools: dict[str, str]
    artifacts: dict[str, str]
    """The digest of each file that it takes from an earlier stage."""


@dataclass(frozen=True)
class Record:
    """One run of one stage."""

    key: Key
    sources: dict[str, str]
    """The digest of each file, folder listing and installed package that was read."""
    artifacts: dict[str, Artifact]
    checks: tuple[Check, ...]
    details: dict[str, Any]
    warnings: tuple[Diagnostic, ...]

    @property
    def failed(self) -> bool:
        return any(check.status == "failed" for check in self.checks)

    @property
    def is_quick(self) -> bool:
        return bool(self.details.get("quick"))

    def with_check(self, check: Check) -> Record:
        if all(old.name != check.name for old in self.checks):
            return replace(self, checks=(*self.checks, check))
        return replace(self, checks=tuple(check if old.name == check.name else old for old in self.checks))


@dataclass(frozen=True)
class StoredEngine:
    """What the build recorded."""

    precision: Precision
    file: str
    runtime: dict[str, Any]
    dtypes: dict[str, str]
    shape_inputs: list[str]


class MendingFiles(NamedTuple):
    graph: str
    fault_graph: str
    fault_tensors: str


def _specs(stored: Iterable[dict[str, Any]]) -> tuple[TensorSpec, ...]:
    return tuple(TensorSpec(each["name"], tuple(each["shape"]), each["dtype"]) for each in stored)


def stage_name(kind: StageKind, precision: Precision | None = None) -> str:
    """As the manifest and the reports spell it."""
    return f"{kind}.{precision}" if precision else kind


def precisions_among(names: Iterable[str], kind: StageKind) -> tuple[Precision, ...]:
    """Those of the named stages of one kind."""
    precision_of = {stage_name(kind, precision): precision for precision in PRECISIONS}
    return tuple(precision_of[name] for name in names if name in precision_of)


@dataclass(frozen=True)
class Manifest:
    name: str
    inputs: tuple[TensorSpec, ...]
    """As the config declares them. `profile` has those too that the export added."""
    dims: dict[str, Dim]
    settings: dict[str, dict[str, Any]]
    """The sections of the config that `build` and `verify` need when they are given the folder."""
    stages: dict[str, Record] = field(default_factory=dict)
    """By `stage_name`."""
    constraints: tuple[str, ...] = ()

    @property
    def file(self) -> str:
        return self.name + SUFFIX

    @property
    def references_file(self) -> str:
        return f"{self.name}.references.npz"

    @property
    def state_file(self) -> str:
        return self.name + STATE_ENDING

    @property
    def report_file(self) -> str:
        return f"{self.name}.report.html"

    @property
    def failing_input_file(self) -> str:
        """What a failed export leaves beside its graph."""
        return f"{self.name}.failing_input.npz"

    @property
    def all_files(self) -> set[str]:
        """Every name that a command on this model may write."""
        made = {self.file_of(kind, precision) for kind in get_args(StageKind) for precision in PRECISIONS}
        made |= {self.classic_file_of(kind, precision) for kind in _WITH_CLASSIC for precision in PRECISIONS}
        made |= {file for precision in PRECISIONS for file in self.mending_files(precision)}
        weights = {f"{file}.data" for file in made if file.endswith(".onnx")}
        return {self.file, self.report_file, self.references_file, self.state_file, *made, *weights}

    def file_of(self, kind: StageKind, precision: str | None = None) -> str:
        """The graph or the engine that a stage makes."""
        return self.name + _ENDINGS[kind].format(precision)

    def classic_file_of(self, kind: StageKind, precision: str | None = None) -> str:
        """The graph that `fix` or a precision stage may also make, with classic TensorRT's native operators."""
        return self.file_of(kind, precision).removesuffix(".onnx") + ".tensorrt.onnx"

    def graphs_for(self, precision: Precision, backend: str) -> list[str]:
        """Those that a backend can build from, the best first."""
        classic, portable = self.classic_file_of("precision", precision), self.file_of("precision", precision)
        return [classic, portable] if backend == "tensorrt" and classic in self.artifacts else [portable]

    def built_from(self, precision: Precision) -> str:
        """The typed graph of the engine, before any cure. The first release had only one, and did not record it."""
        return str(self.detail(stage_name("build", precision), "graph", self.file_of("precision", precision)))

    def mending_files(self, precision: Precision) -> MendingFiles:
        return MendingFiles(*(f"{self.name}.{precision}.{end}" for end in ("mended.onnx", "fault.onnx", "fault.npz")))

    def cures(self, precision: Precision) -> list[dict[str, Any]]:
        return list(self.detail(stage_name("build", precision), "cures", ()))

    def graph_in_engine(self, precision: Precision) -> str:
        """The very graph that TensorRT was given."""
        return self.mending_files(precision).graph if self.cures(precision) else self.built_from(precision)

    def added_outputs(self, precision: Precision) -> tuple[TensorSpec, ...]:
        """Those that the engine has for a cure's sake."""
        return _specs(output for cure in self.cures(precision) for output in cure["outputs"])

    @property
    def declared(self) -> Profile:
        return Profile(self.inputs, self.dims, self.constraints)

    @property
    def profile(self) -> Profile:
        """The engine's."""
        return self.declared.extended(self.added_inputs, self.added_dims)

    @property
    def added_inputs(self) -> tuple[TensorSpec, ...]:
        return _read(tuple[TensorSpec, ...], self.detail("export", "added_inputs", ()))

    @property
    def added_dims(self) -> dict[str, Dim]:
        return _read(dict[str, Dim], self.detail("export", "added_dims", {}))

    @property
    def state(self) -> tuple[StatePair, ...]:
        return _read(tuple[StatePair, ...], self.detail("export", "state", ()))

    @property
    def source_module(self) -> SourceModule | None:
        """None for an ONNX source, and in a folder of the first release."""
        stored = self.detail("export", "source_module")
        return _read(SourceModule, stored) if stored else None

    @property
    def noise(self) -> tuple[TensorSpec, ...]:
        return tuple(spec for spec in self.added_inputs if spec.noise)

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return _specs(self.detail("export", "outputs", ()))

    @property
    def structure(self) -> Any:
        return self.detail("export", "structure")

    @property
    def returned(self) -> Structure:
        """What a caller gets: the model's result without the state, unless that is all of it."""
        return without(self.structure, {pair.output for pair in self.state}) or self.structure

    @property
    def unseen_outputs(self) -> set[str]:
        """Those that only the next call gets."""
        return {pair.output for pair in self.state}.difference(tensors_in(self.returned))

    @property
    def artifacts(self) -> dict[str, Artifact]:
        return {file: artifact for record in self.stages.values() for file, artifact in record.artifacts.items()}

    @property
    def current(self) -> dict[str, Record]:
        """The stages whose inputs are still those that a current stage made."""
        current = self.stages
        while True:
            made = {file: artifact.sha256 for record in current.values() for file, artifact in record.artifacts.items()}
            kept = {name: record for name, record in current.items() if record.key.artifacts.items() <= made.items()}
            if len(kept) == len(current):
                return kept
            current = kept

    @property
    def engine_precisions(self) -> tuple[Precision, ...]:
        return precisions_among(self.current, "build")

    def is_quick(self, precision: str) -> bool:
        """Whether the graph of that precision, and so its engine, comes from a run with `--quick`."""
        return bool(self.detail("export", "quick") or self.detail(f"precision.{precision}", "quick"))

    def precisions(self, kind: StageKind) -> tuple[Precision, ...]:
        """Those at which the `precision` or the `build` stage has run."""
        return precisions_among(self.stages, kind)

    def detail(self, stage: str, name: str, default: Any = None) -> Any:
        return self.stages[stage].details.get(name, default) if stage in self.stages else default

    def with_stage(self, stage: str, record: Record) -> Manifest:
        return replace(self, stages={**self.stages, stage: record})

    def built(self, precision: Precision) -> StoredEngine:
        details = self.stages[stage_name("build", precision)].details
        file = self.file_of("build", precision)
        return StoredEngine(precision, file, details["runtime"], details["dtypes"], details.get("shape_inputs", []))

    def engine(self, folder: Path, precision: str | None = None) -> StoredEngine:
        """The engine of that precision, or the only one. Refuses one that is missing, stale or changed."""
        return self.built(self._usable("build", folder, precision))

    def typed_graph(self, folder: Path, precision: str | None = None) -> Path:
        """The same for the portable graph that such an engine is built from."""
        return folder / self.file_of("precision", self._usable("precision", folder, precision))

    def _usable(self, kind: StageKind, folder: Path, precision: str | None) -> Precision:
        thing, current = "engine" if kind == "build" else "graph", precisions_among(self.current, kind)
        if precision is None and len(current) > 1:
            raise InputError(
                Diagnostic(f"{folder} holds several {thing}s", help=f"name a precision: {', '.join(current)}")
            )
        chosen = next((p for p in (*current, *self.precisions(kind)) if precision in (None, p)), None)
        if chosen is None:
            command = f"build {folder}" if kind == "build" else "fix CONFIG"
            remedy = f"run `pth2trt {command}{f' --precision {precision}' if precision else ''}`"
            raise InputError(
                Diagnostic(f"{folder} holds no {f'{precision} ' if precision else ''}{thing}", help=remedy)
            )
        path, stage = folder / self.file_of(kind, chosen), stage_name(kind, chosen)
        if path.name not in self.artifacts:
            raise damaged(folder / self.file, f"`stages.{stage}.artifacts` lacks {path.name}")
        remedy = f"run `pth2trt {'build' if kind == 'build' else 'fix'} --precision {chosen}` again"
        if chosen not in current:
            problem = "is stale: the model has been exported again since it was built"
            raise ConversionError(Diagnostic(f"{path} {problem}", help=remedy))
        for file in self.artifacts.keys() & {path.name, f"{path.name}.data"}:
            self.intact(folder, file, remedy)
        if self.stages[stage].failed:
            raise ConversionError(Diagnostic(f"{path} failed its last check", help=remedy))
        return chosen

    def intact(self, folder: Path, file: str, remedy: str = "copy the whole output folder again") -> Path:
        """Refuses a file that is missing or changed."""
        path = folder / file
        if not path.is_file():
            problem = "is missing"
        elif file not in self.artifacts or file_digest(path) != self.artifacts[file].sha256:
            problem = "is damaged: it is not the file that the manifest describes"
        else:
            return path
        raise ConversionError(Diagnostic(f"{path} {problem}", help=remedy))

    def document(self) -> dict[str, Any]:
        """The file's contents. `stages` is the cache's own; the rest is drawn from it for other programs."""
        current, stored = self.current, asdict(self)
        stale = {file for stage, record in self.stages.items() if stage not in current for file in record.artifacts}
        engines = {
            p: {"file": self.file_of("build", p), **current[stage_name("build", p)].details}
            for p in self.engine_precisions
        }
        return {
            "format": FORMAT,
            "name": self.name,
            **({"quick": True} if any(record.is_quick for record in current.values()) else {}),
            "versions": {tool: version for r in current.values() for tool, version in r.key.tools.items()},
            "sources": {source: digest for r in current.values() for source, digest in r.sources.items()},
            **self.declared.stored(),
            "outputs": self.detail("export", "outputs", []),
            **self._state_and_noise(),
            "structure": self.structure,
            "exporter": self.detail("export", "exporter"),
            "evidence": self.detail("export", "evidence", {}),
            "lowerings": self.detail("export", "lowerings", []),
            "stand_ins": self.detail("export", "stand_ins", []),
            "rules": self.detail("fix", "fired", []) if "fix" in current else [],
            "engines": engines,
            "artifacts": {f: asdict(a) | ({"stale": True} if f in stale else {}) for f, a in self.artifacts.items()},
            "checks": [asdict(check) for record in current.values() for check in record.checks],
            "settings": self.settings,
            "stages": stored["stages"],
        }

    def _state_and_noise(self) -> dict[str, Any]:
        forms = {spec.name: {"shape": list(spec.shape), "dtype": spec.dtype} for spec in self.profile.inputs}
        listed = {
            "state": [pair | forms.get(pair["input"], {}) for pair in self.detail("export", "state", ())],
            "noise": [{"input": spec.name, "distribution": spec.noise, **forms[spec.name]} for spec in self.noise],
            "added_dims": self.detail("export", "added_dims"),
        }
        return {key: value for key, value in listed.items() if value}

    def text(self) -> str:
        return json.dumps(self.document(), indent=1) + "\n"


@cache
def _reader(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _read(kind: type[_Value], stored: Any) -> _Value:
    return cast(_Value, _reader(cast(Any, kind)).validate_python(stored))


def is_plain_name(name: str) -> bool:
    """A folder comes from elsewhere, so the names in it must not lead out of it."""
    return name not in ("", ".", "..") and not set(name) & set("/\\\0")


def is_finder_file(name: str) -> bool:
    """macOS leaves these beside other files, in archives and on other file systems."""
    return name.startswith("._") or name == ".DS_Store"


def damaged(path: Path, fault: str) -> InputError:
    return InputError(Diagnostic(f"{path} is damaged: {fault}", help=f"undo any edit, or {_REMEDY}"))


def read_manifest(path: Path) -> Manifest:
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise damaged(path, f"it is not JSON ({error})") from error
    if not isinstance(document, dict):
        raise damaged(path, "it is not a manifest of pth2trt")
    for key in ("format", "stages"):
        if key not in document:
            raise damaged(path, f"`{key}` is missing")
    if document["format"] != FORMAT:
        problem = f"{path} has format {document['format']!r}, and this pth2trt reads format {FORMAT}"
        raise InputError(Diagnostic(problem, help=f"upgrade pth2trt, or {_REMEDY}"))
    try:
        manifest = _read(Manifest, document)
    except ValidationError as error:
        raise damaged(path, fault_of(error, document)) from error
    if manifest.file != path.name:
        problem = f"{path} does not describe the files beside it: its `name` is {manifest.name!r}; was it renamed?"
        raise InputError(Diagnostic(problem, help=_REMEDY))
    if fault := fault_in_settings(manifest.settings) or _fault_in_stages(manifest) or _fault_in_profile(manifest):
        raise damaged(path, fault)
    return manifest


def _fault_in_stages(manifest: Manifest) -> str | None:
    kinds: dict[str, StageKind] = {"export": "export", "fix": "fix"}
    kinds |= {stage_name(kind, precision): kind for kind in ("precision", "build") for precision in PRECISIONS}
    for name, record in manifest.stages.items():
        if name not in kinds:
            return f"`stages.{name}` is no stage"
        if stray := [file for file in record.artifacts if not is_plain_name(file)]:
            return f"`stages.{name}.artifacts` names {stray[0]!r}, which is not a file beside it"
        if fault := fault_in_details(kinds[name], record.details, f"stages.{name}.details"):
            return fault
        if kinds[name] == "build" and "graph" in record.details and not is_plain_name(record.details["graph"]):
            return f"`stages.{name}.details.graph` is {record.details['graph']!r}, which is not a file beside it"
    if manifest.stages and "export" not in manifest.stages:
        return "`stages.export` is missing"
    for precision in manifest.engine_precisions:
        if manifest.built(precision).dtypes.keys().isdisjoint(spec.name for spec in manifest.outputs):
            return f"`stages.{stage_name('build', precision)}.details.dtypes` names none of the outputs"
    return None


def _fault_in_profile(manifest: Manifest) -> str | None:
    """The graphs were checked for the inputs and sizes of their export, and for no others."""
    then = manifest.stages["export"].key.settings if manifest.stages else {}
    now = {key: value_digest(value) for key, value in manifest.declared.stored().items()}
    for key in ("inputs", "dims", "constraints") if then else ():
        if now.get(key) != then.get(key):
            return f"`{key}` is not what the model was exported for, by `stages.export.key.settings`"
    return _fault_in_added(manifest) if then else None


def _fault_in_added(manifest: Manifest) -> str | None:
    key, profile = "stages.export.details", manifest.profile
    for spec in manifest.added_inputs:
        try:
            spec.shape_at(profile.bounds("opt"))
        except (KeyError, ValueError, SyntaxError, ArithmeticError):
            return f"`{key}.added_inputs` gives {spec.name!r} a shape that the dimensions do not fill"
    inputs, outputs = ({spec.name for spec in specs} for specs in (profile.inputs, manifest.outputs))
    for pair in manifest.state:
        if pair.input not in inputs or pair.output not in outputs:
            return f"`{key}.state` feeds {pair.input!r} from {pair.output!r}, and the engine lacks one of them"
    return None


def open_folder(folder: Path) -> Manifest:
    found = sorted(path for path in folder.glob("*" + SUFFIX) if not is_finder_file(path.name))
    if not found:
        problem = f"{folder} is not an output folder of pth2trt: it holds no <name>{SUFFIX}"
        raise InputError(Diagnostic(problem, help="give the folder that `pth2trt fix` or `run` wrote, or the config"))
    if len(found) > 1:
        problem = f"{folder} holds several models: {', '.join(path.name for path in found)}"
        raise InputError(Diagnostic(problem, help="give each model an output folder of its own"))
    return read_manifest(found[0])
