"""Binary search: searchsorted, bucketize and isin."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ...lowering import Lowering
from ..custom_operators import translations
from .operators import count_below

aten = torch.ops.aten

_SHORT = 16
"""Up to this many boundaries, comparing with all of them is one kernel and no more work."""


def comparable(x: Tensor) -> Tensor:
    """The same values in a type that both ONNX Runtime and TensorRT sort."""
    if x.dtype in (torch.float32, torch.float64, torch.int64):
        return x
    return x.float() if x.is_floating_point() else x.long()


def _searchsorted(
    boundaries: Tensor,
    values: Tensor | float,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    common = torch.result_type(boundaries, values)
    if not isinstance(values, Tensor):
        values = boundaries.new_full((), values, dtype=common)
    if sorter is not None:
        boundaries = boundaries.gather(-1, sorter)
    rows, queries = comparable(boundaries.to(common)), comparable(values.to(common))
    if rows.dim() == 1:
        rows, queries = rows[None], queries.flatten()[None]
    else:
        rows, queries = rows.flatten(0, -2), queries.flatten(0, -2)
    inclusive = right or side == "right"
    if isinstance(length := rows.shape[1], int) and length <= _SHORT:
        # Negated, as in PyTorch, so that NaN goes past the end.
        above = rows[:, None] > queries[..., None] if inclusive else rows[:, None] >= queries[..., None]
        found = (~above).long().sum(-1)
    else:
        found = count_below(rows, queries, inclusive)
    return found.reshape(values.shape).to(torch.int32 if out_int32 else torch.int64)


def _bucketize(values: Tensor | float, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    return _searchsorted(boundaries, values, out_int32=out_int32, right=right)


def _isin(elements: Tensor, members: Tensor, *, assume_unique: bool = False, invert: bool = False) -> Any:
    common = torch.result_type(elements, members)
    elements, members = comparable(elements.to(common)), comparable(members.to(common)).flatten()
    if isinstance(length := members.shape[0], int) and length <= _SHORT:
        found = (elements[..., None] == members).long().sum(-1) > 0
    else:
        ordered = members.sort().values
        place = _searchsorted(ordered, elements)
        found = (torch.cat([ordered, ordered.new_zeros(1)])[place] == elements) & (place < length)
    return ~found if invert else found


SEARCH = Lowering(
    "binary-search",
    """`searchsorted`, `bucketize` and `isin`, which ONNX does not have.

    Each becomes a binary search for all values at once: unrolled when the number of boundaries is fixed, a Loop when
    it is dynamic, and a plain comparison when there are at most 16.
    """,
    decompositions={
        aten.searchsorted.Tensor: _searchsorted,
        aten.searchsorted.Scalar: _searchsorted,
        aten.bucketize.Tensor: _bucketize,
        aten.bucketize.Scalar: _bucketize,
        aten.isin.Tensor_Tensor: _isin,
    },
    translations=translations(count_below),
)
