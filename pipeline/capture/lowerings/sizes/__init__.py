"""Functions that PyTorch lets take a size only as a plain number."""

from ...lowering import Lowering
from .fractions import SIZE_FRACTIONS
from .ranges import SPACED_VALUES
from .tensors import SIZE_TENSORS

LOWERINGS: tuple[Lowering, ...] = (SPACED_VALUES, SIZE_TENSORS, SIZE_FRACTIONS)
