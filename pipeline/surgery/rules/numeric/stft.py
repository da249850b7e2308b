from __future__ import annotations

import numpy as np

from ...rule import Builder, Decline, Node, Replacement, rule
from .dft import joined, length_of, parts
from .fourier import LARGEST_MATRIX, Signal, each, transform, unit_roots


@rule("STFT")
def stft(node: Node, op: Builder) -> Replacement:
    """Turns an STFT into a strided convolution, or into frames and their transform.

    TensorRT 10.3 has no STFT, and later versions expand it to a matrix of the frame length squared. Frames of up to
    1,024 real samples under a constant window become convolutions whose kernels are the windowed cosines and sines.
    Other frames are gathered, and transformed as the `dft` rule does.

        y = STFT(x, hop, window)  →  y = Concat(Conv(x, window * cos, stride=hop), Conv(x, window * sin, stride=hop))
    """
    x, window = node.inputs[0], node.input(2)
    if window is None and node.input(3) is None:
        raise Decline("it has neither a window nor a frame length")
    n = length_of(node.input(3), 0) if window is None else window.shape[0]
    hop, bins = length_of(node.inputs[1], 0), n // 2 + 1 if node.attrs.get("onesided", 1) else n
    signal = parts(op, x if x.rank == 3 else op.Unsqueeze(x, [2]))
    static = isinstance(n, int) and isinstance(hop, int) and isinstance(bins, int)
    weights = np.float32(1) if window is None else window.const
    if static and op.upper(n) <= LARGEST_MATRIX and signal.im is None and weights is not None:
        tables = unit_roots(np.outer(np.arange(op.upper(bins)), np.arange(op.upper(n))), op.upper(n), -1)
        channel = op.Unsqueeze(signal.re, [1])
        sums = [op.Conv(channel, (table * weights)[:, None].astype(np.float32), strides=[hop]) for table in tables]
        return joined(op, each(Signal(*sums), op.Transpose, perm=[0, 2, 1]), x)
    starts = op.Mul(op.Range(0, (x.shape[1] - n) // hop + 1, 1), op.size(hop))
    frames = each(signal, op.Gather, op.Add(op.Unsqueeze(starts, [1]), op.Range(0, n, 1)), axis=1)
    if window is not None:
        frames = each(frames, op.Mul, op.cast(window, np.float32))
    return joined(op, transform(op, frames, n, bins, -1), x)
