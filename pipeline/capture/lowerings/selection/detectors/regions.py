"""Work on each box: pooling its features, pasting its mask, finding its keypoints."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..operators import heatmap_peaks


def multiscale_roi_align(
    x_filtered: list[Tensor],
    boxes: list[Tensor],
    output_size: Sequence[int],
    sampling_ratio: int,
    scales: list[float],
    mapper: Any,
) -> Tensor:
    from torchvision.ops import poolers, roi_align

    rois = poolers._convert_to_roi_format(boxes)
    if len(x_filtered) == 1:
        pooled: Tensor = roi_align(x_filtered[0], rois, output_size, scales[0], sampling_ratio)
        return pooled
    # The mapper's own clamp lets through what the logarithm of a negative area gives.
    levels = mapper(boxes).clamp(0, len(x_filtered) - 1)
    if sampling_ratio > 0:
        return _sample_pyramid(x_filtered, rois, levels, scales, output_size, sampling_ratio)
    result: Tensor = rois.new_zeros((), dtype=x_filtered[0].dtype)
    for level, (features, scale) in enumerate(zip(x_filtered, scales, strict=True)):
        # Boxes of other levels are emptied: adaptive sampling takes as many steps as its largest box needs.
        here = (levels == level)[:, None]
        pooled = roi_align(features, torch.where(here, rois, 0), output_size, scale, sampling_ratio)
        result = torch.where(here[..., None, None], pooled, result)
    return result


def _sample_pyramid(
    pyramid: list[Tensor], rois: Tensor, levels: Tensor, scales: list[float], bins: Sequence[int], ratio: int
) -> Tensor:
    """RoIAlign with all levels' pixels as the rows of one table, so that each box is sampled once."""

    def by_level(values: Sequence[Any], dtype: torch.dtype = torch.int64) -> Tensor:
        return torch.stack([rois.new_full((), value, dtype=dtype) for value in values])[levels][:, None]

    parts = [features.permute(0, 2, 3, 1).flatten(0, 2) for features in pyramid]
    table = torch.cat(parts)
    height, width = (by_level([features.shape[axis] for features in pyramid]) for axis in (2, 3))
    first_row = by_level([0, *accumulate(part.shape[0] for part in parts[:-1])]) + rois[:, :1].long() * height * width
    x1, y1, x2, y2 = (rois[:, 1:].float() * by_level(scales, torch.float32)).split(1, 1)
    corners = product(_taps(y1, y2, bins[0], ratio, height), _taps(x1, x2, bins[1], ratio, width))
    samples: Any = sum(
        table[(first_row + y * width)[:, :, None] + x[:, None]]
        * (wy[:, :, None] * wx[:, None])[..., None].to(table.dtype)
        for (y, wy), (x, wx) in corners
    )
    means: Tensor = samples.unflatten(2, (bins[1], ratio)).unflatten(1, (bins[0], ratio)).mean((2, 4))
    return means.permute(0, 3, 1, 2).contiguous()


def _taps(start: Tensor, end: Tensor, bins: int, ratio: int, length: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The two pixels, and their weights, of each sample along one axis."""
    steps = (torch.arange(bins * ratio, device=start.device) + 0.5) / ratio
    place = start + steps * ((end - start).clamp(min=1) / bins)
    inside = (place >= -1) & (place <= length)
    place = torch.where(inside, torch.minimum(place.clamp(min=0), length - 1), 0)
    low = place.floor()
    share = place - low
    return [(low.long(), torch.where(inside, 1 - share, 0)), (torch.minimum(low.long() + 1, length - 1), share)]


def paste_masks(masks: Tensor, boxes: Tensor, img_shape: Sequence[int], padding: int = 1) -> Tensor:
    """Resizing a mask to its box and placing it in the image is one matrix on each side."""
    scale = (masks.shape[-1] + 2 * padding) / masks.shape[-1]
    masks = functional.pad(masks[:, :1], (padding,) * 4)
    centre, half = (boxes[:, 2:] + boxes[:, :2]) * 0.5, (boxes[:, 2:] - boxes[:, :2]) * 0.5 * scale
    first, last = (centre - half).long(), (centre + half).long()
    rows = _placement(first[:, 1:], last[:, 1:], masks.shape[2], img_shape[0])
    columns = _placement(first[:, :1], last[:, :1], masks.shape[3], img_shape[1])
    return rows.to(masks.dtype) @ masks @ columns.to(masks.dtype).transpose(2, 3)


def _placement(first: Tensor, last: Tensor, source: int, length: int) -> Tensor:
    """[boxes, 1, length, source]: bilinear weights for the pixels from first to last, and 0 for the others."""
    pixels = torch.arange(length, device=first.device)
    size = (last - first + 1).clamp(min=1).float()
    place = (torch.full_like(size, source) / size * (pixels - first + 0.5) - 0.5).clamp(0, source - 1)
    weights = (1 - (place[..., None] - torch.arange(source, device=first.device)).abs()).clamp(min=0)
    return torch.where(((pixels >= first) & (pixels <= last))[..., None], weights, 0)[:, None]


def keypoints(maps: Tensor, rois: Tensor) -> tuple[Tensor, Tensor]:
    extent = (rois[:, 2:] - rois[:, :2]).clamp(min=1)
    pixels = extent.ceil().long()
    scores, position = heatmap_peaks(maps.float(), pixels[:, 1], pixels[:, 0])
    place = torch.stack([position % pixels[:, :1], position // pixels[:, :1]], -1)
    points = ((place + 0.5) * (extent / pixels)[:, None] + rois[:, None, :2]).float()
    return torch.cat([points, torch.ones_like(points[..., :1])], -1), scores
