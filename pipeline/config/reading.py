"""A checked config, from a file or from a mapping."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import ValidationError

from ..errors import Diagnostic, InputError, SourceLine
from .base import Precision, Section
from .build_section import BuildSettings
from .calibration_section import CalibrationSettings
from .constraints import constrained
from .data_section import DataSettings
from .document import YamlDocument, read_document
from .export_section import ExportSettings
from .fix_section import FixSettings
from .inputs_section import DimSettings, InputSettings
from .mistakes import diagnose
from .model_section import ModelSettings
from .postprocess_section import DETECTIONS, EXTRAS, PostprocessSettings
from .preprocess_section import Preprocessing, preprocess_mistakes, steps_of, with_frames
from .profile import Dim, Profile, TensorSpec
from .shapes import make_profile, profile_mistakes
from .state import pair_mistakes
from .top_level import ConfigFile
from .triton_section import TritonSettings
from .verify_section import VerifySettings

_MAX_MISTAKES = 50
_Entry = TypeVar("_Entry", bound=Section)


@dataclass(frozen=True)
class Config:
    name: str
    folder: Path
    """Absolute. The base of relative paths."""
    model: ModelSettings
    """Has neither `factory` nor `file` when the model is a live module."""
    profile: Profile
    """The engine's, once the export has added its inputs for state and noise. `declared` is without those."""
    outputs: tuple[str, ...] | dict[str, str] | None
    data: DataSettings | None
    precision: tuple[Precision, ...]
    export: ExportSettings
    fix: FixSettings
    build: BuildSettings
    calibration: CalibrationSettings
    verify: VerifySettings
    warnings: tuple[Diagnostic, ...] = field(default=(), compare=False)
    document: YamlDocument = field(default_factory=lambda: YamlDocument("", []), compare=False, repr=False)
    state: Literal["auto"] | dict[str, str] | None = None
    triton: TritonSettings = field(default_factory=TritonSettings.model_construct)
    preprocess: dict[str, Preprocessing] = field(default_factory=dict)
    """`profile` has the raw frames in place of these inputs."""
    postprocess: PostprocessSettings | None = None
    quick: bool = False
    """Few probes and no search, by `--quick`. No file states it."""
    _declared: Profile | None = field(default=None, repr=False)

    @property
    def declared(self) -> Profile:
        return self._declared or self.profile

    @property
    def model_inputs(self) -> tuple[TensorSpec, ...]:
        """Those of `profile`, as the model gets them after `preprocess`."""
        return tuple(self.preprocess[s.name].own if s.name in self.preprocess else s for s in self.profile.inputs)

    def with_added(self, inputs: Iterable[TensorSpec], dims: Mapping[str, Dim] | None = None) -> Config:
        """The same with further inputs and dimensions in `profile`, after any that were added before."""
        extended = self.profile.extended(inputs, dims)
        return self if extended == self.profile else replace(self, profile=extended, _declared=self.declared)

    def as_declared(self) -> Config:
        return replace(self, profile=self.declared, _declared=None)

    @classmethod
    def from_dict(cls, mapping: Mapping[str, Any], folder: str | Path = ".", name: str = "model") -> Config:
        """The config that a file with these keys would give. `model` may be left out."""
        return _checked(YamlDocument("", [], dict(mapping)), Path(folder), name, needs_model=False)

    def where(self, *keys: str | int) -> SourceLine | None:
        """The line of a key, as in `where("model", "weights")`, or of the nearest key above it."""
        return self.document.where(*keys)

    def states(self, key: str) -> bool:
        """Whether a top-level key was given, and not left to its default."""
        return (self.document.value or {}).get(key) is not None

    def path(self, text: str) -> Path:
        """Where a path from the config points."""
        return self.folder / os.path.expanduser(text.replace("\\", "/"))


def load_config(path: str | Path, needs_model: bool = True) -> Config:
    """Raises one InputError that lists every mistake in the file. A live module needs no `model`."""
    path = Path(path)
    document = read_document(path)
    if not isinstance(document.value, dict):
        found = "is empty" if document.value is None else "is not a mapping of keys to values"
        advice = "a config needs `model:` and `inputs:`; `pth2trt init` writes one"
        raise InputError(Diagnostic(f"{path.name} {found}", document.where(), help=advice))
    return _checked(document, path.parent, path.stem, needs_model)


def _checked(document: YamlDocument, folder: Path, default_name: str, needs_model: bool) -> Config:
    raw = {key: value for key, value in document.value.items() if key != "$schema"}
    declared = [str(name) for name in raw["dims"]] if isinstance(raw.get("dims"), dict) else []
    context = {"dims": declared[:64]}
    mistakes, file = list(dict.fromkeys(document.mistakes)), None  # each alias repeats those of its anchor
    try:
        file = ConfigFile.model_validate(raw, context=context)
        profile = make_profile(file.inputs, file.dims)
    except ValidationError as error:
        mistakes += diagnose(error, document)
        inputs = _sound_entries(raw.get("inputs"), InputSettings, context)
        profile = make_profile(inputs, _sound_entries(raw.get("dims"), DimSettings, context))
    name = str(raw.get("name") or default_name)
    mistakes += profile_mistakes(profile, declared, document)
    if file and file.constraints:
        try:
            profile = constrained(profile, file.constraints, file.dims, document)
        except InputError as error:
            mistakes += error.diagnostics
    if file and isinstance(file.state, dict):
        outputs = list(file.outputs.values()) if isinstance(file.outputs, dict) else file.outputs
        mistakes += pair_mistakes(file.state, file.inputs, outputs, document)
    if file and file.preprocess:
        state = file.state if isinstance(file.state, dict) else ()
        mistakes += preprocess_mistakes(file.preprocess, profile, file.data, state, document)
    mistakes += _other_mistakes(document, name, needs_model)
    if mistakes or file is None:
        mistakes.sort(key=lambda mistake: mistake.where.line if mistake.where else 0)
        more = [f"and {len(mistakes) - _MAX_MISTAKES} more"] if len(mistakes) > _MAX_MISTAKES else []
        raise InputError(*mistakes[:_MAX_MISTAKES], *more)
    unused = [name for name in declared if name not in profile.dims]
    warnings = [Diagnostic(f"no shape uses `{name}`", document.where("dims", name)) for name in unused]
    preprocess = steps_of(file.preprocess, profile)
    warnings += filter(None, (steps.range_warning(document) for steps in preprocess.values()))
    return Config(
        name=name,
        folder=folder.resolve(),
        model=file.model or ModelSettings.model_construct(),
        profile=with_frames(profile, preprocess),
        outputs=_model_outputs(file),
        precision=tuple(dict.fromkeys(file.precision)),
        **{key: getattr(file, key) for key in ("data", "export", "fix", "build", "calibration", "verify")},
        warnings=tuple(warnings),
        document=document,
        state=file.state,
        triton=file.triton,
        preprocess=preprocess,
        postprocess=file.postprocess,
    )


def _model_outputs(file: ConfigFile) -> tuple[str, ...] | dict[str, str] | None:
    """A list of just the outputs that `postprocess` makes picks none of the model's."""
    lists_detections = isinstance(file.outputs, tuple) and set(file.outputs) - {EXTRAS} == set(DETECTIONS)
    return None if file.postprocess and lists_detections else file.outputs


def _sound_entries(entries: Any, kind: type[_Entry], context: dict[str, Any]) -> dict[str, _Entry]:
    """The entries with no mistake of their own, so that mistakes between them are found in the same run."""
    sound = {}
    for name, entry in entries.items() if isinstance(entries, dict) else ():
        with suppress(ValidationError):
            if isinstance(entry, dict):
                entry = {key: value for key, value in entry.items() if key in kind.model_fields}
            sound[str(name)] = kind.model_validate(entry, context=context)
    return sound


def _other_mistakes(document: YamlDocument, name: str, needs_model: bool) -> Iterator[Diagnostic]:
    if re.search(r"[/\\\x00-\x1f\x7f-\x9f]|^\.*$", name) or len(name.encode(errors="replace")) > 128:
        advice = "set `name` to a short word with no slash"
        yield Diagnostic(f"{name[:80]!r} cannot be the stem of a file name", document.where("name"), help=advice)
    model = document.value.get("model") or {}
    if needs_model and isinstance(model, dict) and not (model.get("factory") or model.get("file")):
        misspelt = model.keys() - ModelSettings.model_fields.keys()
        if not misspelt:
            advice = "write `model: {factory: net.py:Net, weights: best.pth}`, or `model: {file: net.onnx}`"
            yield Diagnostic("`model` needs a `factory` or a `file`", document.where("model"), help=advice)
