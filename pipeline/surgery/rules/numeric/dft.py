from __future__ import annotations

import numpy as np

from ...rule import Builder, Decline, Node, Replacement, Size, Value, rule
from .fourier import Signal, each, transform


@rule("DFT")
def dft(node: Node, op: Builder) -> Replacement:
    """Turns a DFT into matrix products.

    TensorRT has no Fourier transform. The form goes by the length n, so that memory grows as the signal does:

    - up to 512 (1,024 if n is prime or dynamic): one product with the DFT matrix;
    - longer, with factors: Cooley and Tukey's stages, each a product with a matrix of at most that size;
    - longer and prime, or dynamic: Bluestein's convolution, at the power of two that covers the largest size.

    At a dynamic length the tables are computed in the engine.

        y = DFT(x)  →  y = Concat(re @ cos - im @ sin, re @ sin + im @ cos)
    """
    x, inverse, onesided = node.inputs[0], node.attrs.get("inverse", 0), node.attrs.get("onesided", 0)
    axis, last = _axis(node, op) % x.rank, x.rank - 2
    real_result = inverse and onesided
    n = length_of(node.input(1), 2 * (x.shape[axis] - 1) if real_result else x.shape[axis])
    order = [*range(axis), *range(axis + 1, last + 1), axis]
    signal = each(parts(op, x), op.Transpose, perm=order)
    used = op.minimum(x.shape[axis], n // 2 + 1 if real_result else n)
    if not op.equal(used, x.shape[axis]):
        signal = each(signal, op.slice, last, 0, used)
    if real_result:
        signal = each(signal, op.Mul, _mirror_weights(op, used, n))
    if inverse:
        signal = each(signal, op.Div, op.cast(op.size(n), np.float32))
    result = transform(op, signal, n, n // 2 + 1 if onesided and not inverse else n, 1 if inverse else -1)
    result = each(Signal(result.re, None) if real_result else result, op.Transpose, perm=np.argsort(order).tolist())
    return joined(op, result, x)


def parts(op: Builder, x: Value) -> Signal:
    if x.shape[-1] not in (1, 2):
        raise Decline("the last axis of a signal must be 1 for real values or 2 for complex ones")
    x = op.cast(x, np.float32)
    return Signal(op.Gather(x, 0, axis=-1), op.Gather(x, 1, axis=-1) if x.shape[-1] == 2 else None)


def joined(op: Builder, x: Signal, like: Value) -> Value:
    return op.cast(op.Concat(*(op.Unsqueeze(part, [-1]) for part in x if part is not None), axis=-1), like.dtype)


def length_of(given: Value | None, default: Size) -> Size:
    if given is None:
        return default
    if given.sizes is None:
        raise Decline("the length of the transform depends on the data")
    return given.sizes[0]


def _axis(node: Node, op: Builder) -> int:
    given = node.input(2)
    if given is None:
        return int(node.attrs.get("axis", 1 if op.opset < 20 else -2))
    if given.ints is None:
        raise Decline("the axis of the transform is not a constant")
    return given.ints[0]


def _mirror_weights(op: Builder, bins: Size, n: Size) -> Value:
    """In half a spectrum, each bin but the first and the middle one also stands for its mirror image."""
    doubled = op.Range(0, 2 * bins, 2)
    return op.Where(op.Or(op.Equal(doubled, 0), op.Equal(doubled, op.size(n))), op.constant(1.0), op.constant(2.0))
