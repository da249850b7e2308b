"""Rules for assignments to slices, and for the Slices and Concats that they become."""

from .constrained import gather_constrained_slice
from .flatten_concats import flatten_concats
from .merge_slices import merge_slices
from .read_through import read_through_concat
from .scatter_to_slices import scatter_to_slices
from .shifted_products import batch_shifted_slices

RULES = (
    gather_constrained_slice,
    scatter_to_slices,
    read_through_concat,
    merge_slices,
    flatten_concats,
    batch_shifted_slices,
)
