"""Functions that PyTorch lets take a size only as a plain number."""

from ...lowering import Lowering
from .ranges import SPACED_VALUES
from .tensors import SIZE_TENSORS

LOWERINGS: tuple[Lowering, ...] = (SPACED_VALUES, SIZE_TENSORS)
