"""Notices each `except` of the model that values can lead into. A graph raises nothing, so it cannot follow one."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch

from ...errors import Diagnostic, SourceLine
from .. import torch_compat
from ..diagnose.source_lines import SourceFinder, frames_of, is_model_file, model_stack, summary_of
from ..diagnose.source_reading import handler_line
from ..lowering import Unsupported

_FACTORISING = frozenset(
    {"cholesky", "cholesky_inverse", "inv", "inverse", "tensorinv", "pinv", "pinverse", "matrix_power", "lu"}
    | {"solve", "tensorsolve", "lstsq", "lu_factor", "ldl_factor", "svd", "svdvals", "eig", "eigh", "eigvalsh"}
)
_CHECKING_A_RANGE = frozenset({"multinomial", "one_hot", "bincount", "binary_cross_entropy"})
_INDEXING = frozenset(
    {"getitem", "setitem", "embedding", "embedding_bag", "gather", "take", "take_along_dim", "index_select"}
    | {"index_add", "index_copy", "index_fill", "index_put", "scatter", "scatter_add", "scatter_reduce"}
)
_NEEDING_ENOUGH = frozenset(
    {"max", "min", "amax", "amin", "aminmax", "argmax", "argmin", "topk", "kthvalue", "quantile"}
    | {"getitem", "select", "item", "view", "reshape"}
)
"""These raise on a selection that came out too short."""
_READING_VALUES = frozenset({"numpy", "array", "tolist", "item", "data_ptr", "float", "int", "index"})


class Handlers:
    def __init__(self, sources: SourceFinder) -> None:
        self._sources = sources
        self._bypassed: dict[SourceLine | None, Diagnostic] = {}
        self._errors: list[BaseException] = []

    def note_call(self, function: Any, args: Any, kwargs: Any) -> None:
        """Tracing has no values, so it gets past a call that raises on some."""
        if not (kinds := _errors_on_some_values(_name_of(function), [*args, *kwargs.values()])):
            return
        for frame in model_stack(sys._getframe()):
            if where := self._handler(frame, frame.f_lineno, kinds):
                diagnostic = Diagnostic(
                    f"this catches an error that `{_name_of(function)}` raises on some values; the engine raises "
                    "nothing, so there it goes on with a wrong result, and never takes this path",
                    where,
                    tuple(f"the call is at {call}: {call.text}" for call in [self._sources.here()] if call),
                    "test for those values with tensor operators, and choose the result with torch.where",
                )
                self._bypassed.setdefault(where, diagnostic)
                return

    def note_error(self, error: BaseException, function: Any = None) -> None:
        lacks_values = torch_compat.is_undecided_condition(error) or torch_compat.is_unknown_result(error)
        if lacks_values or isinstance(error, Unsupported) or _name_of(function) in _READING_VALUES:
            self._errors.append(error)

    def warnings(self) -> list[Diagnostic]:
        """Once the model has returned."""
        found = self._bypassed | {diagnostic.where: diagnostic for diagnostic in self._taken()}
        self._errors.clear()
        return list(found.values())

    def _taken(self) -> Iterator[Diagnostic]:
        # A traceback starts at the frame that caught the error.
        for error in self._errors:
            caught = error.__traceback__
            if caught and (where := self._handler(caught.tb_frame, caught.tb_lineno, (type(error),))):
                raised = self._sources.raised(error)
                yield Diagnostic(
                    "this caught an error that arose because tracing has no values, so the engine always takes this "
                    "path",
                    where,
                    (f"{raised} raised {summary_of(error)}",),
                    "keep the value a tensor inside the `try`, or remove the `try` to see what cannot be traced",
                )

    def _handler(self, frame: FrameType, line: int, kinds: tuple[type[BaseException], ...]) -> SourceLine | None:
        found = handler_line(frame, line, kinds) if is_model_file(frame.f_code.co_filename) else None
        return self._sources.line(frame.f_code.co_filename, found) if found else None


def raised_on_purpose(error: BaseException, sources: SourceFinder) -> bool:
    frame, line = frames_of(error)[0]
    where = sources.line(frame.f_code.co_filename, line)
    statement = where.text.startswith(("raise", "assert")) or ": raise " in where.text
    return statement and (is_model_file(frame.f_code.co_filename) or torch_compat.is_assertion(frame))


def _name_of(function: Any) -> str:
    return str(getattr(function, "__name__", "")).removeprefix("linalg_").strip("_")


def _errors_on_some_values(name: str, operands: list[Any]) -> tuple[type[BaseException], ...]:
    if name in _FACTORISING:
        return (torch.linalg.LinAlgError,)  # type: ignore[attr-defined]
    if name in _CHECKING_A_RANGE:
        return (RuntimeError,)
    if name not in _INDEXING and name not in _NEEDING_ENOUGH:
        return ()
    tensors = [each for each in torch_compat.tree_leaves(operands) if isinstance(each, torch.Tensor)]
    indices = tensors if name.startswith("embedding") else tensors[1:]
    may_miss = name in _INDEXING and any(each.dtype in (torch.int32, torch.int64) for each in indices)
    may_be_short = name in _NEEDING_ENOUGH and any(torch_compat.depends_on_values(x.shape) for x in tensors[:1])
    return (IndexError, RuntimeError) if may_miss or may_be_short else ()
