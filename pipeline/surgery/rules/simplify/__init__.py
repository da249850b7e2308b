"""Rules that clean what an exporter wrote, so that every other rule meets one spelling."""

from .align_tied_weight import align_tied_weight
from .fold_constants import fold_constants
from .fold_shapes import fold_shapes
from .inline_if import inline_if
from .merge_casts import merge_casts
from .merge_duplicates import merge_duplicates
from .merge_reshapes import merge_reshapes
from .merge_transposes import merge_transposes
from .promote_operands import promote_operands
from .remove_identities import remove_identities
from .separate_if import separate_if_from_loop
from .shapes_from_inputs import shapes_from_inputs
from .share_weights import share_weights
from .simplify_fills import simplify_fills

RULES = (
    fold_shapes,
    promote_operands,
    remove_identities,
    fold_constants,
    inline_if,
    merge_duplicates,
    shapes_from_inputs,
    simplify_fills,
    merge_reshapes,
    merge_transposes,
    merge_casts,
    separate_if_from_loop,
    share_weights,
    align_tied_weight,
)
