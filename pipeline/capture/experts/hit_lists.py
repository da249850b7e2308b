"""Recognises the list of the experts that were hit, and the count of tokens for each, by how they were computed."""

from __future__ import annotations

from torch.fx import Node

from .nodes import COPYING, RESHAPING, before, name_of, operand, value_of

MAX_EXPERTS = 1024
_KEEPING_VALUES = COPYING | RESHAPING | {"select", "index", "index_select", "masked_select", "gather"}
_PLACE_OF_AXIS = {"topk": 2, "sort": 1, "argsort": 1, "max": 1, "min": 1, "argmax": 1, "argmin": 1}


def experts_in_hit_list(node: Node) -> int | None:
    """How many experts there are, if this is `choice.unique()` or `hit.nonzero()`."""
    source = before(node, COPYING | (RESHAPING - {"slice"}) | {"select"})
    if name_of(source) == "getitem" and operand(source, 1) == 0:
        source = operand(source)
    if name_of(source) in ("unique", "unique2"):
        return _choices(operand(source))
    if name_of(source) in ("nonzero", "argwhere", "where", "nonzero_numpy") and len(source.args) == 1:
        flags = value_of(operand(source))
        return _few(flags.shape[0]) if flags.dim() == 1 else None
    return None


def experts_in_counts(node: Node) -> int | None:
    """How many experts there are, if this holds a count of tokens for each."""
    source, counts = before(node, COPYING), value_of(node)
    if name_of(source) == "bincount" and (choices := _choices(operand(source))):
        least = source.kwargs.get("minlength", operand(source, 2)) or 0
        return max(choices, least) if isinstance(least, int) else None
    is_count = name_of(source) in ("sum", "histc", "cumsum") and counts.dim() == 1 and not counts.is_floating_point()
    return _few(counts.shape[0]) if is_count else None


def _choices(node: Node) -> int | None:
    """The length of the axis, if the values are positions along one."""
    source = before(node, _KEEPING_VALUES)
    if name_of(source) == "getitem" and operand(source, 1) == 1:
        source = operand(source)
    elif name_of(source) not in ("argsort", "argmax", "argmin"):
        return None
    if (name := name_of(source)) not in _PLACE_OF_AXIS:
        return None
    axis, scores = source.kwargs.get("dim", operand(source, _PLACE_OF_AXIS[name])), value_of(operand(source))
    if axis is None:
        return _few(scores.shape[-1] if name in ("topk", "sort", "argsort") else scores.numel())
    return _few(scores.shape[axis]) if type(axis) is int else None


def _few(size: object) -> int | None:
    return size if type(size) is int and 0 < size <= MAX_EXPERTS else None
