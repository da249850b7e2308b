"""Types, ranks and operators that some TensorRT lacks."""

from ...rule import Rule
from .axes import crop_before_padding, eye_like, pad_axes, reduce_scalar, reverse_slice_end, slice_axes, vector_as_row
from .bitwise import bit_shift, bitwise
from .branches import equal_branch_shapes
from .definitions import expand_definition
from .einsum import plain_einsum
from .float64 import float64
from .float_remainder import float_remainder
from .high_rank import high_rank
from .if_to_where import if_to_where
from .long_cumsum import long_cumsum
from .narrow_integers import hoist_narrow_casts, narrow_casts, narrow_integers
from .operand_types import integer_matmul, integer_pow, operand_types
from .quantization import asymmetric_quantization, signed_quantization
from .sequences import loop_appends, tensor_sequences

RULES: tuple[Rule, ...] = (
    tensor_sequences,
    loop_appends,
    high_rank,
    signed_quantization,
    asymmetric_quantization,
    narrow_integers,
    narrow_casts,
    hoist_narrow_casts,
    bitwise,
    bit_shift,
    integer_pow,
    integer_matmul,
    operand_types,
    float64,
    float_remainder,
    plain_einsum,
    expand_definition,
    vector_as_row,
    reduce_scalar,
    slice_axes,
    reverse_slice_end,
    pad_axes,
    crop_before_padding,
    long_cumsum,
    eye_like,
    equal_branch_shapes,
    if_to_where,
)
