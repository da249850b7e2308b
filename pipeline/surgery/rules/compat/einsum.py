"""The forms of Einsum that TensorRT rejects."""

from __future__ import annotations

import string
from collections import Counter
from functools import reduce

from ...rule import Builder, Decline, Node, Replacement, Value, rule

Labels = list[str | int]
"""A letter, or a place in the ellipsis counted from its end."""


@rule("Einsum", only_if_rejected=True)
def plain_einsum(node: Node, op: Builder) -> Replacement:
    """Spells an Einsum with lower-case letters alone: no ellipsis, diagonal or broadcasting.

    TensorRT takes no capitals, and 10.3 none of the others. The ellipsis gets letters, a diagonal is gathered first,
    and an axis that broadcasts is squeezed out. Integers, which no TensorRT contracts, are multiplied and summed.

        Einsum<"...ii,...iJ->...J">(a, b)   →   Einsum<"ab,abc->ac">(diagonal(a), b)
    """
    terms, result = _parse(node)
    operands = [_without_diagonals(op, x, labels) for x, labels in zip(node.inputs, terms, strict=True)]
    long = {label for x, labels in operands for label, size in zip(labels, x.shape, strict=True) if size != 1}
    operands = [_without_broadcasts(op, x, labels, long) for x, labels in operands]
    order = list(dict.fromkeys([*result, *(label for _, labels in operands for label in labels)]))
    if node.inputs[0].dtype.kind in "iu":
        total = reduce(op.Mul, (_aligned(op, x, labels, order) for x, labels in operands))
        return op.ReduceSum(total, list(range(len(result), len(order))), keepdims=0) if order != result else total
    if len(order) > len(string.ascii_lowercase):
        raise Decline("it has more than 26 different subscripts", "split it in two")
    letters = dict(zip(order, string.ascii_lowercase, strict=False))
    spelt = ["".join(letters[label] for label in labels) for labels in (*(labels for _, labels in operands), result)]
    equation = f"{','.join(spelt[:-1])}->{spelt[-1]}"
    inputs = [x for x, _ in operands]
    return (
        None
        if (equation, inputs) == (node.attrs["equation"], list(node.inputs))
        else op.Einsum(*inputs, equation=equation)
    )


def _parse(node: Node) -> tuple[list[Labels], Labels]:
    left, arrow, right = node.attrs["equation"].replace(" ", "").partition("->")
    terms = [_labels(term, x.rank - len(term) + 3) for term, x in zip(left.split(","), node.inputs, strict=True)]
    if not arrow:
        right = "..." + "".join(
            sorted(letter for letter, uses in Counter(left).items() if letter.isalpha() and uses == 1)
        )
    hidden = max(sum(isinstance(label, int) for label in labels) for labels in terms)
    return terms, _labels(right, hidden)


def _labels(term: str, hidden: int) -> Labels:
    before, ellipsis, after = term.partition("...")
    return [*before, *(range(-hidden, 0) if ellipsis else ()), *after]


def _without_diagonals(op: Builder, x: Value, labels: Labels) -> tuple[Value, Labels]:
    repeated = next((label for label in labels if labels.count(label) > 1), None)
    if repeated is None:
        return x, labels
    pair = [axis for axis, label in enumerate(labels) if label == repeated][:2]
    others = [axis for axis in range(x.rank) if axis not in pair]
    side = x.shape[pair[0]]
    flat = op.reshape(op.Transpose(x, perm=[*others, *pair]), [*(x.shape[axis] for axis in others), side * side])
    diagonal = op.Gather(flat, op.Mul(op.Range(0, side, 1), side + 1), axis=-1)
    return _without_diagonals(op, diagonal, [*(labels[axis] for axis in others), repeated])


def _without_broadcasts(op: Builder, x: Value, labels: Labels, long: set[str | int]) -> tuple[Value, Labels]:
    ones = [axis for axis, label in enumerate(labels) if label in long and x.shape[axis] == 1]
    return (op.Squeeze(x, ones) if ones else x), [label for axis, label in enumerate(labels) if axis not in ones]


def _aligned(op: Builder, x: Value, labels: Labels, order: Labels) -> Value:
    if x.rank > 1:
        x = op.Transpose(x, perm=[labels.index(label) for label in order if label in labels])
    absent = [axis for axis, label in enumerate(order) if label not in labels]
    return op.Unsqueeze(x, absent) if absent else x


@rule("Einsum", only_if_rejected=True)
def pairwise_einsum(node: Node, op: Builder) -> Replacement:
    """Contracts the first two operands of a long Einsum by themselves.

    The parser of classic TensorRT sums nothing before the last operand, and so can need more than eight axes.

        Einsum<"abcde,efghi,ij->abcdfghj">(x, y, z)   →   Einsum(Einsum<"abcde,efghi->abcdfghi">(x, y), z)
    """
    terms, result = _parse(node)
    if len(terms) < 3 or "." in node.attrs["equation"]:
        return None
    first, second, *rest, output = ("".join(map(str, labels)) for labels in (*terms, result))
    kept = "".join(letter for letter in dict.fromkeys(first + second) if letter in "".join([*rest, output]))
    pair = op.Einsum(*node.inputs[:2], equation=f"{first},{second}->{kept}")
    return op.Einsum(pair, *node.inputs[2:], equation=f"{','.join([kept, *rest])}->{output}")
