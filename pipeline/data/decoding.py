"""An image file's own values, at the depth at which they were saved."""

from __future__ import annotations

import io
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ..graph.arrays import Array
from .file_faults import wrong_content
from .fitting import BadData

_WHITE = {"uint8": 255, "uint16": 65535}
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_OTHER_BYTE = {";16B": ";16L", ";16L": ";16B", ";16N": ";16B" if sys.byteorder == "little" else ";16L"}


@dataclass(frozen=True)
class Picture:
    values: Array
    """Height, width, then grey, grey and alpha, RGB or RGBA."""
    indices: Array | None = None
    """Of a file with a palette, or with one bit for each pixel. `values` are then their colours."""
    has_coloured_palette: bool = False

    @property
    def white(self) -> int | None:
        """None for floats, and for signed and wider integers: they hold measurements, and have no full scale."""
        return _WHITE.get(self.values.dtype.name)

    @property
    def is_grey(self) -> bool:
        return self.values.shape[2] < 3 or _all_grey(self.values)


def _all_grey(colours: Array) -> bool:
    return bool((colours[..., 1:3] == colours[..., :1]).all())


def decode(path: Path) -> Picture:
    label = f"{path.parent.name}/{path.name}"
    try:
        contents = path.read_bytes()
        if fault := wrong_content(contents[:512]):
            raise BadData(f"{path.name} {fault[0]}", fault[1])
        picture = (contents.startswith(_TIFF_STARTS) and _deep_tiff(contents)) or _by_pillow(contents)
    except BadData:
        raise
    except Exception as error:  # each codec has errors of its own
        reason = "its format is not known" if isinstance(error, UnidentifiedImageError) else str(error)
        advice = "pip install imagecodecs" if "imagecodecs" in reason else "remove it"
        raise BadData(f"the image {label} cannot be read: {reason}", advice) from None
    if picture.values.shape[2] > 4 or picture.values.dtype.kind not in "iuf":
        held = f"{picture.values.shape[2]} channel(s) of {picture.values.dtype.name}"
        raise BadData(f"the image {label} holds {held}", "use .npz files or a `factory` for it")
    return picture


def _deep_tiff(contents: bytes) -> Picture | None:
    """None for the files that are left to Pillow. It has no floats in colour, and wraps some integers around."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(contents)) as file:
        page = file.pages.first
        plain = page.photometric in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
        if page.dtype in ("bool", "uint8") or (page.dtype == "uint16" and not plain):
            return None
        # Without imagecodecs, only Pillow has LZW, in which OpenCV saves.
        decodable = page.compression in tifffile.TIFF.DECOMPRESSORS and page.predictor in tifffile.TIFF.UNPREDICTORS
        single = page.samplesperpixel == 1 and file.byteorder == "<" and page.dtype in ("int16", "int32", "float32")
        if not decodable and (single or (page.dtype == "uint16" and "SYX" not in page.axes)):
            return None
        values = page.asarray()
        values = np.moveaxis(values, page.axes.index("S"), -1) if "S" in page.axes else values[..., None]
        if values.ndim != 3:
            raise ValueError(f"it is a volume of shape {list(values.shape)}")
        return Picture(_upright(values, page.tags.valueof("Orientation", 1)))


def _upright(values: Array, orientation: int) -> Array:
    """The eight orientations of TIFF and Exif."""
    values = values.swapaxes(0, 1) if orientation > 4 else values
    return values[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _by_pillow(contents: bytes) -> Picture:
    file: Any = Image.open(io.BytesIO(contents))
    tile: Any = file.tile[0] if file.tile else ("", None, 0, "")
    codec, _, offset, arguments = tile
    if codec == "ppm" and arguments[1] > 255:  # Pillow would stretch the values, or cut them to 8 bits
        shape = (file.height, file.width, len(file.mode))
        return Picture(np.frombuffer(contents, ">u2", int(np.prod(shape)), offset).reshape(shape))
    image = ImageOps.exif_transpose(file)
    if image.mode in ("P", "PA", "1"):
        indices = np.atleast_3d(np.asarray(image, np.uint8))[..., :1]
        palette = np.array(image.getpalette() or [], np.uint8).reshape(-1, 3)
        return Picture(np.asarray(image.convert("RGBA")), indices, not _all_grey(palette))
    if image.mode not in ("L", "LA", "RGB", "RGBA", "F") and not image.mode.startswith("I"):
        return Picture(np.asarray(image.convert("RGB")))
    values = np.atleast_3d(np.asarray(image))
    if image.mode == "I" and file.format != "TIFF":
        return Picture(values.astype(np.uint16))
    layout = str(arguments[0] if isinstance(arguments, tuple) else arguments)
    if image.mode.startswith("RGB") and layout[-4:] in _OTHER_BYTE:
        return Picture(values.astype(np.uint16) << 8 | _low_bytes(contents, layout))
    return Picture(values)


def _low_bytes(contents: bytes, layout: str) -> Array:
    """Of 16-bit colour, Pillow keeps the high bytes. Told that the byte order is the other, it keeps the low ones."""
    file: Any = Image.open(io.BytesIO(contents))
    other = "RGBA" if layout == "LA;16B" else layout[:-4] + _OTHER_BYTE[layout[-4:]]
    tiles = [(tile, (*tile[:3], other if isinstance(tile[3], str) else (other, *tile[3][1:]))) for tile in file.tile]
    file.tile = [getattr(old, "_make", tuple)(new) for old, new in tiles]  # a named tuple since Pillow 11
    values = np.asarray(ImageOps.exif_transpose(file))
    return values[..., [1, 1, 1, 3]] if layout == "LA;16B" else values
