"""The discrete Fourier transform along the last axis, in the form that suits its length."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ...rule import Builder, Size, Value

LARGEST_RADIX = 512
"""Up to here a transform is one product with its matrix: 2 MB of table, and a shape that GPUs do well."""
LARGEST_MATRIX = 1024
"""For a prime or dynamic length, whose only other form costs two transforms of four times the length."""


class Signal(NamedTuple):
    """Float32 parts. A real signal has no imaginary one."""

    re: Value
    im: Value | None


def transform(op: Builder, x: Signal, n: Size, bins: Size, sign: int) -> Signal:
    """The first `bins` sums of x[j] exp(sign 2πi jk/n). The signal may be shorter than n: the rest is zero."""
    radix = _radix(n) if isinstance(n, int) else 1
    if op.upper(n) <= (LARGEST_RADIX if radix > 1 else LARGEST_MATRIX):
        return _product(op, "MatMul", x, _roots(op, _products(op, x.re.shape[-1], bins), n, sign))
    if isinstance(n, int) and radix > 1:
        return _cut(op, _factored(op, _padded(op, x, n), radix, n // radix, sign), bins)
    return _chirp(op, x, n, bins, sign)


def each(x: Signal, function: Any, *args: Any, **kwargs: Any) -> Signal:
    return Signal(function(x.re, *args, **kwargs), None if x.im is None else function(x.im, *args, **kwargs))


def unit_roots(turns: Any, n: int, sign: int) -> tuple[Any, Any]:
    """Cosines and sines of sign 2π turns/n. The zeros are exact."""
    angles = sign * 2 * np.pi * (turns % n) / n
    return np.cos(angles).round(14).astype(np.float32), np.sin(angles).round(14).astype(np.float32)


def _radix(n: int) -> int:
    """The factor that leads to the fewest and most even stages, or 1 for a prime."""
    stages = max(2, math.ceil(math.log(max(n, 2), LARGEST_RADIX)))
    factors = [factor for factor in range(2, math.isqrt(n) + 1) if n % factor == 0]
    return min(factors, key=lambda factor: abs(math.log(factor) - math.log(n) / stages), default=1)


def _factored(op: Builder, x: Signal, a: int, b: int, sign: int) -> Signal:
    """Cooley and Tukey's step: transforms of length a, a twiddle, then transforms of length b."""
    batch = x.re.shape[:-1]

    def swapped(x: Signal) -> Signal:
        return each(x, op.Transpose, perm=[0, 2, 1])

    x = transform(op, swapped(each(x, op.reshape, [math.prod(batch), a, b])), a, a, sign)
    x = _product(op, "Mul", x, _roots(op, _products(op, b, a), a * b, sign))
    return each(swapped(transform(op, swapped(x), b, b, sign)), op.reshape, [*batch, a * b])


def _chirp(op: Builder, x: Signal, n: Size, bins: Size, sign: int) -> Signal:
    """Bluestein's algorithm: since 2jk = j² + k² - (k - j)², the transform is a convolution, of any fixed length."""
    length = 1 << (2 * op.upper(n) - 2).bit_length()
    places = np.arange(length, dtype=np.int64)
    distances = np.minimum(places, length - places)
    chirp = _roots(op, distances**2, 2 * n, sign)
    x = _product(op, "Mul", _padded(op, x, length), chirp)
    if isinstance(n, int):
        exact = np.fft.fft(np.exp(-sign * 1j * np.pi * (distances**2 % (2 * n)) / n)) / length
        response = Signal(op.constant(exact.real, np.float32), op.constant(exact.imag, np.float32))
        x = _product(op, "Mul", transform(op, x, length, length, -1), response)
    else:
        x = _filtered(op, x, Signal(op.Mul(chirp.re, 1 / length), op.Mul(chirp.im, -1 / length)))
    return _cut(op, _product(op, "Mul", transform(op, x, length, length, 1), chirp), bins)


def _filtered(op: Builder, x: Signal, kernel: Signal) -> Signal:
    """The product of two spectra. The kernel goes through the transform as one more row of the batch.

    That saves kernels, and TensorRT-RTX fails an internal check on a transform of values computed from shapes alone.
    """
    *batch, length = x.re.shape
    rows = zip(each(kernel, op.reshape, [1, length]), each(x, op.reshape, [math.prod(batch), length]), strict=True)
    both = transform(op, Signal(*(op.Concat(*pair, axis=0) for pair in rows)), length, length, -1)
    product = _product(op, "Mul", each(both, op.slice, 0, 1), each(both, op.slice, 0, 0, 1))
    return each(product, op.reshape, [*batch, length])


def _products(op: Builder, rows: Size, columns: Size) -> Any:
    """The table of j × k."""
    if isinstance(rows, int) and isinstance(columns, int):
        return np.outer(np.arange(rows, dtype=np.int64), np.arange(columns, dtype=np.int64))
    return op.Mul(op.Unsqueeze(op.Range(0, rows, 1), [1]), op.Range(0, columns, 1))


def _roots(op: Builder, turns: Any, n: Size, sign: int) -> Signal:
    if isinstance(turns, np.ndarray) and isinstance(n, int):
        return Signal(*map(op.constant, unit_roots(turns, n, sign)))
    # Whole turns go while the count is still an integer: float32 could not hold the angle otherwise.
    within = op.cast(op.Mod(turns, op.size(n)), np.float32)
    angles = op.Mul(op.Div(within, op.cast(op.size(n), np.float32)), sign * 2 * math.pi)
    return Signal(op.Cos(angles), op.Sin(angles))


def _product(op: Builder, operator: str, x: Signal, y: Signal) -> Signal:
    re, im = op.call(operator, x.re, y.re), op.call(operator, x.re, y.im)
    if x.im is None:
        return Signal(re, im)
    return Signal(op.Sub(re, op.call(operator, x.im, y.im)), op.Add(im, op.call(operator, x.im, y.re)))


def _padded(op: Builder, x: Signal, length: int) -> Signal:
    *batch, own = x.re.shape
    if op.equal(own, length):
        return x
    padded = each(x, op.Pad, [*[0] * (2 * len(batch) + 1), length - own])
    return each(padded, op.assume, [*batch, length])


def _cut(op: Builder, x: Signal, length: Size) -> Signal:
    return x if op.equal(x.re.shape[-1], length) else each(x, op.slice, x.re.rank - 1, 0, length)
