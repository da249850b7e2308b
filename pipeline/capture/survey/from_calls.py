"""Works a config out from the calls that a program really made, and proves it by making them again."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import torch

from ...checks.compare import compare_arrays, peak_of
from ...config.code_files import installed_path
from ...errors import Diagnostic, InputError
from ...graph.arrays import Array, Feed
from .. import libraries
from ..calls.parts import as_stored
from ..calls.recording import Call
from ..model.module_state import ModuleState
from ..model.output_names import OutputPath, choose_outputs, dotted
from ..model.wrapped import to_array
from .call_forms import CallsInForm, common_form, varying_numbers
from .call_meanings import mask_kinds, meaning_of
from .call_sizes import Axis, CallSizes
from .findings import Findings
from .meanings import LENGTHS
from .repeating import note_state_and_noise
from .trial import Trial

_DATA_BYTES = 128 << 20


def describe_calls(
    module: torch.nn.Module, calls: list[Call], as_loaded: ModuleState, found: Findings, made_up: bool = False
) -> None:
    trial = Trial(module, found)
    form = _form_that_repeats(calls, trial, as_loaded)
    kinds = mask_kinds(form, trial.tables)
    tables, results = dict(trial.tables), trial.results
    sizes = CallSizes(form, partial(_runs, form, kinds, trial), trial.hints, set(kinds), made_up)
    found.dims = dict(sorted(sizes.dims.items()))
    found.inputs = {path: meaning_of(path, form, sizes, kinds, tables) for path in form.inputs}
    found.settings |= {"constraints": sizes.constraints} if sizes.constraints else {}
    if form.state:
        following = {result: f"next_{path}" for path, result in form.state.items()}
        found.settings["outputs"] = _outputs(results, following, form)
        found.settings["state"] = {path: following[result] for path, result in form.state.items()}
    found.calls = _data(form, sizes, kinds)


def _outputs(results: dict[OutputPath, torch.Tensor], following: dict[str, str], form: CallsInForm) -> dict[str, str]:
    """A library's decoder also returns the encoder's result, and keys from it that every call works out again."""
    holders = {path[:1] for path in results if dotted(path) in following}
    is_cache = any(libraries.is_cache(kind) for kind in form.types.values())
    names = choose_outputs(list(results), None, form.inputs)
    needless = [path for path in results if path[:1] in holders or dotted(path) in form.calls[-1].passed_on]
    kept = [path for path in results if dotted(path) in following or not (is_cache and path in needless)]
    return {dotted(path) or "0": following.get(dotted(path), names[path]) for path in kept}


def _form_that_repeats(calls: list[Call], trial: Trial, as_loaded: ModuleState) -> CallsInForm:
    """The plainest: a list serves for a tuple unless the module tells them apart."""
    found, failure = trial.found, None
    doubts = list(found.doubts)
    for numbers_vary in (True, False) if varying_numbers(calls) else (False,):
        found.doubts[:] = doubts
        form = common_form(calls, trial.model, found, numbers_vary)
        for types in ({path: kind for path, kind in form.types.items() if kind is not tuple}, form.types):
            trial.types = types
            stated = {
                "call": as_stored(form.constants),
                "types": {p: _name_of(k, found.folder) for p, k in types.items()},
            }
            found.model = {key: value for key, value in (found.model | stated).items() if value}
            as_loaded.restore()
            if (failure := _why_not_repeated(form, trial, as_loaded)) is None:
                return form
    assert failure
    raise failure


def _why_not_repeated(form: CallsInForm, trial: Trial, as_loaded: ModuleState) -> InputError | None:
    call = max(form.calls, key=lambda call: (call.has_values, len(call.parts.tensors)))
    if not call.has_values:
        return InputError("the example's calls are too large to keep: make it call the module on less")
    feed = {path: to_array(call.parts.tensors[path]) for path in form.inputs if path in call.parts.tensors}
    if error := trial.call(feed):
        reason = error.diagnostics[0]
        message = f"the recorded call cannot be made again from its tensors and constants: {reason.message}"
        return InputError(Diagnostic(message, reason.where, help="record the modules inside this one, with --module"))
    again = {dotted(path): to_array(tensor) for path, tensor in trial.results.items()}
    if not form.state:
        note_state_and_noise(feed, trial, as_loaded)
    elif trial.changes(feed, feed):
        trial.found.note_noise()
    for path, tensor in {} if trial.found.settings.keys() & {"state", "export"} else call.results.items():
        want = to_array(tensor)
        if path not in again or compare_arrays(again[path], want, peak_of(want)).problem:
            message = f"the recorded call gives another `{path or 'result'}` when it is made again from its arguments"
            advice = "something besides them takes part, such as a hook or a setting that the example changes"
            return InputError(Diagnostic(message, help=advice))
    return None


def _name_of(kind: type, folder: Path) -> str:
    if "<locals>" in kind.__qualname__:
        message = f"an argument is a {kind.__name__}, which is defined inside a function, where a config cannot name it"
        raise InputError(Diagnostic(message, help="move the class to the top of its file"))
    file = getattr(inspect.getmodule(kind), "__file__", None)
    is_own = file and not installed_path(file) and kind.__module__.partition(".")[0] not in sys.stdlib_module_names
    return (
        f"{Path(os.path.relpath(file, folder)).as_posix() if file and is_own else kind.__module__}:{kind.__qualname__}"
    )


def _feed(form: CallsInForm, kinds: Mapping[str, str], call: int, shapes: Mapping[str, list[int]]) -> Feed:
    """The call's own values, repeated or cut to these shapes."""
    feed = {}
    for path, shape in shapes.items():
        given = form.calls[call].parts.tensors.get(path)
        if given is None or not given.numel():
            feed[path] = np.full(
                shape, kinds.get(path) == "mask", to_array(torch.empty(0, dtype=form.inputs[path].dtype)).dtype
            )
        else:
            feed[path] = _resized(to_array(given), shape)
    return feed


def _resized(array: Array, shape: list[int]) -> Array:
    for axis, size in enumerate(shape):
        array = array if size == array.shape[axis] else array.take(range(size), axis, mode="wrap")
    return array


def _runs(form: CallsInForm, kinds: Mapping[str, str], trial: Trial, call: int, sizes: Mapping[Axis, int]) -> bool:
    tensors = form.inputs | form.calls[call].parts.tensors
    shapes = {path: [sizes.get((path, axis), size) for axis, size in enumerate(x.shape)] for path, x in tensors.items()}
    feed = _feed(form, kinds, call, shapes)
    for path in form.inputs:  # lengths cannot be longer than what they measure
        if LENGTHS.search(path) and feed[path].dtype.kind == "i" and sizes:
            feed[path] = np.minimum(feed[path], max(1, min(sizes.values())))
    return trial.call(feed) is None


def _data(form: CallsInForm, sizes: CallSizes, kinds: Mapping[str, str]) -> list[Feed]:
    """Without the state, which the checks carry from call to call."""
    feeds: list[Feed] = []
    room = _DATA_BYTES
    for index, call in enumerate(form.calls):
        if not call.has_values or room <= 0:
            break
        paths = [path for path in form.inputs if path not in form.state]
        shapes = {p: [sizes.size_on(index, (p, axis)) for axis in range(form.inputs[p].ndim)] for p in paths}
        feeds.append(_feed(form, kinds, index, shapes))
        room -= sum(array.nbytes for array in feeds[-1].values())
    return feeds
