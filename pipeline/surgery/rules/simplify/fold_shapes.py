from __future__ import annotations

import numpy as np

from ....graph.ir import constant
from ...rule import Builder, Node, Replacement, rule


@rule("*", phase="simplify")
def fold_shapes(node: Node, op: Builder) -> Replacement:
    """Replaces arithmetic on shapes by its result, where that is the same at every size in the profile.

    This is how a pool's kernel, a slice's bound or an If's condition becomes a constant.

        Gather(Shape(image), 1)  ->  3
    """
    if len(node.outputs) != 1:
        return None
    result = node.outputs[0]
    if result.facts.contents is None or (numbers := result.ints) is None:
        return None
    shape = [size for size in result.shape if isinstance(size, int)]
    return constant(np.array(numbers, result.dtype).reshape(shape), result.name)
