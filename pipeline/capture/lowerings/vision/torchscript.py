"""The same forms for the TorchScript exporter, which takes only constant pool sizes that divide their input."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from onnx import TensorProto

from ....graph.spatial import pooling
from ....graph.spatial.emitter import Emitter, Length, Term
from ....graph.spatial.windows import Adaptive, Sliding
from ...lowering import Replacement

_SUFFIXES = {int: "i", float: "f", str: "s"}


def emitter(context: Any) -> Emitter:
    def emit(operator: str, inputs: list[Any], attributes: dict[str, Any]) -> Any:
        values = [context.op("Constant", value_t=torch.tensor(x)) if isinstance(x, np.ndarray) else x for x in inputs]
        typed = {
            f"{name}_{_SUFFIXES[type(value[0] if isinstance(value, list) else value)]}": value
            for name, value in attributes.items()
        }
        return context.op(operator, *values, **typed)

    return Emitter(emit)


def constant(value: Any) -> Any:
    """A constant's Python value, and None for anything else."""
    node = value.node()
    return node.t("value").tolist() if node.kind() == "onnx::Constant" else None


def lengths(g: Emitter, value: Any, axes: int) -> list[Length]:
    """One for each axis from a list of ints, however it was made; none for an empty list."""
    if (known := constant(value)) is not None:
        entries = known if isinstance(known, list) else [known]
    elif value.node().kind() == "prim::ListConstruct":
        entries = [_length(g, entry) for entry in value.node().inputs()]
    else:
        entries = [g.Gather(g.Expand(g.term(value), [axes]), axis, axis=0) for axis in range(axes)]
    return entries * axes if len(entries) == 1 else entries


def _length(g: Emitter, value: Any) -> Length:
    known = constant(value)
    if known is not None:
        return int(np.asarray(known).item())
    is_scalar = value.type().dim() == 0 and value.type().scalarType() == "Long" if _is_tensor(value) else False
    return g.term(value) if is_scalar else g.Reshape(g.Cast(g.term(value), to=TensorProto.INT64), [])


def _is_tensor(value: Any) -> bool:
    return isinstance(value.type(), torch.TensorType)


def _is_length_of(size: Length, x: Any, axis: int) -> bool:
    """Whether the size is `x.size(axis)`, for a negative axis."""
    if not isinstance(size, Term) or size.value.node().kind() != "onnx::Gather":
        return False
    shape, index = size.value.node().inputs()
    of_x = shape.node().kind() == "onnx::Shape" and shape.node().input().unique() == x.unique()
    return bool(of_x and constant(index) in (axis, axis + (x.type().dim() or 0)))


def _sliding(g: Emitter, x: Any, axes: int, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil: Any) -> Any:
    kernels = lengths(g, kernel, axes)
    dilations = [1] * axes if dilation is None else lengths(g, dilation, axes)
    fields = zip(kernels, lengths(g, stride, axes) or kernels, lengths(g, padding, axes), dilations, strict=True)
    return [
        pooling.WHOLE_AXIS
        if _is_length_of(size, x, axis) and (pad, spacing) == (0, 1)
        else Sliding(size, step, pad, pad, spacing, bool(constant(ceil)))
        for axis, (size, step, pad, spacing) in enumerate(fields, -axes)
    ]


def _adaptive(g: Emitter, x: Any, axes: int, output_size: Any) -> list[pooling.Window]:
    known = (x.type().varyingSizes() or [None] * axes)[-axes:]
    return [
        Sliding(length // size, length // size)
        if length and isinstance(size, int) and size > 1 and length % size == 0
        else Adaptive(size)
        for length, size in zip(known, lengths(g, output_size, axes), strict=True)
    ]


def _batched(g: Emitter, x: Any, axes: int, pool: Callable[[Term], Any]) -> Any:
    unbatched = x.type().dim() == axes + 1
    result = pool(g.Unsqueeze(g.term(x), [0]) if unbatched else g.term(x))
    parts = [
        g.Squeeze(part, [0]) if unbatched else part for part in (result if isinstance(result, tuple) else [result])
    ]
    return tuple(part.value for part in parts) if isinstance(result, tuple) else parts[0].value


def _max_pool(axes: int, pool: Callable[..., Any], context: Any, x: Any, *window: Any) -> Any:
    g = emitter(context)
    return _batched(g, x, axes, partial(pool, g, windows=_sliding(g, x, axes, *window)))


def _avg_pool(
    axes: int, context: Any, x: Any, kernel: Any, stride: Any, padding: Any, ceil: Any, *counting: Any
) -> Any:
    g = emitter(context)
    windows = _sliding(g, x, axes, kernel, stride, padding, None, ceil)
    divisor = _length(g, counting[1]) if len(counting) > 1 and not counting[1].node().mustBeNone() else None
    return _batched(g, x, axes, lambda x: pooling.average_pool(g, x, windows, bool(constant(counting[0])), divisor))


def _adaptive_avg_pool(axes: int, context: Any, x: Any, output_size: Any) -> Any:
    g = emitter(context)
    windows = _adaptive(g, x, axes, output_size)
    return _batched(g, x, axes, lambda x: pooling.average_pool(g, x, windows, False))


def _adaptive_max_pool(axes: int, context: Any, x: Any, output_size: Any) -> Any:
    g = emitter(context)
    windows = _adaptive(g, x, axes, output_size)
    values = _batched(g, x, axes, partial(pooling.max_pool, g, windows=windows))
    return values, pooling.max_pool_with_indices(g, g.term(x), windows)[1].value


def _max_unpool(axes: int, context: Any, x: Any, indices: Any, output_size: Any, *_: Any) -> Any:
    g = emitter(context)
    leading = [g.length(g.term(x), axis) for axis in range((x.type().dim() or axes + 2) - axes)]
    return pooling.max_unpool(g, g.term(x), g.term(indices), leading, lengths(g, output_size, axes)).value


def _symbolic(function: Callable[..., Any], *leading: Any) -> Replacement:
    # The exporter inspects a symbolic as a plain function.
    return lambda context, *arguments: function(*leading, context, *arguments)


POOL_SYMBOLICS = {
    f"aten::{name.format(axes)}": _symbolic(function, axes, *leading)
    for axes in (1, 2, 3)
    for name, function, *leading in (
        ("max_pool{}d", _max_pool, pooling.max_pool),
        ("max_pool{}d_with_indices", _max_pool, pooling.max_pool_with_indices),
        ("avg_pool{}d", _avg_pool),
        ("adaptive_avg_pool{}d", _adaptive_avg_pool),
        ("adaptive_max_pool{}d", _adaptive_max_pool),
    )
}
UNPOOL_SYMBOLICS = {f"aten::max_unpool{axes}d": _symbolic(_max_unpool, axes) for axes in (2, 3)}


def deform_conv2d(context: Any, x: Any, weight: Any, offset: Any, mask: Any, bias: Any, *settings: Any) -> Any:
    *window, groups, offset_groups, masked = map(constant, settings)
    return context.op(
        "DeformConv",
        *(x, weight, offset, bias, *([mask] if masked else [])),
        strides_i=window[0:2],
        pads_i=window[2:4] * 2,
        dilations_i=window[4:6],
        group_i=groups,
        offset_group_i=offset_groups,
    )
