"""Rules that clean what an exporter wrote, so that every other rule meets one spelling."""

from .fold_constants import fold_constants
from .fold_shapes import fold_shapes
from .inline_if import inline_if
from .merge_duplicates import merge_duplicates
from .remove_identities import remove_identities

RULES = (fold_shapes, remove_identities, fold_constants, inline_if, merge_duplicates)
