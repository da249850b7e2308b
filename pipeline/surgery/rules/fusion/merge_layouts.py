from __future__ import annotations

from dataclasses import dataclass, field

from ...capabilities import MAX_RANK
from ...rule import Builder, Decline, Node, Replacement, Shape, Size, rule
from ...shapes.layout import permutation
from ...sizes import exact_quotient, product
from ..simplify.views import RESHAPING

_LONGEST_CHAIN = 8


@dataclass(eq=False)
class Factor:
    """A source axis, or a part of one that a Reshape has split off."""

    size: Size
    parts: list[Factor] = field(default_factory=list)

    def leaves(self) -> list[Factor]:
        return [leaf for part in self.parts for leaf in part.leaves()] or [self]


@rule(*RESHAPING, "Transpose", phase="finish")
def merge_layouts(node: Node, op: Builder) -> Replacement:
    """Rewrites a run of reshapes and transposes as one Transpose, with a Reshape on either side where needed.

    The exporter transposes attention's keys by way of three dimensions, which hides the heads from TensorRT.

        Reshape(Transpose(Reshape(k, [b*h, n, d]), [0, 2, 1]), [b, h, d, n])  ->  Transpose(k, [0, 1, 3, 2])
    """
    chain, result = [node], node.outputs[0]
    if len(result.users) == 1 and result.users[0].op in (*RESHAPING, "Transpose"):
        return None
    while (earlier := chain[0].inputs[0].made_by(*RESHAPING, "Transpose")) and len(chain) < _LONGEST_CHAIN:
        if len(earlier.outputs[0].users) > 1 or earlier.marks:
            break
        chain.insert(0, earlier)
    source = chain[0].inputs[0]
    if len(chain) < 3 or op.data_dependent(source) or not op.at_most(1, product(source.shape)):
        return None
    sizes, perm = _as_one_transpose(source.shape, chain)
    moved = tuple(sizes[axis] for axis in perm)
    if perm == sorted(perm):
        return op.reshape(source, result.shape)
    if len(sizes) > MAX_RANK or 1 + (sizes != source.shape) + (moved != result.shape) >= len(chain):
        return None
    return op.reshape(op.Transpose(op.reshape(source, sizes), perm=perm), result.shape)


def _as_one_transpose(shape: Shape, chain: list[Node]) -> tuple[Shape, list[int]]:
    """The shape to view the source in, and the order to put its axes in."""
    roots = [Factor(size) for size in shape]
    axes = [[root] if root.size != 1 else [] for root in roots]
    for node in chain:
        if node.op == "Transpose":
            axes = [axes[axis] for axis in permutation(node)]
        else:
            axes = _regrouped([factor for axis in axes for factor in axis], node.outputs[0].shape)
    before = [leaf for root in roots if root.size != 1 for leaf in root.leaves()]
    after = [before.index(factor) for axis in axes for factor in axis]
    return tuple(factor.size for factor in before), after


def _regrouped(factors: list[Factor], shape: Shape) -> list[list[Factor]]:
    axes: list[list[Factor]] = []
    for wanted in shape:
        axes.append([])
        while wanted != 1:
            if not factors:
                raise Decline("the shapes do not match")
            factor = factors.pop(0)
            if (rest := exact_quotient(wanted, factor.size)) is None:
                if (spare := exact_quotient(factor.size, wanted)) is None:
                    raise Decline("a Reshape cuts across axes")
                factor.parts = [Factor(wanted), Factor(spare)]
                factors.insert(0, factor.parts[1])
                factor, rest = factor.parts[0], 1
            axes[-1].append(factor)
            wanted = rest
    if factors:
        raise Decline("the shapes do not match")
    return axes
