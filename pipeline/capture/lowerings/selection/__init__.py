"""Sorting, scattering, masks and detectors."""

from ...lowering import Lowering
from .detectors import DETECTORS, NMS
from .masks import MASK_INDEXING, REPEAT_INTERLEAVE
from .ordering import SORTING, UNIQUE
from .scattering import EMBEDDING_BAG, SCATTER_REDUCE
from .searching import SEARCH

LOWERINGS: tuple[Lowering, ...] = (
    MASK_INDEXING,
    REPEAT_INTERLEAVE,
    SORTING,
    UNIQUE,
    SEARCH,
    SCATTER_REDUCE,
    EMBEDDING_BAG,
    NMS,
    DETECTORS,
)
