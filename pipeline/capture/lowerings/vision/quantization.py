"""Fake quantisation, as models trained for int8 hold it."""

from __future__ import annotations

from typing import Any

import torch
from onnx import TensorProto

from ....graph.spatial.emitter import Emitter, Length, Term
from ...lowering import Lowering
from ..custom_operators import custom_operator, of_given_shape, translations, with_emitter
from .arguments import when_exporting

_TYPES = {(0, 255): TensorProto.UINT8, (-128, 127): TensorProto.INT8}


@custom_operator("(Tensor x, SymInt[] shape, Tensor scale, Tensor zero, int axis, int dtype) -> Tensor", of_given_shape)
@with_emitter
def _quantize(g: Emitter, x: Term, shape: list[Length], scale: Term, zero: Term, axis: int, dtype: int) -> Term:
    zero = g.Cast(zero, to=dtype)
    return g.DequantizeLinear(g.QuantizeLinear(x, scale, zero, axis=axis), scale, zero, axis=axis)


def per_channel(
    input: torch.Tensor, scale: torch.Tensor, zero_point: torch.Tensor, axis: int, quant_min: int, quant_max: int
) -> Any:
    x, scale, dtype = input.float(), scale.float(), _TYPES.get((quant_min, quant_max))
    if dtype and not zero_point.is_floating_point():
        return _quantize(x, x.shape, scale, zero_point, axis, dtype).to(input.dtype)
    shape = [-1] + [1] * (x.dim() - 1 - axis % x.dim()) if scale.dim() else []
    scale, zero = scale.reshape(shape), zero_point.reshape(shape).float()
    return ((((x * scale.reciprocal()).round() + zero).clamp(quant_min, quant_max) - zero) * scale).to(input.dtype)


def per_tensor(input: torch.Tensor, scale: Any, zero_point: Any, quant_min: int, quant_max: int) -> Any:
    scale, zero_point = (torch.as_tensor(parameter).reshape(()) for parameter in (scale, zero_point))
    return per_channel(input, scale, zero_point, 0, quant_min, quant_max)


def observed(
    input: torch.Tensor,
    observer_on: torch.Tensor,
    fake_quant_on: torch.Tensor,
    running_min: torch.Tensor,
    running_max: torch.Tensor,
    scale: torch.Tensor,
    zero_point: torch.Tensor,
    averaging_const: float,
    quant_min: int,
    quant_max: int,
    ch_axis: int,
    per_row_fake_quant: bool = False,
    symmetric_quant: bool = False,
) -> Any:
    """With the scales as they stand. An observer that is still on moves them, and the export check then fails."""
    if per_row_fake_quant:
        quantized = per_channel(input, scale, zero_point, ch_axis, quant_min, quant_max)
    else:
        quantized = per_tensor(input, scale, zero_point, quant_min, quant_max)
    return torch.where(fake_quant_on.reshape(()).bool(), quantized, input)


FAKE_QUANTIZATION = Lowering(
    "fake-quantization",
    """Exports fake quantisation, which PyTorch cannot trace with dynamic sizes.

The ranges of int8 and uint8 become QuantizeLinear and DequantizeLinear. Those always saturate at their type's limits,
so 4-bit, 7-bit and ±127 ranges are computed with Round and Clip. Observers must be switched off.""",
    calls={
        torch.fake_quantize_per_tensor_affine: when_exporting(per_tensor),
        torch.fake_quantize_per_channel_affine: when_exporting(per_channel),
        torch.fused_moving_avg_obs_fake_quant: when_exporting(observed),
    },
    translations=translations(_quantize),
)
