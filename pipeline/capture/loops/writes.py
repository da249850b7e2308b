"""Watches a rehearsed pass for what it writes in place, and for tensors whose shape the pass decides."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...errors import SourceLine
from .. import torch_compat
from ..torch_compat import storage_of
from .obstacle import LoopObstacle


class Writes:
    def __init__(self, here: Callable[[], SourceLine | None]) -> None:
        self._here = here
        self._roots: dict[int, tuple[Tensor, Tensor]] = {}
        """By the identity of a view: itself, and the tensor from before the pass that it was taken of."""
        self.made: dict[int, Tensor] = {}
        """By storage, as are the others."""
        self.used: set[int] = set()
        self.written: list[Tensor] = []
        """Tensors from before the pass."""
        self.has_varying_shapes = False
        self._window_sources: dict[int, int] = {}
        self._outdated_windows: set[int] = set()
        self._changed_windows: dict[int, SourceLine | None] = {}

    def run(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if operator.namespace == "prim" or operator.__name__.startswith("sym_"):
            return operator(*args, **kwargs)
        inputs = {storage_of(each): each for each in reversed(_tensors((args, kwargs)))}
        self.used |= inputs.keys()
        if not self._outdated_windows.isdisjoint(inputs):
            raise _window_obstacle(self._here())
        for tensor in _tensors(torch_compat.written_arguments(operator, args, kwargs)):
            self._note_write(tensor, operator)
        result = operator(*args, **kwargs)
        for tensor in _tensors(result):
            if (source := inputs.get(storage_of(tensor))) is None:
                self.made[storage_of(tensor)] = tensor
            else:
                self._roots[id(tensor)] = tensor, self._root_of(source)
            self.has_varying_shapes |= bool(torch_compat.depends_on_values(tensor.shape))
        return result

    def note_window(self, window: Tensor, source: Tensor) -> None:
        """A slice that moves with the turn is a copy in the trace, and a view in PyTorch."""
        self._window_sources[storage_of(window)] = storage_of(source)

    def note_written_back(self, window: Any) -> None:
        """As the last step of `x[i : i + 2] += y` does."""
        if isinstance(window, Tensor):
            self._changed_windows.pop(storage_of(window), None)

    def finish(self) -> None:
        for where in self._changed_windows.values():
            raise _window_obstacle(where)

    def _note_write(self, tensor: Tensor, operator: Any) -> None:
        storage = storage_of(tensor)
        self._outdated_windows |= {window for window, source in self._window_sources.items() if source == storage}
        if storage in self._window_sources:
            self._changed_windows[storage] = self._here()
        if storage in self.made:
            return
        if torch.Tag.inplace_view in operator.tags:
            reason = "it changes the shape of an older tensor in place"
            raise LoopObstacle(reason, "use the operator that has no underscore", self._here())
        torch_compat.forget_constant(tensor)
        if not any(self._root_of(tensor) is each for each in self.written):
            self.written.append(self._root_of(tensor))

    def _root_of(self, tensor: Tensor) -> Tensor:
        return torch_compat.base_of(self._roots.get(id(tensor), (tensor, tensor))[1])


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in torch_compat.tree_leaves(tree) if isinstance(leaf, Tensor)]


def _window_obstacle(where: SourceLine | None) -> LoopObstacle:
    reason = "a slice that moves with the loop shares its memory with a tensor that is written in place"
    return LoopObstacle(reason, "clone the slice, and write with an assignment to a slice", where)
