"""Tensors with a fixed number of rows, of which only the first are real."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

_CUT_FROM: Any = WeakIdKeyDictionary()


def cut(rows: Tensor, count: int) -> Tensor:
    """The real rows. The next patched function finds the fixed-size tensor again through `uncut`."""
    real = rows.narrow(0, 0, count)
    _CUT_FROM[real] = (rows, count)
    return real


def uncut(real: Tensor) -> tuple[Tensor, int] | None:
    """The fixed-size tensor and the count. It shares its memory, so it has seen any change made in place."""
    found: tuple[Tensor, int] | None = _CUT_FROM.get(real) if isinstance(real, Tensor) else None
    return found


def cut_all(fields: Mapping[str, Tensor], count: int) -> dict[str, Tensor]:
    return {name: cut(rows, count) for name, rows in fields.items()}


def uncut_all(fields: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], int] | None:
    """None unless every field was cut to one count."""
    found = {name: source for name, real in fields.items() if (source := uncut(real))}
    counts = [count for _, count in found.values()]
    if not counts or len(found) < len(fields) or any(count is not counts[0] for count in counts):
        return None
    return {name: rows for name, (rows, _) in found.items()}, counts[0]


def is_real(rows: Tensor, count: int) -> Tensor:
    return torch.arange(rows.shape[0], device=rows.device) < count


def best(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The k best along the last axis. Where a dynamic axis is shorter, the rest are -inf with the index 0."""
    length = scores.shape[-1]
    if isinstance(length, int):
        values, indices = scores.topk(min(k, length))
        return values, indices
    values, indices = torch.cat([scores, scores.new_full((*scores.shape[:-1], k), -torch.inf)], -1).topk(k)
    return values, torch.where(indices < length, indices, 0)
