"""The entries of `preprocess`, and the raw frames that they put in place of the model's inputs."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, FiniteFloat

from ..errors import Diagnostic
from .base import Section, nearest
from .data_section import DataSettings, Scale
from .document import YamlDocument
from .inputs_section import dtype_named
from .profile import Profile, TensorSpec

_COLOURS = (1, 3, 4)
_LARGEST_SHARE = 2
"""A `mean` or `std` past this is meant for pixels of 0 to 255."""
_SLIVER, _OVERSHOOT = 1 / 20, 1 / 4


class PreprocessSettings(Section):
    """The raw frame that the engine takes in place of one input. A key that is left out changes nothing."""

    dtype: Annotated[Literal["uint8", "float16", "float32"], BeforeValidator(dtype_named)] | None = None
    """The frame's element type. The default is the input's own."""
    layout: Literal["nchw", "nhwc"] | None = None
    """Whether the frame's channels come before its sides or last. The default is the input's own order."""
    channels: Literal["rgb", "bgr"] = "rgb"
    """The order of the frame's colours. The model gets RGB."""
    scale: Scale | None = None
    """Multiplies the frame's values. The default is 1/255 for uint8, and 1 for floats."""
    mean: tuple[FiniteFloat, ...] = ()
    """Subtracted after `scale`: one number, or one for each of the model's channels."""
    std: tuple[Annotated[FiniteFloat, Field(gt=0)], ...] = ()
    """Divides after `mean`: one number, or one for each of the model's channels."""


@dataclass(frozen=True)
class Preprocessing:
    """The steps from a frame to the model's input: cast, transpose, reorder the colours, scale, normalise."""

    settings: PreprocessSettings
    own: TensorSpec
    """The model's input."""

    @property
    def scale(self) -> float:
        return self.settings.scale or (1 / 255 if self.settings.dtype == "uint8" else 1.0)

    @property
    def channel_axis(self) -> int | None:
        """Of the model's input: -3 or -1, or None where that is no image."""
        if len(self.own.shape) not in (3, 4):
            return None
        first, last = self.own.shape[-3], self.own.shape[-1]
        if first not in _COLOURS and last in _COLOURS:
            return -1
        return -3 if isinstance(first, int) else None

    @property
    def frame_channel_axis(self) -> int | None:
        return {"nchw": -3, "nhwc": -1, None: self.channel_axis}[self.settings.layout]

    @property
    def axes(self) -> tuple[int, ...] | None:
        """The axis of the frame that each of the model's comes from, where they differ."""
        if self.frame_channel_axis == self.channel_axis:
            return None
        first = len(self.own.shape) - 3
        return (*range(first), *(first + axis for axis in ((2, 0, 1) if self.channel_axis == -3 else (1, 2, 0))))

    @property
    def colours(self) -> tuple[int, ...] | None:
        """The channel of the frame that each of the model's comes from, where they differ."""
        return (2, 1, 0, 3)[: self.channel_count] if self.settings.channels == "bgr" else None

    @property
    def channel_count(self) -> int:
        return int(self.own.shape[self.channel_axis]) if self.channel_axis else 1

    @property
    def channel_shape(self) -> tuple[int, ...]:
        """That which lays `mean` or `std` over the model's input."""
        return (-1, 1, 1) if self.channel_axis == -3 else (-1,) * bool(self.own.shape)

    @property
    def frame(self) -> TensorSpec:
        """The engine's input."""
        axes = self.axes or range(len(self.own.shape))
        shape = tuple(self.own.shape[axes.index(axis)] for axis in range(len(axes)))
        return replace(self.own, shape=shape, dtype=self.settings.dtype or self.own.dtype, range=self.frame_range)

    @property
    def frame_range(self) -> tuple[float, float]:
        if self.settings.dtype == "uint8":
            return 0, 255
        if self.settings.mean or self.settings.std or not self.own.range:
            low, high = 0.0, 255.0 if self._normalises_whole_pixels() else 1.0
        else:
            low, high = self.own.range
        return float(f"{low / self.scale:.6g}"), float(f"{high / self.scale:.6g}")

    def _normalises_whole_pixels(self) -> bool:
        return max((*self.settings.mean, *self.settings.std, 0)) > _LARGEST_SHARE

    def mistakes(self, document: YamlDocument) -> Iterator[Diagnostic]:
        name, settings = self.own.name, self.settings

        def at(key: str, problem: str, advice: str = "") -> Diagnostic:
            return Diagnostic(
                f"`preprocess.{name}.{key}` {problem}", document.where("preprocess", name, key), (), advice
            )

        if "float" not in self.own.dtype or self.own.kind in ("mask", "padding"):
            message = f"`preprocess` makes pixels in floats, but `{name}` is {self.own.kind or self.own.dtype}"
            advice = "`inputs` describes what the model takes, and `preprocess` the frame that the engine takes"
            yield Diagnostic(message, document.where("inputs", name), help=advice)
        elif self.channel_axis is None and settings.layout:
            advice = "under `inputs`, give the model's own shape, such as [batch, 3, height, width]"
            yield at("layout", f"needs an image, but `{name}` is [{', '.join(map(str, self.own.shape))}]", advice)
        elif settings.channels == "bgr" and self.channel_count not in (3, 4):
            yield at("channels", f"is `bgr`, but `{name}` has no axis of 3 or 4 colours")
        for key in ("mean", "std"):
            if (count := len(getattr(settings, key))) not in (0, 1, self.channel_count):
                yield at(key, f"has {count} numbers, but `{name}` has {self.channel_count} channel(s)")
        if settings.dtype == "uint8" and not settings.scale and self._normalises_whole_pixels():
            advice = "add `scale: 1` to keep pixels at 0 to 255, or give `mean` and `std` for pixels of 0 to 1"
            key = "mean" if max((*settings.mean, 0)) > _LARGEST_SHARE else "std"
            yield at(key, "is too large for pixels that are scaled to 0 to 1", advice)

    def range_warning(self, document: YamlDocument) -> Diagnostic | None:
        """Where the frames come to other values than the model's `range`."""
        if not self.own.range:
            return None
        means, deviations = self.settings.mean or (0.0,), self.settings.std or (1.0,)
        ends = [(end * self.scale - mean) / std for end in self.frame_range for mean in means for std in deviations]
        (low, high), least, most = self.own.range, min(ends), max(ends)
        slack = (high - low) * _OVERSHOOT
        if low - slack <= least and most <= high + slack and most - least >= (high - low) * _SLIVER:
            return None
        made = f"`preprocess` takes `{self.own.name}` to values from {least:.3g} to {most:.3g}"
        advice = "`range` is of what the model takes: correct it, or `scale`, `mean` and `std`"
        where = document.where("preprocess", self.own.name)
        return Diagnostic(f"{made}, but its `range` is [{low:g}, {high:g}]", where, help=advice)


def steps_of(entries: Mapping[str, PreprocessSettings], profile: Profile) -> dict[str, Preprocessing]:
    return {spec.name: Preprocessing(entries[spec.name], spec) for spec in profile.inputs if spec.name in entries}


def with_frames(profile: Profile, steps: Mapping[str, Preprocessing]) -> Profile:
    inputs = (steps[spec.name].frame if spec.name in steps else spec for spec in profile.inputs)
    return replace(profile, inputs=tuple(inputs))


def preprocess_mistakes(
    entries: Mapping[str, PreprocessSettings],
    profile: Profile,
    data: DataSettings | None,
    state: Collection[str],
    document: YamlDocument,
) -> Iterator[Diagnostic]:
    steps, inputs = steps_of(entries, profile), [spec.name for spec in profile.inputs]
    for name in entries:
        where = document.where("preprocess", name)
        if name not in steps:
            advice = f"did you mean `{nearest(name, inputs, cutoff=0)}`?"
            yield Diagnostic(f"`preprocess` names `{name}`, which is not in `inputs`", where, help=advice)
        elif name in state:
            yield Diagnostic(f"`preprocess` names `{name}`, which is state, and so no frame of the caller's", where)
        else:
            yield from steps[name].mistakes(document)
    # Beside an input that takes no frame, these keys are meant for that one.
    for key in ("scale", "mean", "std") if data and len(steps) == len(inputs) else ():
        applied = [step.scale if key == "scale" else getattr(step.settings, key) for step in steps.values()]
        if (stated := getattr(data, key)) and stated not in applied:
            message = f"`data.{key}` is not what `preprocess` applies, and images reach the engine as raw frames"
            yield Diagnostic(message, document.where("data", key), help=f"move `{key}` under `preprocess`")
