"""Rules that put a graph into the form that TensorRT fuses."""

from .fold_batch_norm import fold_into_convolution
from .fold_pad import fold_pad
from .merge_layouts import merge_layouts
from .softmax_guard import move_softmax_guard

RULES = (fold_into_convolution, fold_pad, move_softmax_guard, merge_layouts)
