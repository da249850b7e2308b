"""Boolean masks and counts as indices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ... import torch_compat
from ...lowering import Lowering

aten = torch.ops.aten
Indices = Sequence[Tensor | None]


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _as_positions(indices: Indices) -> list[Tensor | None]:
    """The same selection in int64, with each mask spelled as one index for each of its axes."""
    positions: list[Tensor | None] = []
    for index in indices:
        if index is None or not _is_mask(index):
            positions.append(None if index is None else index.long())
        else:
            found = index.nonzero()
            positions += [found.select(1, axis) for axis in range(index.dim())]
    return positions


def _lone_mask(indices: Indices) -> tuple[int, Tensor] | None:
    """The first axis that the mask covers, and the mask, when nothing else is indexed."""
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    return given[0] if len(given) == 1 and _is_mask(given[0][1]) else None


def _is_plain(indices: Indices) -> bool:
    return all(index is None or index.dtype == torch.int64 for index in indices)


def _index(x: Tensor, indices: Indices) -> Any:
    if _is_plain(indices):
        return NotImplemented
    if lone := _lone_mask(indices):
        axis, mask = lone
        rows = x.flatten(axis, axis + mask.dim() - 1)
        return rows.index_select(axis, mask.flatten().nonzero().squeeze(1))
    return aten.index.Tensor(x, _as_positions(indices))


def _index_put(x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False) -> Any:
    if _is_plain(indices):
        return NotImplemented
    if lone := _lone_mask(indices):
        axis, mask = lone
        after = x.dim() - axis - mask.dim()
        picked_axis = values.dim() - after - 1
        if picked_axis < 0 or (isinstance(size := values.shape[picked_axis], int) and size == 1):
            # Every selected row gets the same values, so nothing needs their number.
            if picked_axis >= 0:
                values = values.unflatten(picked_axis, (1,) * mask.dim())
            values = values.to(x.dtype)
            chosen = mask.bool()[(..., *[None] * after)]
            return torch.where(chosen, x + values if accumulate else values, x).reshape(x.shape)
        # Spelled as the read is, so that `y[mask] = f(x[mask])` looks for the true elements once.
        rows, found = x.flatten(axis, axis + mask.dim() - 1), mask.flatten().nonzero().squeeze(1)
        return aten.index_put.default(rows, [*[None] * axis, found], values, accumulate).reshape(x.shape)
    return aten.index_put.default(x, _as_positions(indices), values, accumulate)


def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.flatten().index_select(0, mask.flatten().nonzero().squeeze(1))


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    # The leading zero is what positions before the first True read, and it keeps an empty source indexable.
    supply = torch.cat([source.new_zeros(1), source.flatten()])
    taken = supply.index_select(0, mask.flatten().long().cumsum(0))
    return torch.where(mask, taken.reshape(x.shape), x)


def _nonzero_static(x: Tensor, *, size: int, fill_value: int = -1) -> Any:
    if x.dim() == 0:
        return NotImplemented
    found = x.nonzero()
    return torch.cat([found, found.new_full((size, x.dim()), fill_value)]).narrow(0, 0, size)


def _repeat_positions(repeats: Tensor, *, output_size: int | None = None) -> Tensor:
    """`[2, 0, 1]` → `[0, 0, 2]`, in time proportional to the result."""
    counts, length = repeats.long(), repeats.shape[0]
    offsets = torch.cat([counts.new_zeros(1), counts]).cumsum(0)
    total: Any = offsets[-1].item() if output_size is None else output_size
    torch_compat.assume(total >= 0)
    # Elements that are repeated 0 times write to a spare slot, so no other slot is written twice.
    present = counts > 0
    rank = torch.where(present, present.long().cumsum(0), 0)
    by_rank = counts.new_zeros(length + 1).scatter(0, rank, torch.arange(length, device=counts.device))
    starts = torch.where(present, offsets[:-1] + 1, 0)
    marks = counts.new_zeros(total + 1).scatter(0, starts, present.long()).narrow(0, 1, total)
    return by_rank.index_select(0, marks.cumsum(0)).to(repeats.dtype)


def _repeat_interleave(x: Tensor, repeats: Tensor, dim: int | None = None, *, output_size: int | None = None) -> Tensor:
    if dim is None:
        x, dim = x.flatten(), 0
    counts = repeats.reshape(-1).expand(x.shape[dim])
    return x.index_select(dim, aten.repeat_interleave.Tensor(counts.long(), output_size=output_size))


MASK_INDEXING = Lowering(
    "mask-indexing",
    """Reads and writes through boolean masks, in any mix with other indices.

    The exporter takes a mask only when it is the first and only index. Each mask becomes the positions of its true
    elements; `x[mask] = scalar` and `masked_scatter` become a `where`, which has no size that depends on data.
    """,
    decompositions={
        aten.index.Tensor: _index,
        aten.index_put.default: _index_put,
        aten.masked_select.default: _masked_select,
        aten.masked_scatter.default: _masked_scatter,
        aten.nonzero_static.default: _nonzero_static,
    },
)

REPEAT_INTERLEAVE = Lowering(
    "repeat-interleave",
    """`repeat_interleave` with a tensor of counts, along any axis.

    The exporter compares every output position with every input position. This marks where each run starts and takes
    a cumulative sum.
    """,
    decompositions={
        aten.repeat_interleave.Tensor: _repeat_positions,
        aten.repeat_interleave.self_Tensor: _repeat_interleave,
    },
)
