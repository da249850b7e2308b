"""An image file's own values, at the depth at which they were saved."""

from __future__ import annotations

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ..graph.arrays import Array
from .file_faults import wrong_content
from .fitting import BadData

_WHITE = {"uint8": 255, "uint16": 65535}
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_DEPTH = 24
"""The byte of the header that holds the bits in a channel."""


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
        picture = _deep(contents) or _by_pillow(contents)
    except (BadData, ImportError):
        raise
    except Exception as error:  # each codec has errors of its own
        reason = "its format is not known" if isinstance(error, UnidentifiedImageError) else str(error)
        raise BadData(f"the image {label} cannot be read: {reason}", "remove it") from None
    if picture.values.shape[2] > 4 or picture.values.dtype.kind not in "iuf":
        held = f"{picture.values.shape[2]} channel(s) of {picture.values.dtype.name}"
        raise BadData(f"the image {label} holds {held}", "use .npz files or a `factory` for it")
    return picture


def _deep(contents: bytes) -> Picture | None:
    """A PNG or TIFF of more than 8 bits, which Pillow would cut short, wrap around or refuse."""
    if contents.startswith(b"\x89PNG") and contents[_PNG_DEPTH] == 16:
        import imagecodecs

        orientation = Image.open(io.BytesIO(contents)).getexif().get(ExifTags.Base.Orientation, 1)
        return Picture(_upright(np.atleast_3d(imagecodecs.png_decode(contents)), orientation))
    if not contents.startswith(_TIFF_STARTS):
        return None
    import tifffile

    with tifffile.TiffFile(io.BytesIO(contents)) as file:
        page = file.pages.first
        is_coded = page.photometric in (tifffile.PHOTOMETRIC.PALETTE, tifffile.PHOTOMETRIC.SEPARATED)
        if page.dtype in ("bool", "uint8") or is_coded:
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
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(contents)))
    if image.mode in ("P", "PA", "1"):
        indices = np.atleast_3d(np.asarray(image, np.uint8))[..., :1]
        palette = np.array(image.getpalette() or [], np.uint8).reshape(-1, 3)
        return Picture(np.asarray(image.convert("RGBA")), indices, not _all_grey(palette))
    if image.mode.startswith("I"):  # a 16-bit PGM
        return Picture(np.atleast_3d(np.asarray(image, np.uint16)))
    if image.mode not in ("L", "LA", "RGB", "RGBA", "F"):
        image = image.convert("RGB")
    return Picture(np.atleast_3d(np.asarray(image)))
