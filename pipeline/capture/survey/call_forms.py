"""Finds the one form of a module's recorded calls: its inputs, constants and state."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import torch

from ...errors import Diagnostic, InputError
from .. import libraries
from ..calls.parts import Parts, argument_of, as_stored, is_plain, is_within, parts_of
from ..calls.recording import Call
from .findings import Findings


@dataclass
class CallsInForm:
    calls: list[Call]
    inputs: dict[str, torch.Tensor]
    """An example of each."""
    constants: dict[str, Any]
    types: dict[str, type]
    state: dict[str, str]
    """Each input that is fed by a result, with that result's path."""


def common_form(calls: list[Call], module: torch.nn.Module, found: Findings, numbers_vary: bool) -> CallsInForm:
    """With `numbers_vary`, a number that differs between calls becomes an input. Else it makes another form."""
    state = _state_of(calls, found)
    calls = _with_numbers_as_tensors(calls) if numbers_vary else calls
    forms = Counter(_form_of(call.parts, state) for call in calls)
    usual = forms.most_common(1)[0][0]
    kept = [call for call in calls if _form_of(call.parts, state) == usual]
    # Some calls leave out a mask or the state, and the order is that of one which has them.
    fullest = sorted(kept, key=lambda call: (not call.has_values, -len(call.parts.tensors)))
    inputs: dict[str, torch.Tensor] = {}
    for call in fullest:
        inputs |= {path: tensor for path, tensor in call.parts.tensors.items() if path not in inputs}
    constants = _constants_of(fullest[0].parts, state)
    for call in (call for call in calls if _form_of(call.parts, state) != usual and call.arguments):
        library_call = libraries.usual_call(module, call.arguments, set(map(argument_of, inputs)))
        other = _form_of(parts_of(library_call.arguments), state)
        if differing := sorted({path for path, _ in other ^ usual} - set(library_call.free)):
            found.doubts.append(
                f"{len(calls) - len(kept)} of {len(calls)} calls differ from the others in `{differing[0]}`: "
                "an engine has one form, so `attach` refuses those"
            )
            break
    if opaque := [path for path, value in constants.items() if not is_plain(value)]:
        message = f"the argument `{opaque[0]}` is {as_stored(constants[opaque[0]])}, which a config cannot state"
        raise InputError(Diagnostic(message, help="record the modules inside this one, with --module"))
    if changed := [path for call in kept for path in call.changed if "." in path or path in state]:
        message = f"the call changes its argument `{changed[0]}` and does not return it, which an engine cannot do"
        raise InputError(Diagnostic(message, help="return the new value, and pass that to the next call"))
    if changed := [path for call in kept for path in call.changed]:
        found.doubts.append(f"the call writes to `{changed[0]}`, and an engine leaves its inputs as they are")
    types = {path: kind for call in fullest for path, kind in call.parts.types.items()}
    types = {path: kind for path, kind in types.items() if any(is_within(each, path) for each in (*inputs, *constants))}
    return CallsInForm(kept, inputs, constants, types, {path: state[path] for path in inputs if path in state})


def may_be_left_out(path: str) -> bool:
    return "mask" in path.lower()


def _form_of(parts: Parts, state: dict[str, str]) -> frozenset[tuple[str, Any]]:
    tensors = {path: x for path, x in parts.tensors.items() if path not in state and not may_be_left_out(path)}
    kinds = [(path, (x.ndim, x.dtype)) for path, x in tensors.items()]
    return frozenset([*kinds, *((path, repr(as_stored(x))) for path, x in _constants_of(parts, state).items())])


def _constants_of(parts: Parts, state: dict[str, str]) -> dict[str, Any]:
    """None, or an empty cache, is state that has yet to begin."""
    return {path: x for path, x in parts.constants.items() if not any(is_within(each, path) for each in state)}


def _state_of(calls: list[Call], found: Findings) -> dict[str, str]:
    """An engine's state starts empty or at zero."""
    pairs = Counter(pair for call in calls for pair in call.fed_by.items() if pair[1] not in call.passed_on)
    fed = dict(reversed([pair for pair, _ in pairs.most_common()]))
    starts = {path: next(call for call in calls if path in call.parts.tensors) for path in fed}
    if given := [path for path, call in starts.items() if path not in call.fed_by and call.parts.tensors[path].any()]:
        found.doubts.append(
            f"`{given[0]}` comes from the call before, but its first value is the caller's: it is no state"
        )
    state = {path: result for path, result in fed.items() if path not in given}
    return {} if calls[0].parts.tensors.keys() <= state.keys() or len(set(state.values())) < len(state) else state


def varying_numbers(calls: list[Call]) -> list[str]:
    numbers: dict[str, set[Any]] = {}
    for call in calls:
        for path, value in call.parts.constants.items():
            if type(value) in (int, float):
                numbers.setdefault(path, set()).add(value)
    everywhere = [path for path in numbers if all(path in (*c.parts.constants, *c.parts.tensors) for c in calls)]
    return [path for path in everywhere if len(numbers[path]) > 1]


def _with_numbers_as_tensors(calls: list[Call]) -> list[Call]:
    paths = varying_numbers(calls)
    floats = {path for call in calls for path in paths if isinstance(call.parts.constants.get(path), float)}

    def converted(parts: Parts) -> Parts:
        numbers = {path: parts.constants[path] for path in paths if type(parts.constants.get(path)) in (int, float)}
        tensors = {path: torch.tensor(float(x) if path in floats else x) for path, x in numbers.items()}
        constants = {path: value for path, value in parts.constants.items() if path not in numbers}
        return Parts(parts.tensors | tensors, constants, parts.types)

    return [replace(call, parts=converted(call.parts)) for call in calls]
