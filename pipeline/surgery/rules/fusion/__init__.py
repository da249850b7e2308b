"""Rules that put a graph into the form that TensorRT fuses."""

from .fold_batch_norm import fold_into_convolution
from .fold_pad import fold_pad
from .mask_after_softmax import mask_after_softmax
from .mask_by_selection import mask_by_selection
from .needless_mask import needless_mask
from .needless_nan_test import needless_nan_test

RULES = (fold_into_convolution, fold_pad, mask_by_selection, mask_after_softmax, needless_mask, needless_nan_test)
