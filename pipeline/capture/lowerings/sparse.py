"""Sparse tensors, which neither the tracer nor an engine can hold."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from .. import torch_compat
from ..lowering import Lowering, Unsupported
from .vision.arguments import when_exporting

_MAX_DENSE_ELEMENTS = 1 << 22
"""Up to 16 MB, a matrix is stored whole."""
_PRODUCTS = (torch.mm, torch.matmul, Tensor.mm, Tensor.matmul, Tensor.__matmul__)


class _Sparse(ABC):
    """Stands for a sparse tensor while tracing. Whatever is not a product gets its dense form."""

    is_sparse = True

    @abstractmethod
    def to_dense(self) -> Tensor: ...

    @abstractmethod
    def times(self, dense: Tensor) -> Tensor: ...

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = torch_compat.tree_map_only(_Sparse, lambda x: x.to_dense(), (args, kwargs or {}))
        return func(*args, **kwargs)

    def mm(self, other: Any) -> Any:
        return _product(self, other)

    def __mul__(self, other: Any) -> Any:
        return torch.mul(self.to_dense(), other)

    matmul = __matmul__ = mm
    __rmul__ = __mul__


@dataclass(eq=False)
class _Constant(_Sparse):
    real: Tensor

    def __getattr__(self, name: str) -> Any:
        """Methods run at once, on the real tensor."""
        if name.startswith("__"):
            raise AttributeError(name)

        def method(*args: Any, **kwargs: Any) -> Any:
            if name in ("cuda", "to", "type_as"):
                return self._converted(*args, *kwargs.values())
            with torch_compat.unobserved():
                return _standing_in(found(*args, **kwargs))

        with torch_compat.unobserved():
            found = getattr(self.real, name)
            return method if callable(found) else _standing_in(found)

    def _converted(self, *targets: Any) -> _Constant:
        types = [getattr(target, "dtype", target) for target in targets if isinstance(target, (Tensor, torch.dtype))]
        with torch_compat.unobserved():
            return _Constant(self.real.to(types[0])) if types else self

    def to_dense(self) -> Tensor:
        with torch_compat.unobserved():
            return self.real.detach().to_dense()

    def times(self, dense: Tensor) -> Tensor:
        with torch_compat.unobserved():
            is_large = self.real.dim() == dense.dim() == 2 and self.real.numel() > _MAX_DENSE_ELEMENTS
            groups, order = _rows_by_length(self.real) if is_large else ([], None)
        if order is None:
            return self.to_dense() @ dense
        return torch.cat([(dense[columns] * values).sum(1) for columns, values in groups]).index_select(0, order)


def _rows_by_length(matrix: Tensor) -> tuple[list[tuple[Tensor, Tensor]], Tensor]:
    """The columns and values of each row, padded to a power of 4 and grouped by that; and where each row went.

    A product is then a few gathers and sums, with no scatter.
    """
    matrix = matrix.detach().to_sparse_coo().coalesce()
    rows, columns = matrix.indices()
    # The padding reads this last entry.
    columns, values = (torch.cat([x, x.new_zeros(1)]) for x in (columns, matrix.values()))
    lengths = torch.bincount(rows, minlength=matrix.shape[0])
    starts, widths = lengths.cumsum(0) - lengths, 4 ** (lengths.clamp(min=1).double().log2() / 2).ceil().long()
    groups = []
    for width in widths.unique():
        mine = widths == width
        steps = torch.arange(max(1, int(lengths[mine].max())))
        entries = torch.where(steps < lengths[mine, None], starts[mine, None] + steps, -1)
        groups.append((columns[entries], values[entries][..., None]))
    return groups, widths.argsort(stable=True).argsort()


@dataclass(eq=False)
class _Entries(_Sparse):
    """A matrix that the model puts together from traced tensors. An entry may be listed twice."""

    rows: Tensor
    columns: Tensor
    weights: Tensor
    shape: tuple[Any, ...]

    def to_dense(self) -> Tensor:
        flat = self.weights.new_zeros(self.shape[0] * self.shape[1])
        return flat.index_add(0, self.rows * self.shape[1] + self.columns, self.weights).reshape(self.shape)

    def times(self, dense: Tensor) -> Tensor:
        if dense.dim() != 2:
            return self.to_dense() @ dense
        terms = dense.index_select(0, self.columns) * self.weights[:, None]
        return dense.new_zeros(self.shape[0], dense.shape[1]).index_add(0, self.rows, terms)

    def t(self) -> _Entries:
        return replace(self, rows=self.columns, columns=self.rows, shape=self.shape[::-1])

    def coalesce(self) -> _Entries:
        return self

    def to(self, *args: Any, **kwargs: Any) -> _Entries:
        return replace(self, weights=self.weights.to(*args, **kwargs))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise Unsupported(
            f"`{name}` of a sparse tensor that the model computes cannot be exported",
            "keep its indices and values as plain tensors, and sum with index_add",
        )


def _is_sparse(value: Any) -> bool:
    return isinstance(value, Tensor) and value.layout != torch.strided and not value.is_nested


def _standing_in(value: Any) -> Any:
    return _Constant(value) if _is_sparse(value) and not torch_compat.is_traced(value) else value


def _product(*operands: Any, **options: Any) -> Any:
    """Every model's products come through here, also with their arguments by name."""
    if len(operands) != 2 or options:
        return NotImplemented
    left, right = map(_standing_in, operands)
    if isinstance(right, _Sparse):
        return left @ right.to_dense()
    return left.times(right) if isinstance(left, _Sparse) else NotImplemented


def _sparse_product(left: Any, right: Any, *args: Any, **kwargs: Any) -> Any:
    result = _product(left, right, *args, **kwargs)
    return left @ right if result is NotImplemented and not (args or kwargs) else result


def _addmm(bias: Tensor, left: Any, right: Any, *, beta: float = 1.0, alpha: float = 1.0) -> Any:
    return beta * bias + alpha * _sparse_product(left, right)


def _coo_tensor(indices: Any, values: Any, size: Any = None, *, dtype: Any = None, **options: Any) -> Any:
    indices, values = torch.as_tensor(indices).long(), torch.as_tensor(values, dtype=dtype)
    if size is None or len(size) != 2 or values.dim() != 1:
        raise Unsupported(
            "of the sparse tensors that a model computes, only matrices of a given `size` can be exported",
            "keep the indices and values as plain tensors, and sum with index_add",
        )
    return _Entries(indices[0], indices[1], values, tuple(size))


@contextmanager
def hiding_sparse_tensors(model: torch.nn.Module) -> Iterator[None]:
    """Inside, its sparse weights, buffers and attributes are stand-ins, which the tracer leaves alone."""
    with ExitStack() as stack:
        for module in model.modules():
            attributes = vars(module)
            for name, value in list(attributes.items()):
                if not any(map(_is_sparse, torch_compat.tree_leaves(value))):
                    continue
                if name in (torch_compat.PARAMETERS, torch_compat.BUFFERS):
                    hidden = {key: _Constant(tensor) for key, tensor in value.items() if _is_sparse(tensor)}
                    changed = hidden | {name: {key: tensor for key, tensor in value.items() if key not in hidden}}
                else:
                    changed = {name: torch_compat.tree_map_only(Tensor, _standing_in, value)}
                stack.enter_context(patch.dict(attributes, changed))
        yield


SPARSE_TENSORS = Lowering(
    "sparse-tensors",
    """Products with sparse matrices, which are constants or come from `sparse_coo_tensor` in the model.

    A constant of up to 16 MB in dense form is stored so. A larger one becomes gathers of the rows that it reads, in
    memory that grows with its entries. A matrix that the model computes becomes a gather and an `index_add`.
    """,
    calls={
        **dict.fromkeys(_PRODUCTS, when_exporting(_product)),
        **dict.fromkeys((torch.sparse.mm, torch.spmm), when_exporting(_sparse_product)),
        torch.sparse.addmm: when_exporting(_addmm),
        torch.sparse_coo_tensor: when_exporting(_coo_tensor),
    },
)
