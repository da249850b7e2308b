"""Ranks, axes, and inputs that must be constant or present."""

from __future__ import annotations

from ...graph.ir import Node
from .limit import CLASSIC, EVERY, MAX_RANK, OLDEST, REDUCTIONS, Limit, is_computed, is_static, tensors_of


def ends_in_empty_input(node: Node) -> bool:
    """Many importers count the inputs, and do not look whether the last is named."""
    return bool(node.inputs) and not node.inputs[-1].name and not node.bodies


def pads_by_negative_constant(node: Node) -> bool:
    return node.inputs[1].const is not None and bool((node.inputs[1].array < 0).any())


def _lacks_axes(node: Node) -> bool:
    return node.input(3) is None and (node.inputs[1].shape != (node.inputs[0].rank,) or node.input(4) is not None)


def _squeezes_unnamed_axes(node: Node) -> bool:
    return node.input(1) is None and not is_static(node.inputs[0].shape)


def multiplies_vector_by_stack(node: Node) -> bool:
    return node.inputs[0].rank == 1 and node.inputs[1].rank > 2


def einsum_terms(node: Node) -> list[str]:
    return str(node.attrs["equation"]).replace(" ", "").split("->")[0].split(",")


def _einsum_is_not_plain(node: Node) -> bool:
    terms = einsum_terms(node)
    if any("." in term or len(set(term)) < len(term) for term in terms):
        return True
    lengths = [pair for term, x in zip(terms, node.inputs, strict=True) for pair in zip(term, x.shape, strict=True)]
    ones = {letter for letter, length in lengths if length == 1}
    return any(letter in ones and length != 1 for letter, length in lengths)


def _einsum_ellipses_differ(node: Node) -> bool:
    pairs = zip(einsum_terms(node), node.inputs, strict=True)
    return len({x.rank - len(term) for term, x in pairs if "..." in term}) > 1


def _einsum_outgrows_rank(node: Node) -> bool:
    """The parser takes the operands two at a time, and sums nothing before the last."""
    terms = einsum_terms(node)
    return len(terms) > 2 and len(set("".join(terms[:-1]))) > MAX_RANK


LIMITS = (
    Limit("*", EVERY, f"has at most {MAX_RANK} axes", lambda n: any(x.rank > MAX_RANK for x in tensors_of(n))),
    Limit("Softmax LogSoftmax Hardmax ArgMax ArgMin", EVERY, "has no 1-D {op}", lambda n: n.inputs[0].rank == 1),
    Limit(REDUCTIONS, EVERY, "has no {op} of a scalar", lambda n: n.inputs[0].rank == 0),
    Limit(REDUCTIONS, EVERY, "needs constant axes for {op}", is_computed(1)),
    Limit("Squeeze Unsqueeze CumSum", OLDEST, "needs constant axes for {op}", is_computed(1)),
    Limit("Pad", OLDEST, "needs constant axes for {op}", is_computed(3)),
    Limit("Slice", EVERY, "needs the axes of a {op} that has steps or does not cover them all", _lacks_axes),
    Limit("EyeLike", EVERY, "has no {op} of a dynamic shape", lambda n: not is_static(n.inputs[0].shape)),
    Limit("LayerNormalization", EVERY, "does not return the statistics", lambda n: len(n.outputs) > 1),
    Limit("Einsum", EVERY, "takes only lower-case subscripts", lambda n: any(map(str.isupper, n.attrs["equation"]))),
    Limit("Einsum", EVERY, "needs every ellipsis to stand for as many axes", _einsum_ellipses_differ),
    Limit("Einsum", OLDEST, "has no ellipsis, diagonal or broadcasting in {op}", _einsum_is_not_plain),
    Limit("Einsum", CLASSIC, f"needs more than {MAX_RANK} axes between the operands of {{op}}", _einsum_outgrows_rank),
    Limit("MatMul", EVERY, "drops the wrong axis in a {op} of a vector and a stack", multiplies_vector_by_stack),
    Limit("Squeeze", CLASSIC, "needs the axes of a {op} of a dynamic shape", _squeezes_unnamed_axes),
    Limit("Pad", OLDEST, "has no {op} by a negative constant", pads_by_negative_constant),
    Limit("*", EVERY, "takes an empty last input of {op} for a tensor", ends_in_empty_input),
)
