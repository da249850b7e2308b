"""Reads the many spellings of a size argument, without fixing a symbolic size to its example."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ... import torch_compat
from ...lowering import Replacement

aten = torch.ops.aten
_COPIES = (aten.to, torch_compat.TO_COPY, aten.detach, aten.detach_, aten.clone, aten.alias, aten.lift_fresh_copy)


def number(value: Any) -> Any:
    """A Python or symbolic number from one of those, a NumPy scalar or a tensor of one element."""
    if isinstance(value, torch.Tensor):
        known = _known_content(value)
        value = value.item() if known is None else known
    elif hasattr(value, "item"):
        value = value.item()
    if isinstance(value, torch.SymInt) and torch_compat.expression_of(value).is_number:
        return int(value)
    return value


def per_axis(value: Any, axes: int, default: Any = None) -> list[Any]:
    """One number for each axis. None and an empty list mean the default, as they do for a pool's stride."""
    if value is None or (isinstance(value, Sequence) and not value):
        value = default
    entries = (
        [number(entry) for entry in value] if getattr(value, "ndim", isinstance(value, Sequence)) else [number(value)]
    )
    return entries * axes if len(entries) == 1 else entries


def is_fixed(*numbers: Any) -> bool:
    return all(isinstance(entry, int | float) for entry in numbers)


def surely(condition: Any) -> bool:
    """Whether the condition holds at every size."""
    return bool(torch_compat.statically_known_true(condition))


def whole_ratio(larger: Any, smaller: Any) -> int | None:
    """The quotient, if it is the same whole number at every size."""
    if is_fixed(larger, smaller):
        return int(larger // smaller) if smaller and larger % smaller == 0 else None
    ratio = torch_compat.expression_of(larger) / torch_compat.expression_of(smaller)
    return int(ratio) if ratio.is_Integer else None


def when_exporting(replacement: Replacement, *leading: Any) -> Callable[..., Any]:
    """Binds the first arguments, and declines under the TorchScript tracer, which runs real kernels."""

    @functools.wraps(replacement)
    def call(*args: Any, **kwargs: Any) -> Any:
        return NotImplemented if torch_compat.is_torchscript_tracing() else replacement(*leading, *args, **kwargs)

    return call


def _known_content(tensor: torch.Tensor) -> Any:
    """What a tensor made from a number holds. Its `item()` would be a new symbol, unrelated to that number."""
    if (constant := torch_compat.constant_of(tensor)) is not None:
        return constant.item()
    node = torch_compat.origin_of(tensor)
    if node is None:
        return None
    if isinstance(node, torch.Tensor):
        return node.item()
    while getattr(node.target, "overloadpacket", None) in _COPIES:
        node = node.args[0]
    if node.target is not aten.scalar_tensor.default:
        return None
    content = node.args[0].meta["val"] if isinstance(node.args[0], torch.fx.Node) else node.args[0]
    return content if isinstance(content, int | torch.SymInt) and not tensor.is_floating_point() else None
