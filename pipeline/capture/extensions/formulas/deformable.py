"""Deformable convolution and multi-scale deformable attention."""

from __future__ import annotations

import itertools

import torch
from torch import Tensor

from ..kernel import NoStandIn

Pair = tuple[int, int]


def deformable_convolution(
    image: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    *,
    kernel: Pair,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    groups: int,
    offset_groups: int,
) -> Tensor:
    """torchvision's operator has the same layout and borders, and becomes ONNX's DeformConv."""
    try:
        from torchvision.ops import deform_conv2d
    except ModuleNotFoundError:
        raise NoStandIn("the stand-in for deformable convolution needs torchvision: install it") from None

    # torchvision works these out from the shapes, and would not notice that the call says otherwise.
    if tuple(weight.shape[2:]) != kernel or image.shape[1] != weight.shape[1] * groups:
        raise ValueError(f"a weight of shape {list(weight.shape)} does not fit a {kernel} kernel in {groups} groups")
    if offset.shape[1] != (channels := 2 * offset_groups * kernel[0] * kernel[1]):
        raise ValueError(f"{offset_groups} deformable groups take {channels} offset channels, not {offset.shape[1]}")
    result: Tensor = deform_conv2d(image, offset, weight, bias, stride, padding, dilation, mask)
    return result


def deformable_attention(value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    """`value` is [batch, pixels, heads, depth], and `locations` [batch, queries, heads, levels, points, xy].

    The levels' shapes are the values of a tensor, which `grid_sample` could not take without freezing them. So the four
    neighbours of each point are gathered from the flat value.
    """
    batch, pixels, heads, depth = value.shape
    rows = value.reshape(-1, depth)
    height, width, start = (column.long().view(-1, 1) for column in (shapes[:, 0], shapes[:, 1], starts))
    first_pixel = torch.arange(batch).view(-1, 1, 1, 1, 1) * pixels + start
    head = torch.arange(heads).view(-1, 1, 1)
    parts = []
    for (y, y_share), (x, x_share) in itertools.product(
        _neighbours(locations[..., 1], height), _neighbours(locations[..., 0], width)
    ):
        index = ((first_pixel + y * width + x) * heads + head).flatten(3)
        shares = (weights * y_share * x_share).flatten(3).unsqueeze(-1)
        parts.append((torch.nn.functional.embedding(index, rows) * shares).sum(3))
    return sum(parts[1:], parts[0]).flatten(2)


def _neighbours(location: Tensor, size: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Along one axis: the index of the pixel on each side, and its share, which is zero outside the image."""
    position = location * size - 0.5
    below = position.floor()
    found = []
    for pixel, share in ((below, 1 - (position - below)), (below + 1, position - below)):
        inside = (pixel >= 0) & (pixel < size)
        found.append((torch.where(inside, pixel, 0).long(), torch.where(inside, share, 0)))
    return found
