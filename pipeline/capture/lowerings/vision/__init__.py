"""Pooling, resizing, convolution and narrow integers."""

from ...lowering import Lowering
from .integers import FAKE_QUANTIZATION, SHIFTS
from .patches import DYNAMIC_CONVOLUTION, PATCHES
from .pooling import MAX_UNPOOL, POOL_SIZES
from .resizing import AFFINE_GRID, INTERPOLATE

LOWERINGS: tuple[Lowering, ...] = (
    POOL_SIZES,
    MAX_UNPOOL,
    INTERPOLATE,
    AFFINE_GRID,
    PATCHES,
    DYNAMIC_CONVOLUTION,
    SHIFTS,
    FAKE_QUANTIZATION,
)
