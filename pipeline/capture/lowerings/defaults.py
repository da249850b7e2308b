"""Arguments that a caller may leave out, and the exporter's translations may not."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..lowering import Lowering

aten = torch.ops.aten


def _over_every_axis(overload: Any, x: Tensor, dim: Sequence[int] = (), keepdim: bool = False) -> Any:
    if dim:
        return NotImplemented
    return overload(x, list(range(x.dim())), keepdim) if x.dim() else x.clone()


def _conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sequence[int] = (1, 1, 1),
    padding: Sequence[int] = (0, 0, 0),
    dilation: Sequence[int] = (1, 1, 1),
    groups: int = 1,
) -> Any:
    if bias is not None:
        return NotImplemented
    return aten.conv3d.default(x, weight, weight.new_zeros(weight.shape[0]), stride, padding, dilation, groups)


DEFAULTS = Lowering(
    "default-arguments",
    """`amax` and `amin` with no axis, and a 3-D convolution with no bias.

    The exporter fails on the first two, and gives the third a bias of the wrong shape. The defaults are spelled out.
    """,
    decompositions={
        **{overload: partial(_over_every_axis, overload) for overload in (aten.amax.default, aten.amin.default)},
        aten.conv3d.default: _conv3d,
    },
)
