"""Turns an image file into one sample of an input, as the config says."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ..config.data_section import DataSettings
from ..config.preprocess_section import Preprocessing
from ..config.profile import Profile, TensorSpec, evaluate
from ..graph.arrays import Array
from .decoding import Picture, decode
from .fitting import BadData, allowed_sizes, declared_shape
from .ranges import holds_codes

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LUMA = np.array([0.299, 0.587, 0.114])


@dataclass(frozen=True)
class ImageReader:
    spec: TensorSpec
    profile: Profile
    settings: DataSettings
    channel_axis: int | None
    """-3 or -1. Labels may have none."""

    @classmethod
    def of(
        cls, spec: TensorSpec, profile: Profile, settings: DataSettings, steps: Preprocessing | None = None
    ) -> ImageReader:
        """With `steps` it reads raw frames, and leaves the scaling and the normalising to the engine."""
        if steps and steps.frame_channel_axis and steps.channel_count in _MODES:
            channels = "bgr" if steps.colours else settings.channels
            raw = settings.model_copy(update={"channels": channels, "scale": None, "mean": (), "std": ()})
            return cls(spec, profile, raw, steps.frame_channel_axis)
        axes = [axis for axis in (-3, -1) if len(spec.shape) in (3, 4) and spec.shape[axis] in _MODES]
        batch_sizes = [other.shape[0] for other in profile.inputs if len(other.shape) == 4]
        if len(spec.shape) == 3 and "float" not in spec.dtype and (not axes or spec.shape[0] in batch_sizes):
            return cls(spec, profile, settings, None)
        if not axes:
            raise BadData(
                f"`{spec.name}` is {declared_shape(spec, profile)}, which is no image of 1, 3 or 4 channels",
                "use .npz files or a `factory` for it",
            )
        return cls(spec, profile, settings, axes[0])

    @property
    def channels(self) -> int:
        return 1 if self.channel_axis is None else int(self.spec.shape[self.channel_axis])

    @property
    def is_batched(self) -> bool:
        return len(self.spec.shape) == 4 or self.channel_axis is None

    def read(self, path: Path) -> Array:
        picture = decode(path)
        if (labels := self._labels(picture, path)) is None:
            pixels = self._normalised(self._pixels(picture, path), picture)
        else:
            pixels, settings = self._resized_labels(labels, path), self.settings
            # Beside another input, `scale`, `mean` and `std` are meant for that one.
            is_alone = len(self.profile.inputs) == 1 and picture.indices is None
            if is_alone and (settings.scale or settings.mean or settings.std):
                pixels = self._normalised(pixels.astype(np.float32), picture)
            elif self.spec.dtype == "bool" or (self._is_flags() and np.isin(pixels, (0, 255)).all()):
                pixels = pixels != 0
        return pixels[..., 0] if self.channel_axis is None else np.moveaxis(pixels, -1, self.channel_axis)

    def _labels(self, picture: Picture, path: Path) -> Array | None:
        """The classes of the pixels, where the input takes those and not how bright they are."""
        spec = self.spec
        if self.channels > 1:
            return None
        is_said = holds_codes(spec.name) or bool(spec.range and spec.range[0] == 0 and 1 < spec.range[1] < 255)
        if "float" in spec.dtype:
            takes_labels = is_said and picture.has_coloured_palette
        elif spec.dtype == "uint8":
            takes_labels = is_said or spec.range == (0, 1) or (picture.has_coloured_palette and not spec.range)
        else:
            takes_labels = True
        if not takes_labels:
            return None
        takes_grey_levels = (spec.dtype, spec.range) == ("uint8", (0, 255)) and not picture.has_coloured_palette
        if picture.indices is not None and not takes_grey_levels:
            return picture.indices
        if picture.is_grey:
            return picture.values[..., :1]
        if is_said and spec.dtype not in ("uint8", "bool"):
            advice = "save the labels with a palette or as grey levels, or turn colours into classes in a `factory`"
            raise BadData(f"`{spec.name}` takes labels, but {path.name} holds colours", advice)
        return None

    def _is_flags(self) -> bool:
        return self.spec.range == (0, 1) or (not self.spec.range and self.settings.scale == 1 / 255)

    def _resized_labels(self, labels: Array, path: Path) -> Array:
        """Between two classes there is no third."""
        height, width, _ = labels.shape
        places = Image.fromarray(np.arange(1, height * width + 1, dtype=np.int32).reshape(height, width))
        taken = np.asarray(self._sized(places, path, Image.Resampling.NEAREST, padding=0))
        return np.insert(labels.ravel(), 0, 0).take(taken)[..., None]

    def _pixels(self, picture: Picture, path: Path) -> Array:
        method, grey = Image.Resampling[self.settings.interpolation.upper()], self.settings.letterbox or 0
        if picture.white == 255:
            image = Image.fromarray(picture.values[..., 0] if picture.values.shape[2] == 1 else picture.values)
            images = [self._sized(image.convert(_MODES[self.channels]), path, method, (grey,) * self.channels)]
        else:
            planes, padding = self._planes(picture), grey * (picture.white or 255) // 255
            images = [self._sized(Image.fromarray(p.astype(np.float32)), path, method, padding) for p in planes]
        pixels: Array = np.dstack([np.asarray(image, np.float32) for image in images])
        pixels = pixels.clip(0, picture.white) if picture.white else pixels
        if "float" not in self.spec.dtype and picture.values.dtype.kind != "f":
            pixels = pixels.round()
        bgr = self.settings.channels == "bgr" and self.channels > 1
        return pixels[..., [2, 1, 0, 3][: self.channels]] if bgr else pixels

    def _planes(self, picture: Picture) -> list[Array]:
        """Pillow has more than 8 bits only for one channel at a time."""
        values = picture.values
        stored = values.shape[2]
        if self.channels == 1:
            return [values[..., :3] @ _LUMA if stored > 2 else values[..., 0]]
        alpha = values[..., -1] if stored in (2, 4) else np.full(values.shape[:2], picture.white or 1)
        return [*(values[..., index if stored > 2 else 0] for index in range(3)), alpha][: self.channels]

    def _normalised(self, pixels: Array, picture: Picture) -> Array:
        settings = self.settings
        for key in ("mean", "std"):
            if len(values := getattr(settings, key)) not in (0, 1, self.channels):
                held = f"`{self.spec.name}` has {self.channels} channel(s)"
                raise BadData(f"`data.{key}` has {len(values)} numbers, but {held}")
        pixels = pixels * np.float32(settings.scale or self._usual_scale(picture))
        if not settings.scale and "float" not in self.spec.dtype and picture.white:
            pixels = pixels.round()
        mean, std = (np.array(v, np.float32) for v in (settings.mean or 0, settings.std or 1))
        return np.asarray((pixels - mean) / std)

    def _usual_scale(self, picture: Picture) -> float:
        white, highest = picture.white, self.spec.range[1] if self.spec.range else None
        if white is None:
            return 1
        if highest in (255, 256) or self.spec.dtype == "uint8":
            # Small numbers in a 16-bit file are not a black picture.
            return 255 / white if picture.values.max() > 255 or "float" in self.spec.dtype else 1
        if "float" not in self.spec.dtype or (white > 255 and highest is not None and highest > 256):
            return 1
        if max((*self.settings.mean, *self.settings.std, 0)) > 2:
            advice = f"add `scale: 1` to keep pixels at 0 to {white}, or give `mean` and `std` for pixels of 0 to 1"
            raise BadData("`data.mean` or `data.std` is too large for pixels that are scaled to 0 to 1", advice)
        return 1 / white

    def _sized(
        self, image: Image.Image, path: Path, method: Image.Resampling, padding: int | tuple[int, ...]
    ) -> Image.Image:
        settings = self.settings
        axes = self.spec.shape[-3:-1] if self.channel_axis == -1 else self.spec.shape[-2:]
        usual = tuple(evaluate(size, self.profile.corner("opt")) for size in axes)
        resize = settings.resize or (() if settings.crop else usual)
        if resize and settings.letterbox is not None:
            image = ImageOps.pad(image, (resize[-1], resize[0]), method, padding)
        elif len(resize) == 1:
            width, height = (side * resize[0] // min(image.size) for side in image.size)
            image = image.resize((width, height), method)
        elif resize:
            image = image.resize((resize[1], resize[0]), method)
        size = (image.height, image.width)
        fits = all(side in allowed_sizes(axis, self.profile) for side, axis in zip(size, axes, strict=True))
        crop = settings.crop or (usual if len(resize) == 1 and not fits else size)
        if crop[0] > image.height or crop[-1] > image.width:
            message = f"{path.name} comes to {size[0]}x{size[1]}, too small for a crop of {crop[0]}x{crop[-1]}"
            raise BadData(message, "give a larger `resize`")
        top, left = round((image.height - crop[0]) / 2), round((image.width - crop[-1]) / 2)
        return image.crop((left, top, left + crop[-1], top + crop[0]))
