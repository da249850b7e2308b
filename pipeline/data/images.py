"""Batches from image files, preprocessed as the config says."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..config import Config
from ..config.data_section import ANY_INPUT, DataSettings
from ..config.files import image_files
from ..config.profile import Profile, TensorSpec, evaluate
from ..errors import MachineError
from ..graph.arrays import Array, Feed
from .file_faults import wrong_content
from .fitting import BadData, allowed_sizes, calls, declared_shape, row_slices

if TYPE_CHECKING:
    from PIL.Image import Image

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def image_batches(config: Config) -> Iterator[Feed]:
    assert config.data
    profile = config.profile
    files = _by_input(image_files(config), profile)
    readers = [_ImageReader.of(spec, profile, config.data) for spec in profile.inputs]
    first = profile.inputs[0]
    order = _across_folders(files[first.name])
    batch_axis = first.shape[0] if len(first.shape) == 4 else 1
    for rows in row_slices(len(order), batch_axis, profile, "the folder of images"):
        samples = [{r.spec.name: r.read(files[r.spec.name][index]) for r in readers} for index in order[rows]]
        # Images that keep their own proportions cannot share a batch.
        for _, alike in itertools.groupby(samples, lambda sample: [array.shape for array in sample.values()]):
            group = list(alike)
            stacked = {name: np.stack([sample[name] for sample in group]) for name in files}
            yield from calls(stacked, profile, f"the batch with {files[first.name][order[rows.start]].name}")


def _by_input(files: dict[str, list[Path]], profile: Profile) -> dict[str, list[Path]]:
    names = [spec.name for spec in profile.inputs]
    if list(files) == [ANY_INPUT] and len(names) == 1:
        return {names[0]: files[ANY_INPUT]}
    if files.keys() != set(names):
        example = ", ".join(f"{name}: FOLDER" for name in names)
        advice = f"write `images: {{{example}}}`; where an input is no image, use .npz files or a `factory`"
        raise BadData(f"`data` must give images for each of the inputs {', '.join(names)}", advice)
    if len({len(paths) for paths in files.values()}) > 1:
        counts = ", ".join(f"{len(paths)} for `{name}`" for name, paths in files.items())
        raise BadData(f"images are paired in the order of their names, but there are {counts}")
    return files


def _across_folders(paths: list[Path]) -> list[int]:
    """One image from each folder in turn: with a folder for each class, the first few would else be all alike."""
    seen: Counter[Path] = Counter()
    turns = []
    for path in paths:
        seen[path.parent] += 1
        turns.append(seen[path.parent])
    return sorted(range(len(paths)), key=turns.__getitem__)


@dataclass(frozen=True)
class _ImageReader:
    spec: TensorSpec
    profile: Profile
    settings: DataSettings
    channels: int
    channels_first: bool

    @classmethod
    def of(cls, spec: TensorSpec, profile: Profile, settings: DataSettings) -> _ImageReader:
        axes = [axis for axis in (-3, -1) if len(spec.shape) in (3, 4) and spec.shape[axis] in _MODES]
        if not axes:
            raise BadData(
                f"`{spec.name}` is {declared_shape(spec, profile)}, which is no image of 1, 3 or 4 channels",
                "use .npz files or a `factory` for it",
            )
        channels = int(spec.shape[axes[0]])
        for key in ("mean", "std"):
            if len(values := getattr(settings, key)) not in (0, 1, channels):
                raise BadData(f"`data.{key}` has {len(values)} numbers, but `{spec.name}` has {channels} channel(s)")
        return cls(spec, profile, settings, channels, axes[0] == -3)

    def read(self, path: Path) -> Array:
        image = self._sized(_decode(path, _MODES[self.channels]), path)
        pixels: Array = np.asarray(image, np.float32).reshape(image.height, image.width, self.channels)
        if self.settings.channels == "bgr" and self.channels > 1:
            pixels = pixels[..., [2, 1, 0, 3][: self.channels]]
        mean, std = (np.array(v, np.float32) for v in (self.settings.mean or 0, self.settings.std or 1))
        pixels = (pixels * np.float32(self._scale()) - mean) / std
        return pixels.transpose(2, 0, 1) if self.channels_first else pixels

    def _scale(self) -> float:
        if self.settings.scale:
            return self.settings.scale
        if "float" not in self.spec.dtype or (self.spec.range and self.spec.range[1] in (255, 256)):
            return 1
        if max((*self.settings.mean, *self.settings.std, 0)) > 2:
            advice = "add `scale: 1` to keep pixels at 0 to 255, or give `mean` and `std` for pixels of 0 to 1"
            raise BadData("`data.mean` or `data.std` is too large for pixels that are scaled to 0 to 1", advice)
        return 1 / 255

    def _sized(self, image: Image, path: Path) -> Image:
        from PIL import Image as pillow
        from PIL import ImageOps

        settings, method = self.settings, pillow.Resampling[self.settings.interpolation.upper()]
        axes = self.spec.shape[-2:] if self.channels_first else self.spec.shape[-3:-1]
        usual = tuple(evaluate(size, self.profile.corner("opt")) for size in axes)
        resize = settings.resize or (() if settings.crop else usual)
        if resize and settings.letterbox is not None:
            image = ImageOps.pad(image, (resize[-1], resize[0]), method, (settings.letterbox,) * self.channels)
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


def _decode(path: Path, mode: str) -> Image:
    try:
        from PIL import Image as pillow
        from PIL import ImageOps, UnidentifiedImageError
    except ImportError:
        raise MachineError("reading images needs Pillow: pip install pillow") from None
    try:
        with path.open("rb") as stream:
            if fault := wrong_content(stream.read(512)):
                raise BadData(f"{path.name} {fault[0]}", fault[1])
            image = ImageOps.exif_transpose(pillow.open(stream))
        if image.mode.startswith("I"):
            # Pillow would clip 16-bit values to 255, and leave a white picture.
            image = pillow.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
        return (image.convert("RGBA") if image.mode == "P" else image).convert(mode)
    except (OSError, ValueError, SyntaxError, pillow.DecompressionBombError) as error:
        reason = "its format is not known" if isinstance(error, UnidentifiedImageError) else str(error)
        raise BadData(f"the image {path.parent.name}/{path.name} cannot be read: {reason}", "remove it") from None
