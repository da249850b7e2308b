from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto

from ...rule import Builder, Node, Replacement, rule

_COEFFICIENTS = {"HannWindow": (0.5, -0.5), "HammingWindow": (25 / 46, -21 / 46), "BlackmanWindow": (0.42, -0.5, 0.08)}


@rule(*_COEFFICIENTS, only_if_rejected=True)
def cosine_window(node: Node, op: Builder) -> Replacement:
    """Writes out a Hann, Hamming or Blackman window whose size is dynamic.

    TensorRT 10.3 has none of these operators.

        y = HannWindow(n)  →  y = 0.5 - 0.5 * Cos(2π * Range(n) / n)
    """
    size = op.cast(op.reshape(node.inputs[0], []), np.int64)
    period = op.cast(size if node.attrs.get("periodic", 1) else op.Sub(size, 1), np.float32)
    angles = op.Div(op.Mul(op.cast(op.Range(0, size, 1), np.float32), 2 * math.pi), period)
    constant, *factors = _COEFFICIENTS[node.op]
    window = op.constant(constant)
    for harmonic, factor in enumerate(factors, 1):
        window = op.Add(window, op.Mul(op.Cos(op.Mul(angles, harmonic)), factor))
    return op.Cast(window, to=node.attrs.get("output_datatype", TensorProto.FLOAT))
