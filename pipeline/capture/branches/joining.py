"""Joins the two sides of a branch into one computation, keeping what they share outside the choice."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from ...errors import ConversionError, Diagnostic, SourceLine
from ...graph import provenance
from .exprs import Exprs, OnnxExpr, reachable

Pair = tuple[OnnxExpr, OnnxExpr]

_ELEMENTWISE = frozenset(
    "Abs Add Cast CastLike Clip Div Exp Identity Log Max Min Mul Neg Pow Relu Sigmoid Sqrt Sub Tanh".split()  # noqa: SIM905
)


def join(
    exprs: Exprs,
    condition: OnnxExpr,
    then: Sequence[OnnxExpr],
    other: Sequence[OnnxExpr],
    at: SourceLine | None,
    run_both: bool = False,
) -> list[OnnxExpr]:
    """Outputs that are `then` where the condition holds, and `other` elsewhere.

    `run_both` chooses by Where, which needs both sides to run at every size and give outputs of one shape.
    """
    require_alike(then, other, at)
    outputs = list(zip(then, other, strict=True))
    differing, tail = _split_off_tail(outputs)
    if not all(_same_shape(*pair) and pair[0].original.dtype.is_floating_point() for pair in differing):
        # What follows could only learn its sizes from the choice, which TensorRT does not take.
        differing, tail = list(dict.fromkeys(pair for pair in outputs if pair[0] is not pair[1])), []
    joined = dict(zip(differing, _choose(exprs, condition, differing, at, run_both), strict=True))
    for left, right in sorted(tail, key=lambda pair: pair[0].serial):
        pairs = zip(left.operands, right.operands, strict=True)
        operands = [joined[a, b] if a and b and a is not b else a for a, b in pairs]
        joined[left, right] = exprs.make(left.kind, left.key, operands, left.original)
        joined[left, right].shapes |= left.shapes | right.shapes
    return [left if left is right else joined[left, right] for left, right in outputs]


def require_alike(then: Sequence[OnnxExpr], other: Sequence[OnnxExpr], at: SourceLine | None) -> None:
    for left, right in zip(then, other, strict=True):
        if _signature(left) != _signature(right):
            raise ConversionError(
                Diagnostic(
                    f"an output is {_signature(left)} on one side of this branch and {_signature(right)} on the other",
                    at,
                    help="an engine's outputs have one type and rank: make the two sides agree",
                )
            )


def _signature(expr: OnnxExpr) -> str:
    value = expr.original
    return f"{str(value.dtype).lower()} of rank {len(value.shape) if value.shape is not None else '?'}"


def _same_shape(left: OnnxExpr, right: OnnxExpr) -> bool:
    if left.kind == "node" or right.kind == "node" or left.original.dtype is None:
        return False
    return left.original.dtype == right.original.dtype and left.shapes == right.shapes and None not in left.shapes


def _does_the_same(left: OnnxExpr, right: OnnxExpr) -> bool:
    if left.kind not in ("node", "pick") or (left.kind, left.key) != (right.kind, right.key):
        return False
    if left.kind == "pick":
        return _does_the_same(left.operands[0], right.operands[0])  # type: ignore[arg-type]
    pairs = list(zip(left.operands, right.operands, strict=False))
    computed = all(a is b or (a and b and "constant" not in (a.kind, b.kind) and _is_float(a)) for a, b in pairs)
    return len(left.operands) == len(right.operands) and computed


def _is_float(expr: OnnxExpr) -> bool:
    return expr.original.dtype is None or bool(expr.original.dtype.is_floating_point())


def _split_off_tail(outputs: list[Pair]) -> tuple[list[Pair], list[Pair]]:
    """The pairs at which the sides last differ, and the pairs after them, which do the same on both sides."""
    inside: set[OnnxExpr] = set()
    while True:
        differing: dict[Pair, None] = {}
        tail: dict[Pair, None] = {}
        pending = list(outputs)
        while pending:
            left, right = pair = pending.pop()
            if left is right or pair in tail or pair in differing:
                continue
            if inside.isdisjoint(pair) and _does_the_same(left, right):
                tail[pair] = None
                pending += [(a, b) for a, b in zip(left.operands, right.operands, strict=True) if a and b]
            else:
                differing[pair] = None
        inside = reachable(expr for pair in differing for expr in pair)
        if all(inside.isdisjoint(pair) for pair in tail):
            return list(differing), list(tail)
        # A node's other outputs come from inside the choice too.
        inside |= {expr for pair in tail for expr in pair if expr.kind == "pick" and expr.operands[0] in inside}


def _choose(
    exprs: Exprs, condition: OnnxExpr, pairs: list[Pair], at: SourceLine | None, run_both: bool
) -> list[OnnxExpr]:
    metadata = {provenance.SOURCE_KEY: provenance.encode(at)} if at else {}
    sides = [reachable(pair[side] for pair in pairs) for side in (0, 1)]
    cheap = all(expr.original.op_type in _ELEMENTWISE for expr in sides[0] ^ sides[1] if expr.kind == "node")
    flat = not any(expr.kind == "choice" for expr in sides[0] ^ sides[1])
    if run_both or (cheap and flat and all(_same_shape(*pair) and _is_float(pair[0]) for pair in pairs)):
        where = ir.node("Where", [], metadata_props=metadata)
        makers = [(exprs.make("node", ("", "Where", (), 1), [condition, *pair], where), 0) for pair in pairs]
    else:
        operands = [condition, *(pair[side] for side in (0, 1) for pair in pairs)]
        choice = exprs.make("choice", len(pairs), operands, ir.node("If", [], metadata_props=metadata))
        makers = [(choice, index) for index in range(len(pairs))]
    chosen = []
    for (maker, index), (left, right) in zip(makers, pairs, strict=True):
        chosen.append(exprs.make("pick", index, [maker], left.original))
        chosen[-1].shapes |= left.shapes if left.shapes == right.shapes else {None}
    return chosen
