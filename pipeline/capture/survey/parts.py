"""Finds a config for each chosen part of a model: from the calls that an example makes, or else by guessing."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch

from ...config.user_code import running
from ...errors import Diagnostic, InputError
from ..calls.objects import module_at, part_at
from ..calls.recording import Recording
from ..libraries import network_of
from ..loading import without_gpu
from ..model.module_state import ModuleState
from .findings import Entry, Findings
from .from_calls import describe_calls
from .from_signature import find_inputs


@dataclass
class _Watched:
    stem: str
    path: str
    method: str | None
    recording: Recording
    as_loaded: ModuleState


def record_example(
    owner: Any, example: Callable[[Any], object], stems: Mapping[str, str], found: Findings, made_up: bool = False
) -> dict[str, Findings]:
    """`stems` names the config of each module, by its path. A path may end in a method."""
    watched = [_watch(owner, path, stem) for path, stem in stems.items()]
    _run(owner, example, found, [(each, [each.method or "forward"]) for each in watched])
    # A pipeline calls `vae.decode`, say. Watching every method at once would take `generate` for the model.
    if idle := [each for each in watched if not each.recording.calls and not each.method]:
        _run(owner, example, found, [(each, each.recording.public_methods()) for each in idle])
    parts = {}
    for each in watched:
        if not each.recording.calls:
            name = ".".join(filter(None, [each.path, each.method])) or type(each.recording.module).__name__
            advice = (
                "it must call the object that it is given, with tensors; --module names the parts that it does call"
            )
            raise InputError(Diagnostic(f"the example never calls `{name}`", help=advice))
        for method, calls in each.recording.calls.items():
            part = _findings_for(each.path, method, found)
            try:
                describe_calls(each.recording.module, calls, each.as_loaded, part, made_up)
            except InputError as error:
                raise error.prefixed(f"`{each.path}`: " if each.path else "") from None
            parts[each.stem if len(each.recording.calls) == 1 else f"{each.stem}.{method}".lstrip(".")] = part
    return parts


def guessed_part(owner: Any, path: str, shapes: Mapping[str, Entry], found: Findings) -> Findings:
    """With no example, from the module's signature and layers."""
    path, method = _module_and_method(owner, path)
    part = _findings_for(path, method, found)
    find_inputs(network_of(module_at(owner, path)), shapes, part)
    return part


def _findings_for(path: str, method: str | None, whole: Findings) -> Findings:
    part = copy.deepcopy(whole)
    model = {**part.model, "module": path, "method": method if method != "forward" else None}
    part.model = {key: value for key, value in model.items() if value}
    return part


def _module_and_method(owner: Any, path: str) -> tuple[str, str | None]:
    above, _, last = path.rpartition(".")
    part = part_at(owner, path)
    is_method = callable(part) and not isinstance(part, torch.nn.Module) and hasattr(part, "__self__")
    return (above, last) if is_method else (path, None)


def _watch(owner: Any, path: str, stem: str) -> _Watched:
    path, method = _module_and_method(owner, path)
    module = network_of(module_at(owner, path))
    return _Watched(stem, path, method, Recording(module), ModuleState(module, method or "forward"))


def _run(
    owner: Any, example: Callable[[Any], object], found: Findings, watched: list[tuple[_Watched, list[str]]]
) -> None:
    with ExitStack() as stack, torch.no_grad(), without_gpu():
        for each, methods in watched:
            stack.enter_context(each.recording.watching(methods))
        with running("the example", found.folder):
            example(owner)
