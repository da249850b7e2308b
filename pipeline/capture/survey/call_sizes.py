"""Finds which sizes of recorded calls vary, which vary together, and how far the module lets them go."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from ...config.profile import evaluate
from ..libraries import Hints
from .call_forms import CallsInForm
from .findings import USUAL_RANGES, Entry

Axis = tuple[str, int]
Seen = tuple[int | None, ...]
"""An axis's size on each call, or None where the call left the input out."""
Runs = Callable[[int, Mapping[Axis, int]], bool]
"""Whether the module runs on that call, with some axes at other sizes."""

_ROOM = 4
"""A length may go to this many times the longest that was seen."""
_USUAL_TEXT, _LONGEST_TEXT = 128, 512
_IMAGE_STEP = 32


@dataclass
class CallSizes:
    form: CallsInForm
    runs: Runs
    hints: Hints
    masks: set[str]
    made_up: bool = False
    """The calls' sizes then say nothing of the user's."""
    names: dict[Axis, str] = field(default_factory=dict)
    """The dimension, or the arithmetic on dimensions, of each axis that varies."""
    dims: dict[str, Entry] = field(default_factory=dict)
    constraints: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.growing = set(growing_axes(self.form))
        axes = [(path, axis) for path, tensor in self.form.inputs.items() for axis in range(tensor.ndim)]
        self.seen = {axis: self._seen(axis) for axis in axes}
        self._values: dict[str, Seen] = {}
        calls = list(enumerate(self.form.calls))
        self._call = max(calls, key=lambda each: (each[1].has_values, len(each[1].parts.tensors)))[0]
        for group in self._groups():
            self._name(group)
        self._name_steady_axes()
        for name in self._values:
            self.dims[name] = self._range(name)
        self._limit_growth()

    def shape(self, path: str) -> list[int | str]:
        return [self.names.get((path, axis), size) for axis, size in enumerate(self.form.inputs[path].shape)]

    def size_on(self, call: int, axis: Axis) -> int:
        if (size := self.seen[axis][call]) is not None:
            return size
        return int(evaluate(self.shape(axis[0])[axis[1]], self._sizes_on(call)))

    def _seen(self, axis: Axis) -> Seen:
        return tuple(size_seen(self.form, call, axis, self.growing) for call in range(len(self.form.calls)))

    def _groups(self) -> list[list[Axis]]:
        """Axes that always had one size. Terms come before their sums, and a tensor's two sides stay apart."""
        groups: dict[object, list[Axis]] = {}
        for (path, axis), seen in self.seen.items():
            if len(set(seen) - {None}) > 1 or None in seen:
                twins = sum(self.seen[path, other] == seen for other in range(1, axis))
                groups.setdefault((seen, (path, axis) in self.growing, axis == 0, twins), []).append((path, axis))

        def order(group: list[Axis]) -> tuple[bool, bool, bool, int]:
            seen = self.seen[group[0]]
            return None in seen, group[0] not in self.growing, group[0][1] > 0, sum(filter(None, seen))

        return sorted(groups.values(), key=order)

    def _name(self, group: list[Axis]) -> None:
        seen = self.seen[group[0]]
        relation = next((each for each in self._relations(seen) if self._fits(each, seen)), None)
        if group[0] in self.growing and relation not in self._values:
            relation = None
        if relation is None and len(set(seen) - {None}) == 1:
            return
        if relation is None or (None not in seen and self._varies_alone(group)):
            relation = self._new_dimension(group)
        self.names |= dict.fromkeys(group, relation)

    def _relations(self, seen: Seen) -> Iterator[str]:
        yield from self._values
        yield from (f"{one}+{other}" for one, other in itertools.combinations(self._values, 2))
        call = max(range(len(seen)), key=lambda index: seen[index] or 0)
        for name, values in self._values.items() if len(set(seen) - {None}) > 1 else ():
            size, term = seen[call] or 0, values[call] or 0
            if 0 < term < size:
                yield from (f"{name}*{size // term}", f"{name}+{size - term}")

    def _fits(self, relation: str, seen: Seen) -> bool:
        return all(size in (None, evaluate(relation, self._sizes_on(call))) for call, size in enumerate(seen))

    def _sizes_on(self, call: int) -> dict[str, int]:
        """A dimension that the call does not show is at the first size that it had."""
        shown = {name: (seen[call], *seen) for name, seen in self._values.items()}
        return {name: next(size for size in seen if size is not None) for name, seen in shown.items()}

    def _varies_alone(self, group: list[Axis]) -> bool:
        """A few calls can make two sizes look related. A mask is not tried, since models cut one to length."""
        if any(path in self.masks or path in self.form.state for path, _ in group):
            return False
        seen = self.seen[group[0]]
        other = next(size for size in seen if size is not None and size != seen[self._call])
        now = seen[self._call] or 0
        return min(other, now) > 1 and self.runs(self._call, dict.fromkeys(group, other))

    def _new_dimension(self, group: list[Axis]) -> str:
        (path, axis), taken = group[0], self._values
        rank = self.form.inputs[path].ndim
        if group[0] in self.growing:
            stem = "past"
        elif axis == 0:
            stem = "batch"
        elif rank >= 4 and axis >= 2:
            stem = ("depth", "height", "width")[max(axis - rank, -3)]
        else:
            stem = "new" if self.growing and self._is_growth(self.seen[group[0]]) else "length"
        name = next(name for name in (stem, *(f"{stem}{n}" for n in range(2, 99))) if name not in taken)
        taken[name] = self.seen[group[0]]
        return name

    def _is_growth(self, seen: Seen) -> bool:
        path, axis = min(self.growing)
        after = [call.results[self.form.state[path]].shape[axis] for call in self.form.calls]
        return all(
            size == end - (start or 0) for size, start, end in zip(seen, self.seen[path, axis], after, strict=True)
        )

    def _name_steady_axes(self) -> None:
        """A batch, and the length of a text, will vary in use though they did not in the example."""
        steady = {axis: seen[self._call] or 0 for axis, seen in self.seen.items() if axis not in self.names}
        first = next((path for path, tensor in self.form.inputs.items() if tensor.ndim > 1), None)
        for axis in [(first or "", 0), *((path, 1) for path in self.form.inputs if self._is_text(path))]:
            if axis in steady and axis not in self.names:
                alike = [other for other, size in steady.items() if size == steady[axis] and other not in self.names]
                for group in ([other for other in alike if other[1] == axis[1]], alike):
                    if all(path in self.masks for path, _ in group):  # a mask that nothing reads
                        continue
                    if self.runs(self._call, dict.fromkeys(group, 2 if steady[axis] != 2 else 3)):
                        self.names |= dict.fromkeys(group, self._new_dimension([axis]))
                        break

    def _is_text(self, path: str) -> bool:
        tensor = self.form.inputs[path]
        return tensor.ndim == 2 and not tensor.is_floating_point()

    def _runs_at(self, **sizes: int) -> bool:
        """The batch is as small as it was seen, to keep the trial quick."""
        smallest = {
            name: min(filter(None, values)) for name, values in self._values.items() if name.startswith("batch")
        }
        at = self._sizes_on(self._call) | smallest | sizes
        return self.runs(self._call, {axis: int(evaluate(size, at)) for axis, size in self.names.items()})

    def _range(self, name: str) -> Entry:
        seen = [size for size in self._values[name] if size is not None]
        least, usual, most = min(seen), statistics.mode(seen), max(seen)
        if name.startswith("past"):
            return {"min": least, "opt": statistics.median_high(seen), "max": most}
        between = {least + 1, most - 1} if most - least > 1 else set()
        if name.startswith(("depth", "height", "width")) or not all(self._runs_at(**{name: n}) for n in between):
            return {"min": least, "opt": usual, "max": most, "step": self._step(name, seen)}
        least = 1 if least == 1 or self._runs_at(**{name: 1}) else least
        if name.startswith("batch"):
            return {"min": least, "opt": usual, "max": self._largest(name, most, USUAL_RANGES["batch"]["max"])}
        if name.startswith("new"):
            return {"min": least, "opt": usual, "max": most}
        is_text = any(self._is_text(path) for (path, _), size in self.names.items() if size == name)
        most = self._largest(name, most, self._longest(self.hints.longest_text, most) if is_text else _ROOM * most)
        return {"min": least, "opt": min(_USUAL_TEXT, most) if self.made_up and is_text else usual, "max": most}

    def _longest(self, stated: int | None, seen: int) -> int:
        """Of a text."""
        if stated and seen <= stated:
            return stated
        return max(_ROOM * seen, _LONGEST_TEXT if self.made_up else _USUAL_TEXT)

    def _step(self, name: str, seen: list[int]) -> int:
        """That of the sizes seen, or the usual one of images where it is finer and the module takes it."""
        step = math.gcd(*seen)
        finer = math.gcd(step, _IMAGE_STEP)
        return finer if finer == _IMAGE_STEP < step and self._runs_at(**{name: min(seen) + finer}) else step

    def _largest(self, name: str, known: int, wished: int, **others: int) -> int:
        """By bisection, since a table of positions may end sooner."""
        if wished <= known or self._runs_at(**{name: wished}, **others):
            return max(known, wished)
        while wished - known > 1:
            middle = (known + wished) // 2
            known, wished = (middle, wished) if self._runs_at(**{name: middle}, **others) else (known, middle)
        return known

    def _limit_growth(self) -> None:
        """Prefill and decode share one limit."""
        for past in [name for name in self.dims if name.startswith("past")]:
            new = next((name for name in self.dims if name.startswith("new")), None)
            step = self.dims[new]["min"] if new else 1
            known = max(self._values[past][call] or 0 for call in range(len(self.form.calls)))
            stated = self._longest(self.hints.longest_generation, known + step)
            most = self._largest(past, known, stated - step, **({new: step} if new else {}))
            self.dims[past] |= {"max": most} | ({"opt": min(_USUAL_TEXT, most // 2)} if self.made_up else {})
            if new and "step" not in self.dims[new]:
                total = max(most + step, self.dims[new]["max"])
                self.dims[new]["max"] = total - self.dims[past]["min"]
                self.constraints.append(f"{past} + {new} <= {total}")


def growing_axes(form: CallsInForm) -> Iterator[Axis]:
    for path, result in form.state.items():
        pairs = [(c.parts.tensors[path].shape, c.results[result].shape) for c in form.calls if path in c.parts.tensors]
        yield from ((path, axis) for axis in range(len(pairs[0][0])) if any(a[axis] != b[axis] for a, b in pairs))


def size_seen(form: CallsInForm, call: int, axis: Axis, growing: set[Axis]) -> int | None:
    """State that a call was not given is empty, or as large as the state that it left."""
    (path, index), made = axis, form.calls[call]
    if path in made.parts.tensors:
        return made.parts.tensors[path].shape[index]
    if path in form.state:
        return 0 if axis in growing else made.results[form.state[path]].shape[index]
    return None
