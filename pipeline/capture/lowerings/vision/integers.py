"""Shifts and fake quantisation, where the exporter's own translation is wrong or missing."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import torch

from ....spatial.emitter import Emitter, Length, Term
from ...lowering import Lowering
from .arguments import aten
from .custom import custom_operator, translations


@custom_operator("Tensor count, int bits, bool left")
def _shift(g: Emitter, x: Term, shape: list[Length], count: Term, bits: int, left: bool) -> Term:
    def table(factors: list[int]) -> Term:
        return g.Gather(np.array(factors, np.uint64).astype(f"int{bits}"), place, axis=0)

    # A count outside 0 .. bits - 1 shifts everything out.
    place = g.Min(g.Where(count < 0, bits, count), bits)
    if left:
        return x * table([1 << shift for shift in range(bits)] + [0])
    # The largest power of two is negative, so the last two places take a second step.
    for divisor in table([1 << min(shift, bits - 2) for shift in range(bits + 1)]), table([1] * (bits - 1) + [2, 2]):
        x = (x - x % divisor) // divisor
    return x


def shift(left: bool, x: Any, count: Any) -> torch.Tensor:
    dtype = torch.result_type(x, count)
    if dtype.is_floating_point:
        return NotImplemented  # type: ignore[no-any-return]
    wide = torch.int64 if dtype == torch.int64 else torch.int32
    bits = torch.iinfo(wide).bits
    x = x.to(wide) if isinstance(x, torch.Tensor) else torch.scalar_tensor(x, dtype=wide)
    if isinstance(count, int) and 0 <= count < bits - 1:
        power = 1 << count
        return (x * power if left else (x - x % power).div(power, rounding_mode="trunc")).to(dtype)  # type: ignore[no-any-return]
    count = count.long() if isinstance(count, torch.Tensor) else torch.scalar_tensor(count, dtype=torch.int64)
    return _shift(x, torch.broadcast_shapes(x.shape, count.shape), count, bits, left).to(dtype)  # type: ignore[no-any-return]


def fake_quantize(x: torch.Tensor, scale: Any, zero: Any, low: int, high: int) -> Any:
    if (low, high) in ((0, 255), (-128, 127)) and not (isinstance(zero, torch.Tensor) and zero.is_floating_point()):
        return NotImplemented
    return _rounded(x, scale, zero, low, high)


def fake_quantize_channels(x: torch.Tensor, scale: Any, zero: Any, axis: int, low: int, high: int) -> Any:
    shape = [-1] + [1] * (x.dim() - 1 - axis % x.dim())
    return fake_quantize(x, scale.reshape(shape), zero.reshape(shape), low, high)


def _rounded(x: torch.Tensor, scale: Any, zero: Any, low: int, high: int) -> Any:
    scale, zero = (n.float().squeeze() if isinstance(n, torch.Tensor) and n.numel() == 1 else n for n in (scale, zero))
    return ((((x * (1.0 / scale)).round() + zero).clamp(low, high) - zero) * scale).to(x.dtype)


def _overloads(*packets: Any) -> list[Any]:
    names = ("Tensor", "Scalar", "Tensor_Scalar", "Scalar_Tensor")
    return [getattr(packet, name) for packet in packets for name in names if name in packet.overloads()]


SHIFTS = Lowering(
    "shifts",
    """Writes `<<` and `>>` as products and floored quotients with powers of two.

The exporter goes through unsigned types, which TensorRT lacks, and returns a shifted uint8 as int8. Signs, overflow
and counts past the type's width all come out as in PyTorch.""",
    decompositions={
        **dict.fromkeys(_overloads(aten.bitwise_left_shift, aten.__lshift__), partial(shift, True)),
        **dict.fromkeys(_overloads(aten.bitwise_right_shift, aten.__rshift__), partial(shift, False)),
    },
    translations=translations(_shift),
)

FAKE_QUANTIZATION = Lowering(
    "fake-quantization",
    """Computes fake quantisation to ranges other than int8's and uint8's with Round and Clip.

QuantizeLinear always saturates at its type's limits, so 4-bit, 7-bit and ±127 ranges have no such form.""",
    decompositions={
        aten.fake_quantize_per_tensor_affine.default: fake_quantize,
        aten.fake_quantize_per_tensor_affine.tensor_qparams: fake_quantize,
        aten.fake_quantize_per_channel_affine.default: fake_quantize_channels,
    },
)
