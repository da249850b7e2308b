"""The one form of each operator that can leave its operand as it is, or undo another.

Each takes the result's type and the operator's arguments, and gives None where the operator stays as it is written.
Shapes are worked out here: those that PyTorch recorded for a trace hold only on its own side of a branch.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .terms import Term, Terms, Unknown

Form = Callable[..., Term | None]
Run = tuple[Any, Any]
"""A length and a stride, in the elements of a tensor."""


def _unchanged_if(test: Callable[..., bool]) -> Form:
    return lambda terms, dtype, x, *rest: x if isinstance(x, Term) and x.dtype == dtype and test(x, *rest) else None


def _known(*sizes: Any) -> tuple[Any, ...]:
    if any(size is None or isinstance(size, Term) for size in sizes):
        raise Unknown
    return sizes


def _ends_in(x: Term, sizes: Sequence[Any] | None) -> bool:
    return bool(sizes) and sizes is not None and x.shape[-len(sizes) :] == _known(*sizes)


def _keeps_its_size(x: Term, sizes: Any, *rest: Any) -> bool:
    """For `upsample_*.vec`, whose last argument is the scale factors."""
    return _ends_in(x, sizes) and rest[-1] is None if sizes else all(scale == 1 for scale in rest[-1])


def _pools_single_values(x: Term, shape: Any, windows: Sequence[Any], *rest: Any) -> bool:
    """For our own pools, where a stride of 0 marks adaptive bins. The last of an average's arguments is a divisor."""
    single = all(
        stride == 0 or kernel == stride == 1 for kernel, stride in zip(windows[::4], windows[1::4], strict=True)
    )
    return single and _ends_in(x, shape) and not any(windows[2::4]) and not any(rest[2:])


def _expands_nothing(x: Term, sizes: Sequence[Any], *_: Any) -> bool:
    pairs = zip(x.shape, _known(*sizes), strict=False)
    return len(sizes) == len(x.shape) and all(wanted in (-1, size) for size, wanted in pairs)


def _replaced(shape: Sequence[Any], axis: int, *sizes: Any) -> tuple[Any, ...]:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def reshape(terms: Terms, dtype: Any, x: Term, shape: Any) -> Term | None:
    if not isinstance(shape, (list, tuple)):
        return None  # a view as another type
    _known(*shape)
    if -1 in shape:
        others = terms.compute("*", 1, *(size for size in shape if size != -1))
        shape = _replaced(shape, shape.index(-1), terms.compute("//", terms.compute("*", 1, *x.shape), others))
    source, runs = x.operands[:2] if x.operator == "rearranged" else (x, ())
    return _rearranged(terms, source, runs, shape)


def _rearranged(terms: Terms, source: Term, runs: Sequence[Run], shape: Sequence[Any]) -> Term:
    """Any chain of reshapes and permutations, as the order in which it reads its source. With no runs, that is kept."""
    merged: list[Run] = []
    for length, stride in runs:
        if merged and merged[-1][1] == terms.compute("*", length, stride):
            length = terms.compute("*", merged.pop()[0], length)
        merged.append((length, stride))
    order = merged if len(merged) > 1 else []
    if not order and source.shape == tuple(shape):
        return source
    return terms.make("rearranged", (source, order, shape), source.dtype, shape)


def _runs_by_axis(terms: Terms, runs: Sequence[Run], shape: Sequence[Any]) -> list[list[Run]] | None:
    """None where an axis ends inside a run that it does not divide."""
    left, axes = list(runs) or [(terms.compute("*", 1, *shape), 1)], list[list[Run]]()
    for size in reversed(shape):
        axes.insert(0, [])
        while size != 1:
            if not left:
                return None
            length, stride = left.pop()
            if terms.compute("%", length, size) == 0 and length != size:
                left.append((terms.compute("//", length, size), terms.compute("*", stride, size)))
                length = size
            elif terms.compute("%", size, length) != 0:
                return None
            axes[0].insert(0, (length, stride))
            size = 1 if size == length else terms.compute("//", size, length)
    return axes


def _flatten(terms: Terms, dtype: Any, x: Term, first: int, last: int) -> Term | None:
    first, last = (axis % max(len(x.shape), 1) for axis in (first, last))
    merged = terms.compute("*", 1, *x.shape[first : last + 1])
    return reshape(terms, dtype, x, (*x.shape[:first], merged, *x.shape[last + 1 :]))


def _unflatten(terms: Terms, dtype: Any, x: Term, axis: int, sizes: Sequence[Any]) -> Term | None:
    return reshape(terms, dtype, x, _replaced(x.shape, axis % len(x.shape), *sizes))


def _unsqueeze(terms: Terms, dtype: Any, x: Term, axis: int) -> Term | None:
    axis %= len(x.shape) + 1
    return reshape(terms, dtype, x, (*x.shape[:axis], 1, *x.shape[axis:]))


def _squeeze(terms: Terms, dtype: Any, x: Term, axes: Any = None) -> Term | None:
    listed = range(len(x.shape)) if axes is None else [axes] if isinstance(axes, int) else axes
    chosen = {axis % len(x.shape) for axis in listed} if x.shape else set()
    if not all(isinstance(x.shape[axis], int) for axis in chosen):
        return None
    return reshape(terms, dtype, x, [size for axis, size in enumerate(x.shape) if axis not in chosen or size != 1])


def _permute(terms: Terms, dtype: Any, x: Term, order: Sequence[int]) -> Term | None:
    for source, runs in ([x.operands[:2]] if x.operator == "rearranged" else []) + [(x, ())]:
        if (axes := _runs_by_axis(terms, runs, x.shape)) is not None:
            moved = [run for axis in order for run in axes[axis]]
            return _rearranged(terms, source, moved, [x.shape[axis] for axis in order])
    return None


def _transpose(terms: Terms, dtype: Any, x: Term, first: int, second: int) -> Term | None:
    order = list(range(len(x.shape)))
    if order:
        order[first], order[second] = order[second], order[first]
    return _permute(terms, dtype, x, order)


def _slice(terms: Terms, dtype: Any, x: Term, axis: int, start: Any, end: Any, step: Any = 1) -> Term | None:
    if step != 1:
        return None
    axis %= len(x.shape)
    (size,) = _known(x.shape[axis])

    def within(index: Any) -> Any:
        from_end = terms.compute("max", terms.compute("+", index, size), 0)
        return terms.compute("where", terms.compute("<", index, 0), from_end, terms.compute("min", index, size))

    start = 0 if start is None else within(start)
    end = terms.compute("max", start, size if end is None else within(end))
    if (start, end) == (0, size):
        return x
    return terms.make("sliced", (x, axis, start, end), dtype, _replaced(x.shape, axis, terms.compute("-", end, start)))


def _narrow(terms: Terms, dtype: Any, x: Term, axis: int, start: Any, length: Any) -> Term | None:
    is_plain = terms.compute(">=", start, 0) is True
    return _slice(terms, dtype, x, axis, start, terms.compute("+", start, length)) if is_plain else None


def _cat(terms: Terms, dtype: Any, parts: Sequence[Term], axis: int) -> Term | None:
    """Without its empty parts, and with neighbouring slices of one tensor made one."""
    if len({(part.dtype, len(part.shape)) for part in parts}) > 1:
        return None
    axis %= len(parts[0].shape)
    kept: list[Any] = []
    for part in (part for part in parts if part.shape[axis] != 0):
        last = kept[-1] if kept else part
        both_sliced = kept and last.operator == part.operator == "sliced"
        if both_sliced and (*last.operands[:2], last.operands[3]) == part.operands[:3] and part.operands[1] == axis:
            kept[-1] = _slice(terms, dtype, last.operands[0], axis, last.operands[2], part.operands[3])
        else:
            kept.append(part)
    if len(kept) < 2:
        return next(iter(kept), None)
    return terms.make("joined", (kept, axis), dtype, [None] * len(parts[0].shape))


def _pad(terms: Terms, dtype: Any, x: Term, amounts: Sequence[Any], mode: str, value: Any) -> Term:
    amounts = list(amounts)
    while amounts[-2:] == [0, 0]:
        del amounts[-2:]
    return terms.make("padded", (x, amounts, mode, value or 0), dtype, [None] * len(x.shape)) if amounts else x


def _constant_pad(terms: Terms, dtype: Any, x: Term, amounts: Sequence[Any], value: Any) -> Term:
    return _pad(terms, dtype, x, amounts, "constant", value)


def _filled(terms: Terms, dtype: Any, *arguments: Any, value: Any = None) -> Term:
    """A tensor that a `new_` method is called on gives only its type."""
    shape, *rest = arguments[isinstance(arguments[0], Term) :]
    return terms.make("filled", (shape, rest[0] if value is None else value), dtype, _known(*shape))


def _attention(terms: Terms, dtype: Any, query: Term, key: Term, value: Term, mask: Any, *options: Any) -> Term:
    """A single key is never hidden by the causal mask."""
    dropout, is_causal, *rest = options
    operands = (query, key, value, mask, dropout, is_causal and key.shape[-2] != 1, *rest)
    return terms.make("attention", operands, dtype, [None] * len(query.shape))


def _is_number(value: Any, number: int) -> bool:
    return isinstance(value, (int, float)) and value == number


_RESIZES = ("nearest1d", "nearest2d", "nearest3d", "linear1d", "bilinear2d", "trilinear3d", "bicubic2d")
_COPIES = ("alias", "clone", "contiguous", "detach", "lift_fresh_copy", "to", "type_as")

FORMS: dict[str, Form] = {
    **dict.fromkeys(_COPIES, _unchanged_if(lambda x, *_: True)),
    **dict.fromkeys(("dropout", "feature_dropout"), _unchanged_if(lambda x, share, training: not training)),
    **dict.fromkeys(("add", "sub"), _unchanged_if(lambda x, other, *_: _is_number(other, 0))),
    **dict.fromkeys(("mul", "div", "pow"), _unchanged_if(lambda x, other, *mode: _is_number(other, 1) and not mode)),
    **{f"upsample_{mode}.vec": _unchanged_if(_keeps_its_size) for mode in _RESIZES},
    "resize_axis": _unchanged_if(lambda x, shape, axis, step, *_: step is None and _ends_in(x, shape)),
    **dict.fromkeys(("average_pool", "max_pool"), _unchanged_if(_pools_single_values)),
    "roll": _unchanged_if(lambda x, shifts, axes: all(shift == 0 for shift in shifts)),
    "repeat": _unchanged_if(lambda x, counts: list(counts) == [1] * len(x.shape)),
    "expand": _unchanged_if(_expands_nothing),
    "expand_as": _unchanged_if(lambda x, other: _expands_nothing(x, other.shape)),
    **dict.fromkeys(("view", "reshape"), reshape),
    **dict.fromkeys(("view_as", "reshape_as"), lambda terms, dtype, x, other: reshape(terms, dtype, x, other.shape)),
    "flatten": _flatten,
    "unflatten": _unflatten,
    "unsqueeze": _unsqueeze,
    "squeeze": _squeeze,
    "permute": _permute,
    "transpose": _transpose,
    "slice": _slice,
    "narrow": _narrow,
    **dict.fromkeys(("cat", "concat", "concatenate"), _cat),
    "pad": _pad,
    "constant_pad_nd": _constant_pad,
    **dict.fromkeys(("full", "new_full"), _filled),
    **dict.fromkeys(("zeros", "new_zeros"), functools.partial(_filled, value=0)),
    **dict.fromkeys(("ones", "new_ones"), functools.partial(_filled, value=1)),
    "scaled_dot_product_attention": _attention,
}
"""By the operator's name, or by its name and overload."""
