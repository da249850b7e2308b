"""Types, ranks and operators that some TensorRT lacks."""

from ...rule import Rule
from .arithmetic import (
    batch_statistics,
    crossed_clip,
    global_lp_pool,
    local_response_norm,
    reduce_no_axes,
    vector_matmul,
)
from .axes import (
    crop_before_padding,
    eye_like,
    pad_axes,
    reduce_scalar,
    reverse_slice_end,
    slice_axes,
    state_squeezed_axes,
    vector_as_row,
)
from .bitwise import bit_shift, bitwise
from .branches import equal_branch_shapes
from .defaults import drop_empty_inputs, state_defaults
from .definitions import expand_definition
from .einsum import pairwise_einsum, plain_einsum
from .float64 import float64
from .float_remainder import float_remainder
from .high_rank import high_rank
from .if_to_where import if_to_where
from .indexing import negative_indices, one_hot, top_k_axis
from .logarithms import stable_log_softmax, stable_log_sum_exp
from .long_cumsum import long_cumsum
from .loops import count_turns, scan_axes, time_first
from .narrow_integers import hoist_narrow_casts, narrow_casts, narrow_integers
from .operand_types import integer_matmul, integer_pow, operand_types, widen_half
from .quantization import asymmetric_quantization, clip_before_quantizing, signed_quantization
from .sequences import loop_appends, tensor_sequences
from .wrong_fusions import clip_after_linear, separate_cumsums

RULES: tuple[Rule, ...] = (
    drop_empty_inputs,
    state_defaults,
    tensor_sequences,
    loop_appends,
    high_rank,
    signed_quantization,
    clip_before_quantizing,
    asymmetric_quantization,
    narrow_integers,
    narrow_casts,
    hoist_narrow_casts,
    bitwise,
    bit_shift,
    integer_pow,
    integer_matmul,
    batch_statistics,
    operand_types,
    widen_half,
    float64,
    float_remainder,
    stable_log_softmax,
    stable_log_sum_exp,
    crossed_clip,
    reduce_no_axes,
    global_lp_pool,
    local_response_norm,
    vector_matmul,
    plain_einsum,
    pairwise_einsum,
    expand_definition,
    vector_as_row,
    reduce_scalar,
    top_k_axis,
    negative_indices,
    one_hot,
    state_squeezed_axes,
    slice_axes,
    reverse_slice_end,
    pad_axes,
    crop_before_padding,
    long_cumsum,
    eye_like,
    time_first,
    scan_axes,
    count_turns,
    equal_branch_shapes,
    if_to_where,
    separate_cumsums,
    clip_after_linear,
)
