"""Turns data that holds the model's own inputs back into raw frames, so that `preprocess` does not act on it twice."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..config.preprocess_section import Preprocessing
from ..graph.arrays import Array
from .fitting import BadData, RowSource

_OVERSHOOT = 1 / 8
"""Of a frame's range: what bicubic resampling adds."""
_DARK = 1 / 20
"""Floats that all stay under this share of a frame's range have been scaled already."""


def as_frames(
    arrays: Mapping[str, RowSource], preprocess: Mapping[str, Preprocessing], source: str
) -> dict[str, RowSource]:
    frames = {name: _Frames(arrays[name], steps, f"`{name}` in {source}") for name, steps in preprocess.items()}
    return {**arrays, **frames}


@dataclass(frozen=True)
class _Frames:
    """Stored arrays, read as frames. Their layout tells which form they have, or else their values do."""

    stored: RowSource
    steps: Preprocessing
    subject: str

    @property
    def _has_own_layout(self) -> bool:
        """Whether the channels lie where the model has them, and not where a frame does."""
        steps, shape = self.steps, self.stored.shape
        if not (steps.axes and steps.channel_axis and steps.frame_channel_axis) or len(shape) < 3:
            return False
        return shape[steps.channel_axis] == steps.channel_count != shape[steps.frame_channel_axis]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._laid_out(np.broadcast_to(0, self.stored.shape)).shape

    def __getitem__(self, rows: Any) -> Array:
        values = np.asarray(self.stored[rows])
        if not self._has_own_layout and self._are_frames(values):
            return values
        if self.steps.axes and not self._has_own_layout:
            raise self._neither(values)
        if values.dtype.kind != "f" or (frames := self._undone(values)) is None:
            raise self._neither(values)
        return self._laid_out(frames)

    def _laid_out(self, values: Array) -> Array:
        own, frame = self.steps.channel_axis, self.steps.frame_channel_axis
        return np.moveaxis(values, own, frame) if own and frame and self._has_own_layout else values

    def _are_frames(self, values: Array) -> bool:
        """What is wrong with values that can be neither is left to the checks of every input."""
        if values.dtype.kind != "f" or not values.any() or not np.isfinite(values).all():
            return True
        is_plausible = _lie_in(values, self.steps.frame_range) and values.max() > self.steps.frame_range[1] * _DARK
        if self.steps.frame.dtype == "uint8":
            return bool(is_plausible and (values == values.round()).all())
        return is_plausible or bool(self.steps.axes) or self._undone(values) is None

    def _undone(self, values: Array) -> Array | None:
        """The frames that give these inputs, in the model's layout. None where no frame does."""
        steps, settings = self.steps, self.steps.settings
        if steps.channel_axis and (values.ndim < 3 or values.shape[steps.channel_axis] != steps.channel_count):
            return None
        mean, std = (np.reshape(each, steps.channel_shape) for each in (settings.mean or 0, settings.std or 1))
        frames: Array = ((values * std + mean) / steps.scale).astype(np.float32)
        if not _lie_in(frames, steps.frame_range):
            return None
        if steps.colours:
            frames = frames.take(steps.colours, steps.channel_axis)
        return frames.round().clip(0, 255) if steps.frame.dtype == "uint8" else frames

    def _neither(self, values: Array) -> BadData:
        frame, own = self.steps.frame, self.steps.own
        held = f"{values.dtype.name} {list(self.stored.shape)}"
        if values.size and values.dtype.kind in "iuf":
            held += f" from {values.min():.4g} to {values.max():.4g}"
        frames, inputs = (f"{spec.dtype} [{', '.join(map(str, spec.shape))}]" for spec in (frame, own))
        low, high = self.steps.frame_range
        return BadData(
            f"{self.subject} is {held}, which is neither a raw frame nor what `preprocess` makes of one",
            f"give frames, {frames} from {low:g} to {high:g}, or the model's own inputs, {inputs}",
        )


def _lie_in(values: Array, bounds: tuple[float, float]) -> bool:
    slack = (bounds[1] - bounds[0]) * _OVERSHOOT
    return bool(((values >= bounds[0] - slack) & (values <= bounds[1] + slack)).all())
