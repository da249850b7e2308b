"""The keys of a config file."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from .base import Precision, Section
from .build_section import BuildSettings
from .calibration_section import CalibrationSettings
from .constraints import Constraint
from .data_section import DataSettings
from .export_section import ExportSettings
from .fix_section import FixSettings
from .inputs_section import DimSettings, InputSettings
from .model_section import ModelSettings
from .postprocess_section import PostprocessSettings
from .preprocess_section import PreprocessSettings
from .state import as_people_type
from .triton_section import TritonSettings
from .verify_section import VerifySettings

PRECISION_ALIASES = {
    **dict.fromkeys(("float", "float32", "f32", "single", "full", "32"), "fp32"),
    **dict.fromkeys(("half", "float16", "f16"), "fp16"),
    "bfloat16": "bf16",
    "i8": "int8",
    "float8": "fp8",
}


def precision_named(value: Any) -> Any:
    word = re.sub(r"^torch\.|[-_ ]", "", str(value).lower())
    if word in ("16", "8"):
        raise ValueError(f"is ambiguous: write {'fp16 or bf16' if word == '16' else 'int8 or fp8'}")
    return PRECISION_ALIASES.get(word, word)


def _tensor_name(name: str) -> str:
    if not name.strip() or not name.isprintable() or len(name) > 256:
        raise ValueError("must be a name of 1 to 256 printable characters")
    return name


def _as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


TensorName = Annotated[str, BeforeValidator(_as_text), AfterValidator(_tensor_name)]
Inputs = Annotated[dict[TensorName, InputSettings], Field(min_length=1)]
Dims = Annotated[dict[str, DimSettings], Field(max_length=64)]


class ConfigFile(Section):
    """What pth2trt converts, and for which sizes."""

    name: str | None = None
    """The stem of every output file. The default is the config file's own."""
    model: ModelSettings | None = None
    """Where the model comes from, and how it is called."""
    inputs: Inputs
    """The model's inputs, by name. `feats.0` and `batch.image` are elements of a list or dict argument."""
    dims: Dims = Field(default_factory=dict)
    """The range of each name that the shapes use."""
    constraints: tuple[Constraint, ...] = Field((), max_length=32)
    """What the sizes must meet together, such as `past + new <= 448`. Others are not checked, and are refused."""
    outputs: tuple[TensorName, ...] | dict[TensorName, TensorName] | None = None
    """Which outputs to keep: a list of names, or a mapping from an output's key, path or position to its new name."""
    state: Annotated[Literal["auto"] | dict[TensorName, TensorName] | None, BeforeValidator(as_people_type)] = None
    """What one call leaves for the next: `auto` finds it in the model, or map an input to the output that feeds it."""
    preprocess: dict[TensorName, PreprocessSettings] = Field(default_factory=dict)
    """The inputs for which the engine takes a raw frame, by name."""
    postprocess: PostprocessSettings | None = None
    """What the engine does with the model's outputs."""
    data: DataSettings | None = None
    """Real inputs. Needed for int8 and fp8."""
    precision: tuple[Annotated[Precision, BeforeValidator(precision_named)], ...] = Field(("fp32",), min_length=1)
    """One or a list. Each gets an engine."""
    export: ExportSettings = Field(default_factory=ExportSettings.model_construct)
    """How the model is captured."""
    fix: FixSettings = Field(default_factory=FixSettings.model_construct)
    """How the graph is rewritten."""
    build: BuildSettings = Field(default_factory=BuildSettings.model_construct)
    """How TensorRT builds the engine."""
    calibration: CalibrationSettings = Field(default_factory=CalibrationSettings.model_construct)
    """How low precision is measured and placed."""
    verify: VerifySettings = Field(default_factory=VerifySettings.model_construct)
    """How much is checked."""
    triton: TritonSettings = Field(default_factory=TritonSettings.model_construct)
    """How `package --triton` has the engine served."""

    @field_validator("precision", "outputs", mode="before")
    @classmethod
    def _split_at_commas(cls, value: Any) -> Any:
        return [part.strip() for part in re.split("[,;]", value) if part.strip()] if isinstance(value, str) else value

    @field_validator("outputs")
    @classmethod
    def _has_each_name_once(cls, value: tuple[str, ...] | dict[str, str] | None) -> Any:
        names = list(value.values() if isinstance(value, dict) else value or ())
        if len(set(names)) < len(names):
            raise ValueError(f"names `{next(name for name in names if names.count(name) > 1)}` twice")
        return value or None
