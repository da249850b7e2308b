"""The `data` section."""

from __future__ import annotations

import os
import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, FiniteFloat, model_validator

from .base import CodeName, PathText, Section, is_code_name

ANY_INPUT = "*"
_PREPROCESSING = ("resize", "crop", "letterbox", "interpolation", "channels", "scale", "mean", "std")


def _image_size(value: Any) -> Any:
    """`480x640` arrives as a list of one word."""
    if isinstance(value, (list, tuple)) and len(value) == 1 and isinstance(value[0], str):
        return re.split(r"\s*[xX×,]\s*", value[0].strip())
    return value


def _by_input(value: Any) -> Any:
    return value if isinstance(value, dict) else {ANY_INPUT: value}


def _fraction(value: Any) -> Any:
    found = re.fullmatch(r"\s*([\d.]+)\s*/\s*([1-9][\d.]*)\s*", value) if isinstance(value, str) else None
    return float(found[1]) / float(found[2]) if found else value


ImageSize = Annotated[
    tuple[Annotated[int, Field(ge=1, le=65536)], ...], Field(max_length=2), BeforeValidator(_image_size)
]
Scale = Annotated[FiniteFloat, Field(gt=0), BeforeValidator(_fraction)]


class DataSettings(Section):
    """Real inputs, for the checks and for calibration. A single word stands for `files` or `factory`."""

    files: tuple[PathText, ...] = ()
    """`.npz` files whose arrays are named after the inputs, or folders or globs of them."""
    factory: CodeName | None = None
    """A function that yields batches: `FILE.py:NAME` or `package.module:NAME`."""
    args: tuple[Any, ...] = ()
    """Positional arguments of the factory."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments of the factory."""
    allow_nan: bool = False
    """Lets the data hold NaN, for a model that masks it."""
    images: Annotated[dict[str, PathText], BeforeValidator(_by_input)] = Field(default_factory=dict)
    """A folder or glob of images. With several inputs, a mapping from each input's name to its own, paired by name."""
    resize: ImageSize = ()
    """The shorter side, or `[height, width]`. By default images are resized to the input's size at `opt`."""
    crop: ImageSize = ()
    """The side, or `[height, width]`, of a centre crop taken after resizing."""
    letterbox: int | None = Field(default=None, ge=0, le=255)
    """Keeps the aspect ratio, and pads with this grey level (114 for YOLO)."""
    interpolation: Literal["bilinear", "bicubic", "nearest", "lanczos"] = "bilinear"
    """How images are resized. Labels always take the nearest pixel."""
    channels: Literal["rgb", "bgr"] = "rgb"
    """The order of the colours."""
    scale: Scale | None = None
    """Multiplies the values in the file. By default 8 and 16 bits come to 0 to 1: models.md lists the exceptions."""
    mean: tuple[FiniteFloat, ...] = ()
    """Subtracted after `scale`: one number, or one for each channel."""
    std: tuple[Annotated[FiniteFloat, Field(gt=0)], ...] = ()
    """Divides after `mean`: one number, or one for each channel."""

    @model_validator(mode="before")
    @classmethod
    def _from_one_word(cls, value: Any) -> Any:
        if isinstance(value, str) and is_code_name(value) and not value.lower().endswith((".npz", ".npy")):
            return {"factory": value}
        if isinstance(value, (str, os.PathLike)):
            return {"files": [value]}
        return {"files": value} if isinstance(value, (list, tuple)) else value

    @model_validator(mode="after")
    def _has_one_source(self) -> DataSettings:
        if sum(map(bool, (self.files, self.factory, self.images))) != 1:
            raise ValueError("needs exactly one of `files`, `images` and `factory`")
        changed = [key for key in _PREPROCESSING if getattr(self, key) != type(self).model_fields[key].default]
        if changed and not self.images:
            raise ValueError(f"has `{changed[0]}`, which applies only to `images`")
        if (self.args or self.kwargs) and not self.factory:
            raise ValueError("has `args` or `kwargs`, which apply only to `factory`")
        return self
