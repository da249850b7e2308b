"""Integer arithmetic where the exporter's own translation is wrong or missing."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import torch

from ....graph.spatial.emitter import Emitter, Length, Term
from ... import torch_compat
from ...lowering import Lowering
from ..custom_operators import custom_operator, of_given_shape, translations, with_emitter
from .arguments import aten

_NARROW = (torch.uint8, torch.int8, torch.int16)
_ARITHMETIC = (
    *("neg", "abs", "sign", "relu", "add", "sub", "rsub", "mul", "div", "floor_divide", "remainder", "fmod", "pow"),
    *("eq", "ne", "lt", "le", "gt", "ge", "where", "masked_fill", "clamp", "clamp_min", "clamp_max"),
    *("maximum", "minimum", "max", "min", "amax", "amin", "argmax", "argmin", "constant_pad_nd"),
)


@custom_operator("(Tensor x, SymInt[] shape, Tensor count, int bits, bool left) -> Tensor", of_given_shape)
@with_emitter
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


def shift(left: bool, x: Any, count: Any) -> Any:
    dtype = torch.result_type(x, count)
    if dtype.is_floating_point:
        return NotImplemented
    wide = torch.int64 if dtype == torch.int64 else torch.int32
    bits = torch.iinfo(wide).bits
    x = x.to(wide) if isinstance(x, torch.Tensor) else torch.scalar_tensor(x, dtype=wide)
    count = count.long() if isinstance(count, torch.Tensor) else torch.scalar_tensor(count, dtype=torch.int64)
    return _shift(x, torch.broadcast_shapes(x.shape, count.shape), count, bits, left).to(dtype)


def widened(overload: Any, *args: Any, **kwargs: Any) -> Any:
    operands = [x for x in (*args, *kwargs.values()) if isinstance(x, torch.Tensor) and x.dtype != torch.bool]
    if not operands or any(x.dtype not in _NARROW for x in operands):
        return NotImplemented
    args, kwargs = torch_compat.tree_map_only(
        torch.Tensor, lambda x: x.int() if x.dtype in _NARROW else x, (args, kwargs)
    )
    result = overload(*args, **kwargs)
    dtype = torch.result_type(*operands) if len(operands) == 2 else operands[0].dtype
    return result.to(dtype) if result.dtype == torch.int32 else result


def _overloads(*packets: Any) -> list[Any]:
    names = ("default", "self", "Tensor", "Scalar", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor", "Tensor_mode")
    overloads = [getattr(packet, name) for packet in packets for name in names if name in packet.overloads()]
    return [overload for overload in overloads if "Tensor" in str(torch_compat.schema_of(overload).returns[0].type)]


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

NARROW_ARITHMETIC = Lowering(
    "narrow-arithmetic",
    """Computes with uint8, int8 and int16 tensors in int32, and casts each result back, which wraps it round.

ONNX or its runtime lacks many operators in these types, so the exported graph could not be checked.""",
    decompositions={
        overload: partial(widened, overload) for overload in _overloads(*(getattr(aten, name) for name in _ARITHMETIC))
    },
)
