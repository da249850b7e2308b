"""What eager code does beside its arithmetic, which a trace cannot follow."""

from __future__ import annotations

import inspect
from typing import Any

from torch import Tensor, nn

from .. import torch_compat
from ..lowering import Lowering

_DATA = inspect.getattr_static(Tensor, "data")


def _is_followed(x: Tensor) -> bool:
    """A write to a weight would make each call differ from the last, and is left to be refused."""
    return torch_compat.is_traced(x) and not isinstance(x, nn.Parameter)


def _read_data(x: Tensor) -> Any:
    return x.detach() if _is_followed(x) else NotImplemented


def _assign_data(x: Tensor, new: Tensor) -> Any:
    if not (_is_followed(x) and x.dtype == new.dtype and x.shape == new.shape):
        return NotImplemented
    x.copy_(new)
    return None


TENSOR_DATA = Lowering(
    "tensor-data",
    """Read `x.data` as `x.detach()`, and `x.data = y` as `x.copy_(y)` where the shape and type stay.

    The tracer loses sight of a tensor at `.data`. An assignment to a parameter's `.data` is still refused.
    """,
    calls={_DATA.__get__: _read_data, _DATA.__set__: _assign_data},
)

UNCHECKED_DISTRIBUTIONS = Lowering(
    "unchecked-distributions",
    """Leave out the checks that `torch.distributions` makes of its arguments' values.

    An engine cannot raise: where PyTorch rejects a negative scale, it computes with it.
    """,
    calls={torch_compat.IS_ALL_TRUE: lambda _: True},
)
