"""Puts the engine's inputs where the model keeps its state, and makes outputs of what the call leaves there."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ...config.profile import Profile, TensorSpec, evaluate, names_in
from .. import torch_compat
from .plan import Layouts, Phase, Plan
from .slots import free_name
from .trees import Leaf, Leaves, copied, put_together

PHASE = "state_phase"


class Unplanned(BaseException):
    """A call has left a form of the state that the plan lacks. No Exception, lest it pass for the model raising."""

    def __init__(self, layouts: Layouts) -> None:
        self.layouts = layouts


class Misfit(BaseException):
    def __init__(self, leaf: Leaf, shape: Sequence[Any], planned: Sequence[int | str]) -> None:
        self.leaf, self.shape, self.planned = leaf, list(shape), list(planned)


def output_names(inputs: Iterable[str], taken: Iterable[str]) -> dict[str, str]:
    pairs = dict.fromkeys(inputs, "")
    used = {*taken, *pairs}
    for name in pairs:
        pairs[name] = free_name(f"next_{name}", used)
        used.add(pairs[name])
    return pairs


def require_symbolic_numbers() -> None:
    if torch_compat.is_torchscript_tracing():
        raise RuntimeError("it would freeze the numbers in the state, or the first call's path")


class Carrier:
    def __init__(self, plan: Plan, profile: Profile, outputs: Iterable[str]) -> None:
        self._plan, self._profile = plan, profile
        self._taken = {*outputs, *(spec.name for spec in profile.inputs)}
        self.specs: list[TensorSpec] = []
        self.names: dict[Leaf, str] = {}
        self._lengths: dict[tuple[Leaf, int], str] = {}
        self._given: dict[str, Tensor] = {}
        for leaf in dict.fromkeys(leaf for phase in plan.phases if not phase.is_loaded for leaf in phase.leaves):
            if not self._is_empty(leaf):
                self.names[leaf] = self._add(leaf.name, (1,) if leaf.rank is None else plan.shapes[leaf], leaf.dtype)
            for axis in plan.padded.get(leaf, ()):
                self._lengths[leaf, axis] = self._add(f"{leaf.name}_length", (1,), "int64")
        self._phase = self._add(PHASE, (1,), "int64") if len(plan.phases) > 1 else ""
        self.pairs = output_names((spec.name for spec in self.specs), self._taken)

    @contextlib.contextmanager
    def given(self, tensors: Sequence[Tensor]) -> Iterator[None]:
        self._given = {spec.name: tensor for spec, tensor in zip(self.specs, tensors, strict=True)}
        try:
            yield
        finally:
            self._given = {}

    def call(
        self, enter: Callable[[Sequence[Tensor]], Any], tensors: Sequence[Tensor]
    ) -> tuple[Any, dict[str, Tensor]]:
        if self._phase or self._lengths or any(leaf.rank is None for leaf in self.names):
            require_symbolic_numbers()
        shapes = zip(self._profile.inputs, tensors, strict=True)
        sizes = {size: x.shape[axis] for spec, x in shapes for axis, size in enumerate(spec.shape)}
        slots, phase = self._plan.slots, self._current_phase()
        before = [[place.read() for place in slot.places] for slot in slots]
        try:
            for slot, layout in zip(slots, phase.layouts, strict=True):
                value = copied(slot.read()) if phase.is_loaded else put_together(layout, self._reader(phase, sizes))
                slot.write(value)
            result = enter(tensors)
            leaves: Leaves = {}
            layouts = tuple(slot.taken_apart(leaves) for slot in slots)
            return result, {self.pairs[name]: x for name, x in self._next_values(layouts, leaves).items()}
        finally:
            for slot, values in zip(slots, before, strict=True):
                for place, value in zip(slot.places, values, strict=True):
                    place.write(value)

    def _add(self, wanted: str, shape: tuple[int | str, ...], dtype: str) -> str:
        name = free_name(wanted, self._taken)
        self._taken.add(name)
        self.specs.append(TensorSpec(name, shape, dtype, kind="values" if "mask" in name.lower() else None))
        return name

    def _is_empty(self, leaf: Leaf) -> bool:
        """It needs no input, if the others tell its shape."""
        shape, told = self._plan.shapes.get(leaf, ()), {size for spec in self._profile.inputs for size in spec.shape}
        return 0 in shape and all(names_in(size) <= told for size in shape)

    def _current_phase(self) -> Phase:
        """In a trace each test is a branch on a value, so every phase is traced and all are joined."""
        *earlier, last = self._plan.phases
        return next((each for index, each in enumerate(earlier) if (self._given[self._phase] == index).all()), last)

    def _reader(self, phase: Phase, sizes: Mapping[Any, Any]) -> Callable[[Leaf], Any]:
        def value_of(leaf: Leaf) -> Any:
            if leaf in phase.fixed:
                return phase.fixed[leaf]
            if leaf not in self.names:
                shape = [evaluate(size, sizes) for size in self._plan.shapes[leaf]]
                return torch.zeros(shape, dtype=getattr(torch, leaf.dtype))
            tensor = self._given[self.names[leaf]]
            if leaf.rank is None:
                return tensor[0].item()
            for axis in self._plan.padded.get(leaf, ()):
                length = _length_in(self._given[self._lengths[leaf, axis]], tensor.shape[axis])
                tensor = tensor.narrow(axis, 0, length)
            return tensor.clone()  # the model may write to it

        return value_of

    def _next_values(self, layouts: Layouts, leaves: Leaves) -> dict[str, Tensor]:
        """An input that the next phase does not read is passed on as it came."""
        index = self._index_of(layouts, leaves)
        values = {name: tensor.clone() for name, tensor in self._given.items()}
        if self._phase:
            values[self._phase] = _number(index, self._given[self._phase])
        for leaf in self._plan.phases[index].leaves:
            if leaf.rank is None:
                values[self.names[leaf]] = _number(leaves[leaf], self._given[self.names[leaf]])
            elif leaf in self.names:
                values[self.names[leaf]] = self._fitted(leaf, leaves[leaf])
            elif leaves[leaf].numel() != 0:
                raise Misfit(leaf, leaves[leaf].shape, self._plan.shapes[leaf])
            for axis in self._plan.padded.get(leaf, ()):
                name = self._lengths[leaf, axis]
                values[name] = _number(leaves[leaf].shape[axis], self._given[name])
        return values

    def _index_of(self, layouts: Layouts, leaves: Leaves) -> int:
        for index, phase in enumerate(self._plan.phases):
            same = (type(leaves[leaf]) in (int, float) and leaves[leaf] == n for leaf, n in phase.fixed.items())
            if phase.layouts == layouts and not (phase.is_loaded and phase.leaves) and all(same):
                return index
        raise Unplanned(layouts)

    def _fitted(self, leaf: Leaf, tensor: Tensor) -> Tensor:
        """In its input's shape. In a trace, the tests of its sizes become guards."""
        wanted, padded = self._given[self.names[leaf]].shape, self._plan.padded.get(leaf, ())
        follows_values = False
        for axis, (length, size) in enumerate(zip(tensor.shape, wanted, strict=True)):
            fits = length <= size if axis in padded else length == size
            if isinstance(fits, torch.SymBool) and torch_compat.depends_on_values(fits):
                torch_compat.assume(fits)
                follows_values = True
            elif not fits:
                raise Misfit(leaf, tensor.shape, self._plan.shapes[leaf])
        for axis in padded:
            zeros = tensor.new_zeros((*tensor.shape[:axis], wanted[axis], *tensor.shape[axis + 1 :]))
            tensor = torch.cat([tensor, zeros], axis).narrow(axis, 0, wanted[axis])
        # TensorRT then knows the output's size before the call.
        return tensor.reshape(wanted) if follows_values or padded else tensor.clone()


def _length_in(tensor: Tensor, most: int) -> Any:
    length = tensor[0].item()
    torch_compat.assume(length >= 0)
    torch_compat.assume(length <= most)
    return length


def _number(value: Any, like: Tensor) -> Tensor:
    return torch.full((1,), value, dtype=like.dtype)
