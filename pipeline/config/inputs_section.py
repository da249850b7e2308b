"""The entries of `inputs` and `dims`."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, FiniteFloat, ValidationInfo, field_validator, model_validator

from .base import Section
from .profile import Dim, Kind, TensorSpec, evaluate, names_in

MAX_ELEMENTS = 2**31
"""Of one input at its largest."""

DType = Literal["float32", "float16", "bfloat16", "float64", "int64", "int32", "int16", "int8", "uint8", "bool"]
DTYPE_ALIASES = {
    **dict.fromkeys(("float", "fp32", "f32", "single"), "float32"),
    **dict.fromkeys(("half", "fp16", "f16"), "float16"),
    **dict.fromkeys(("double", "fp64", "f64"), "float64"),
    **dict.fromkeys(("long", "i64"), "int64"),
    "bf16": "bfloat16",
    "i32": "int32",
    "short": "int16",
    "byte": "uint8",
    "u8": "uint8",
    "boolean": "bool",
}
INTEGER_BOUNDS = {f"int{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)}
INTEGER_BOUNDS |= {"uint8": (0, 255), "bool": (0, 1)}
_FLOAT_BOUNDS = {"float16": (-65504.0, 65504.0)}


def dtype_named(value: Any) -> Any:
    word = re.sub(r"^(torch|numpy|np)\.", "", str(value).strip().lower())
    if word == "int":
        raise ValueError("is ambiguous: `int` is 32 bits in PyTorch and 64 in NumPy, so write int32 or int64")
    return DTYPE_ALIASES.get(word, word)


def _size(value: Any) -> int | str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or value in (-1, "-1", "?", "*"):
        raise ValueError("must name the size that varies, such as `batch`, and give its range under `dims`")
    if isinstance(value, bool) or not isinstance(value, (int, str)) or len(str(value)) > 200:
        raise ValueError("must be a whole number, a dimension's name, or arithmetic such as height/8")
    size = value if isinstance(value, int) else re.sub(r"\s*([-+*/()])\s*", r"\1", value.strip())
    if names_in(size):
        return size
    try:
        number = int(evaluate(size, {}))
    except ZeroDivisionError:
        raise ValueError("divides by zero") from None
    if number < 1:
        raise ValueError("must be at least 1")
    return number


def _split_shape(text: str, declared: list[str]) -> list[str]:
    """`1x3x224x224`, `(1, 3, 224, 224)` or `1 3 224 224`. A name may itself hold an x."""
    text = re.sub(r"^(?:torch\.Size)?[(\[]+(.*?)[)\]]+$", r"\1", text.strip())
    if re.fullmatch(r"\d+(\s*\*\s*\d+)+", text):
        raise ValueError(f"is ambiguous: write [{text}] for one axis of that size, or [{text.replace('*', ', ')}]")
    if re.search("[,;]", text):
        return [part for part in re.split(r"\s*[,;]\s*", text) if part]
    names = "".join(f"{re.escape(name)}|" for name in sorted(declared, key=len, reverse=True))
    return re.findall(rf"((?:{names}[^xX×\s])+)[xX×\s]*", re.sub(r"\s*([+*/])\s*", r"\1", text))


class InputSettings(Section):
    """One input of the engine. A shape alone may stand for the whole entry."""

    shape: tuple[Annotated[int | str, BeforeValidator(_size)], ...] = Field(max_length=32)
    """Numbers, names from `dims`, or arithmetic on them such as `height/8`. `[]` is a scalar."""
    dtype: Annotated[DType, BeforeValidator(dtype_named)] = "float32"
    """The element type. PyTorch's `float`, `half`, `double` and `long` are understood too."""
    range: tuple[int | FiniteFloat, int | FiniteFloat] | None = None
    """Bounds of the probes' values: `[-1, 1]` for floats by default, and `[0, 1]` for integers and booleans."""
    kind: Kind | None = None
    """`mask` where ones mark real positions, `padding` where they mark padding. By default the name decides."""
    length_of: Annotated[int | str, BeforeValidator(_size)] | None = None
    """The size, such as `frames`, that this input holds lengths along: from 1 to that size, with one row full."""

    @model_validator(mode="before")
    @classmethod
    def _from_shape(cls, value: Any, info: ValidationInfo) -> Any:
        entry = {"shape": value} if isinstance(value, (list, tuple, str)) else value
        shape = entry.get("shape") if isinstance(entry, dict) else None
        if isinstance(shape, list) and len(shape) == 1 and re.fullmatch(r"\d+([xX× ]+\d+)+", str(shape[0])):
            shape = shape[0]
        if isinstance(shape, str) and len(shape) < 1000:
            return {**entry, "shape": _split_shape(shape, (info.context or {}).get("dims", []))}
        return entry

    @field_validator("range", mode="before")
    @classmethod
    def _is_a_pair(cls, value: Any) -> Any:
        if isinstance(value, dict) and value.keys() == {"min", "max"}:
            value = [value["min"], value["max"]]
        if value is not None and not (isinstance(value, (list, tuple)) and len(value) == 2):
            raise ValueError("must be two numbers, [low, high], with a point for decimals")
        return value

    @field_validator("range")
    @classmethod
    def _fits_the_type(cls, value: tuple[float, float] | None, info: ValidationInfo) -> tuple[float, float] | None:
        if value is None or (dtype := info.data.get("dtype")) is None:
            return value
        if value[0] > value[1]:
            raise ValueError("must give the lower bound first")
        lowest, highest = INTEGER_BOUNDS.get(dtype) or _FLOAT_BOUNDS.get(dtype, (-1e38, 1e38))
        if value[0] < lowest or value[1] > highest:
            raise ValueError(f"must lie within [{lowest}, {highest}] for {dtype}")
        if dtype in INTEGER_BOUNDS and any(bound != int(bound) for bound in value):
            raise ValueError(f"must be whole numbers for {dtype}")
        return value

    @field_validator("kind")
    @classmethod
    def _can_be_a_mask(cls, value: Kind | None, info: ValidationInfo) -> Kind | None:
        if value in ("mask", "padding") and info.data.get("shape") == ():
            raise ValueError(f"is `{value}`, which needs an axis to pad, and this input is a scalar")
        if value in ("mask", "padding") and (bounds := info.data.get("range")) not in (None, (0, 1)):
            raise ValueError(f"is `{value}`, which holds zeros and ones, so `range` cannot be {list(bounds)}")
        return value

    @field_validator("length_of")
    @classmethod
    def _can_be_lengths(cls, value: int | str | None, info: ValidationInfo) -> int | str | None:
        if value is not None and "int" not in (dtype := info.data.get("dtype", "int64")):
            raise ValueError(f"needs an input of whole numbers, and this one is {dtype}: add `dtype: int64`")
        if value is not None and info.data.get("kind") in ("mask", "padding"):
            raise ValueError("cannot go with `kind`: an input holds either a mask or lengths")
        return value

    def as_spec(self, name: str) -> TensorSpec:
        length_of = None if self.length_of is None else str(self.length_of)
        return TensorSpec(name, self.shape, self.dtype, self.range, self.kind, length_of)


class DimSettings(Section):
    """The sizes of one named dimension. `[min, opt, max]`, or one fixed size, may stand for the whole entry."""

    min: int = Field(ge=0, le=MAX_ELEMENTS)
    """The smallest size."""
    opt: int | None = None
    """The size that TensorRT tunes for. The default is the middle one."""
    max: int = Field(ge=1, le=MAX_ELEMENTS)
    """The largest size."""
    step: int = Field(1, ge=1)
    """The sizes are `min`, `min + step`, … `max`."""

    @model_validator(mode="before")
    @classmethod
    def _from_numbers(cls, value: Any) -> Any:
        if isinstance(value, int):
            return {"min": value, "max": value}
        if isinstance(value, (list, tuple)) and 2 <= len(value) <= 4:
            return dict(zip(("min", "max") if len(value) == 2 else ("min", "opt", "max", "step"), value, strict=False))
        return value

    @model_validator(mode="after")
    def _is_in_order(self) -> DimSettings:
        dim = self.as_dim()
        if not dim.min <= dim.opt <= dim.max:
            raise ValueError(f"must have min <= opt <= max, but has min {dim.min}, opt {dim.opt} and max {dim.max}")
        for key, size in (("opt", dim.opt), ("max", dim.max)):
            if past := (size - dim.min) % dim.step:
                raise ValueError(
                    f"has {key} {size}, which steps of {dim.step} from {dim.min} do not reach: "
                    f"the nearest sizes are {size - past} and {size - past + dim.step}"
                )
        return self

    def as_dim(self) -> Dim:
        middle = self.min + ((self.max - self.min) // self.step + 1) // 2 * self.step
        return Dim(self.min, middle if self.opt is None else self.opt, self.max, self.step)
