"""`preprocess` in PyTorch, so that the trace and the reference both start from the raw frame."""

from __future__ import annotations

import torch

from ...config.preprocess_section import Preprocessing


def preprocessed(frame: torch.Tensor, steps: Preprocessing) -> torch.Tensor:
    own = getattr(torch, steps.own.dtype)
    # TensorRT does nothing with uint8 but cast it.
    x = frame.to(torch.promote_types(own, torch.float32))
    if steps.axes:
        x = x.permute(steps.axes).clone(memory_format=torch.contiguous_format)
    if steps.colours and steps.channel_axis:
        x = x.index_select(steps.channel_axis, torch.tensor(steps.colours, device=x.device))
    if steps.scale != 1:
        x = x * steps.scale
    if any(steps.settings.mean):
        x = x - x.new_tensor(steps.settings.mean).reshape(steps.channel_shape)
    if any(std != 1 for std in steps.settings.std):
        x = x / x.new_tensor(steps.settings.std).reshape(steps.channel_shape)
    return x.to(own)
