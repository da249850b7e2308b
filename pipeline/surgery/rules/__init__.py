"""The built-in rules, by family. On one node, they are tried in this order."""

from . import compat, fusion, loops, numeric, selection, simplify, slices, vision

FAMILIES = {
    "Simplification": simplify.RULES,
    "Slice assignment": slices.RULES,
    "Loops": loops.RULES,
    "Fusion": fusion.RULES,
    "Selection and scatter": selection.RULES,
    "Pooling, resizing and convolution": vision.RULES,
    "Spectra and linear algebra": numeric.RULES,
    "Compatibility": compat.RULES,
}
RULES = tuple(rule for family in FAMILIES.values() for rule in family)
