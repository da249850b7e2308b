"""Sizes that depend on the data, sorting, scatters that reduce, and the operators of detectors."""

from ...rule import Rule
from .long_scatter import long_scatter
from .native import (
    counting_by_doubling,
    native_deform_conv,
    native_nms,
    native_nonzero,
    native_roi_align,
    native_scatter,
)
from .nonzero import compress, nonzero
from .padding import fixed_size
from .roi_align import roi_align
from .scatter_reduce import scatter_reduce
from .sizes_from_data import integer_range, moving_slice, open_if, size_from_data
from .suppression import non_max_suppression
from .top_k import stable_sort
from .unique import unique

RULES: tuple[Rule, ...] = (
    integer_range,
    fixed_size,
    native_nonzero,
    native_nms,
    native_scatter,
    native_roi_align,
    native_deform_conv,
    counting_by_doubling,
    nonzero,
    compress,
    unique,
    non_max_suppression,
    roi_align,
    scatter_reduce,
    long_scatter,
    stable_sort,
    moving_slice,
    size_from_data,
    open_if,
)
