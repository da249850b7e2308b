"""Changing the length of an axis without deciding, at tracing time, which of two sizes is larger."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ...torch_compat import statically_known_true


def lengths_tensor(lengths: Any) -> Tensor:
    """From a tensor or a list. Unlike `as_tensor`, `torch.tensor` takes the symbolic numbers that `tolist` gives."""
    return (lengths if torch.is_tensor(lengths) else torch.tensor(lengths)).long()


def padded(x: Tensor, axis: int, before: Any, after: Any, value: float = 0.0) -> Tensor:
    trailing = x.dim() - 1 - axis % x.dim()
    return torch.constant_pad_nd(x, [0, 0] * trailing + [before, after], value)


def resized(x: Tensor, axis: int, length: Any, value: float = 0.0) -> Tensor:
    """Cut or padded at the end."""
    own = x.shape[axis]
    if statically_known_true(own == length):
        return x
    if statically_known_true(own < length):
        return padded(x, axis, 0, length - own, value)
    if not statically_known_true(own > length):
        x = padded(x, axis, 0, torch.sym_max(length - own, 0), value)
    return x.narrow(axis, 0, length)
