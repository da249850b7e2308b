"""Undoes what a call leaves behind, such as a grid cached for one size, so that every call starts alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .. import torch_compat
from .holders import ArrayValues, Change, Holder, TensorValues
from .reachable import Reachable

_COPIED_BYTES = 128 << 20
"""In all, smallest first. Larger buffers are weights in all but name, and a copy of each would double the model."""
_COPIED_PARAMETER_BYTES = 4 << 20
"""The same for parameters, which a call seldom writes to."""


class ModuleState:
    def __init__(self, model: torch.nn.Module, method: str = "forward", further: Sequence[Holder] = ()) -> None:
        self._model, self._method, self._further = model, method, further
        self._first_effects: list[tuple[Holder, Any]] = []
        self._save()

    @torch_compat.unobserved()
    def changes(self) -> list[Change]:
        """What differs from when the model was loaded."""
        return [change for holder, saved in self.changed() for change in holder.changes_since(saved)]

    @torch_compat.unobserved()
    def restore(self) -> None:
        changed = self.changed()
        self._first_effects = self._first_effects or [(holder, holder.read()) for holder, _ in changed]
        for holder, saved in changed:
            holder.write(saved)

    def keep_first_effects(self) -> bool:
        """Start from what the first call set up, for a model that notes out of reach that it has done so.

        False, with nothing changed, if that includes a tensor, which may hold the first call's input.
        """
        known = _arrays_in(self.reachable)
        for holder, contents in self._first_effects:
            holder.write(contents)
        wrote = any(isinstance(holder, (TensorValues, ArrayValues)) for holder, _ in self._first_effects)
        if wrote or not _arrays_in(Reachable(self._model, self._method)) <= known:
            self.restore()
            return False
        self._save()
        return bool(self._first_effects)

    @torch_compat.unobserved()
    def changed(self) -> list[tuple[Holder, Any]]:
        """Each holder that differs, with what it held."""
        return [(holder, saved) for holder, saved in self.saved if not holder.holds(saved)]

    def _save(self) -> None:
        self.reachable = Reachable(self._model, self._method)
        self.settles_on_first_call = self.reachable.settles_on_first_call
        left = {True: _COPIED_PARAMETER_BYTES, False: _COPIED_BYTES}
        too_large = set()
        for holder in sorted(_array_holders(self.reachable), key=_bytes_of):
            is_parameter = isinstance(holder.live, torch.nn.Parameter)
            left[is_parameter] -= _bytes_of(holder)
            if isinstance(holder, TensorValues):
                holder.copied = left[is_parameter] >= 0
            elif left[is_parameter] < 0:
                too_large.add(holder)
        holders = [*self.reachable.holders, *self._further]
        self.saved = [(holder, holder.read()) for holder in holders if holder not in too_large]


def _array_holders(reachable: Reachable) -> list[TensorValues | ArrayValues]:
    return [holder for holder in reachable.holders if isinstance(holder, (TensorValues, ArrayValues))]


def _arrays_in(reachable: Reachable) -> set[int]:
    return {id(holder.live) for holder in _array_holders(reachable)}


def _bytes_of(holder: TensorValues | ArrayValues) -> int:
    return holder.live.untyped_storage().nbytes() if isinstance(holder, TensorValues) else holder.live.nbytes
