"""Pooling, resizing, convolution and narrow integers."""

from ...lowering import Lowering
from .grids import AFFINE_GRID, GRID_SAMPLE
from .integers import NARROW_ARITHMETIC, SHIFTS
from .layout import NEGATIVE_PADDING, STACKED_LISTS
from .patches import DEFORM_CONV, DYNAMIC_CONVOLUTION, PATCHES
from .pooling import MAX_UNPOOL, POOL_SIZES
from .quantization import FAKE_QUANTIZATION
from .resizing import INTERPOLATE

LOWERINGS: tuple[Lowering, ...] = (
    POOL_SIZES,
    MAX_UNPOOL,
    INTERPOLATE,
    AFFINE_GRID,
    GRID_SAMPLE,
    PATCHES,
    DYNAMIC_CONVOLUTION,
    DEFORM_CONV,
    NEGATIVE_PADDING,
    STACKED_LISTS,
    SHIFTS,
    NARROW_ARITHMETIC,
    FAKE_QUANTIZATION,
)
