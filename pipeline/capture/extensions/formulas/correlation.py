"""The cost volume of optical flow networks."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import pad

Pair = tuple[int, int]


def correlation(
    first: Tensor, second: Tensor, *, kernel: Pair, patch: Pair, padding: Pair, dilation: Pair, step: Pair, stride: Pair
) -> Tensor:
    """[batch, *patch, rows, columns]: products summed over the channels and a window, for each shift of `second`.

    Shifts are `step` apart and centred on zero. Both images are zero outside, and a negative padding crops.
    """
    sums = _products(first, second, patch, step)
    if any(padding):
        sums = pad(sums, (padding[1], padding[1], padding[0], padding[0]))
    for axis in (0, 1):
        sums = _window_sums(sums, axis + 3, kernel[axis], dilation[axis], stride[axis])
    return sums.contiguous()


def _products(first: Tensor, second: Tensor, patch: Pair, step: Pair) -> Tensor:
    """A row of shifts at a time: one at a time is hundreds of layers, and all at once as many copies of the image."""
    height, width = first.shape[2:]
    tall, wide = (apart * (count - 1) for apart, count in zip(step, patch, strict=True))
    padded = pad(second, (wide // 2, wide - wide // 2, tall // 2, tall - tall // 2))
    columns = torch.arange(0, wide + 1, step[1]).unsqueeze(1) + torch.arange(width)
    shifted = padded[..., columns]
    rows = [(first.unsqueeze(3) * shifted.narrow(2, top, height)).sum(1) for top in range(0, tall + 1, step[0])]
    return torch.stack(rows, 1).transpose(2, 3)


def _window_sums(x: Tensor, axis: int, kernel: int, dilation: int, stride: int) -> Tensor:
    if kernel == stride == 1:
        return x
    count = (x.shape[axis] - dilation * (kernel - 1) - 1) // stride + 1
    starts = torch.arange(count) * stride
    parts = [x.index_select(axis, starts + tap * dilation) for tap in range(kernel)]
    return sum(parts[1:], parts[0])
