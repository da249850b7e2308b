"""Rules that put a graph into the form that TensorRT fuses."""

from .fold_batch_norm import fold_into_convolution
from .fold_pad import fold_pad

RULES = (fold_into_convolution, fold_pad)
