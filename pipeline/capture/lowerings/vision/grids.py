"""Sampling grids, and sampling at them."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F

from ....graph.spatial import resampling
from ....graph.spatial.emitter import Emitter, Length, Term
from ...lowering import Lowering
from ..custom_operators import custom_operator, of_given_shape, translations, with_emitter
from ..onnx_script import op, target_opset
from .arguments import aten, per_axis, when_exporting


@custom_operator("(Tensor x, SymInt[] shape, bool align_corners) -> Tensor", of_given_shape)
@with_emitter
def _affine_grid(g: Emitter, theta: Term, shape: list[Length], align_corners: bool) -> Term:
    return resampling.affine_grid(g, theta, shape[1:-1], align_corners)


def affine_grid(theta: torch.Tensor, size: Any, align_corners: bool | None = None) -> Any:
    image = per_axis(size, len(size))[2:]
    return _affine_grid(theta, [theta.shape[0], *image, len(image)], bool(align_corners))


def _grid_sample(*arguments: Any) -> Any:
    x, grid, mode, padding, align_corners = arguments
    cubic = "cubic" if target_opset().version >= 20 else "bicubic"
    named: dict[str, Any] = {
        "mode": (None, "nearest", cubic)[mode],
        "padding_mode": ("zeros", "border", "reflection")[padding],
    }
    result = op.GridSample(x, grid, align_corners=int(align_corners), **named)
    if mode == 0:
        result.producer().attributes.pop("mode", None)
    return result


AFFINE_GRID = Lowering(
    "affine-grid",
    """Builds `affine_grid` from one Range for each axis, so that its size may be dynamic.

PyTorch's decomposition goes through `linspace`, which fixes the size to the example's.""",
    calls=dict.fromkeys((F.affine_grid, torch.affine_grid_generator), when_exporting(affine_grid)),
    decompositions={aten.affine_grid_generator.default: affine_grid},
    translations=translations(_affine_grid),
)

GRID_SAMPLE = Lowering(
    "grid-sample",
    """Exports `grid_sample` of images and volumes with a mode that every opset and every TensorRT reads alike.

Opset 20 renamed the modes. Linear sampling is the default under both names, and is left unnamed.""",
    translations=dict.fromkeys(
        (aten.grid_sampler.default, aten.grid_sampler_2d.default, aten.grid_sampler_3d.default), _grid_sample
    ),
)
