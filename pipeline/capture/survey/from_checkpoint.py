"""Reads the factory's arguments, and the size of the images, off a checkpoint."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from ...config.files import weight_files
from ...config.user_code import resolve
from ...errors import Diagnostic, InputError
from ..calls.objects import outermost_module
from ..loading import load_model, without_gpu
from ..loading.checkpoint import entries_of, nested_values, read_contents, read_state_dicts
from ..loading.formats import ModelFile
from ..loading.matching import shape_of, weight_sets
from ..loading.model import load_owner
from ..loading.weights import SeveralFit
from .findings import Entry, Findings

_MAX_TRIES = 12
_CLASS_COUNT = re.compile(r"nc|(n|num|nb)_?(class(es)?|labels)|classes")
_IMAGE_SIZE = re.compile(r"imgsz|(img|image|input|crop|train)_?(size|shape|resolution)|resolution", re.IGNORECASE)


def load_as_trained(found: Findings, modules: Sequence[str] = ()) -> tuple[Any, list[Diagnostic]]:
    """Gives what the factory makes, which with `modules` need be no module itself."""
    if modules:
        found.model["module"] = modules[0]
    owner, warnings = _load_fitting(found)
    if "weights" in found.model and len({id(outermost_module(owner, path)) for path in modules}) > 1:
        message = "--weights cannot fill several modules that no one module holds"
        raise InputError(Diagnostic(message, help="load them in the factory, or run init for each --module"))
    return owner, warnings


def _load_fitting(found: Findings) -> tuple[Any, list[Diagnostic]]:
    """Adds to `found.model` whatever makes the checkpoint fit."""
    try:
        return _load_choosing(found)
    except InputError:
        if not (found.model.get("factory") and found.model.get("weights")):
            raise
        given = found.model.get("kwargs", {})
        for _, guess in zip(range(_MAX_TRIES), _guesses(found, given), strict=False):
            found.model["kwargs"] = {**guess, **given}
            with suppress(InputError):
                loaded = _load_choosing(found)
                found.remarks["kwargs"] = f"{', '.join(guess)}: read off the checkpoint"
                return loaded
        raise


def _load_choosing(found: Findings) -> tuple[Any, list[Diagnostic]]:
    try:
        return load_owner(found.config())
    except SeveralFit as choice:
        chosen = next((label for label in choice.labels if "ema" in label.lower()), choice.labels[0])
        found.model["weights_key"] = chosen
        found.remarks["weights_key"] = f"or {', '.join(label for label in choice.labels if label != chosen)}"
        found.doubts.append(f"{', '.join(choice.labels)} all fit the model: `weights_key` takes {chosen}")
        return load_owner(found.config())


def stated_image_size(found: Findings) -> tuple[int, int] | None:
    """One side, two, or the channels and two, among the settings that training stored."""
    for file in [ModelFile(path, None) for path in weight_files(found.config())[:1]]:
        for _, holder in nested_values(read_contents(file, file.kind())):
            for key, value in entries_of(holder).items():
                sides = list(value[-2:]) if isinstance(value, (list, tuple)) else [value]
                if _IMAGE_SIZE.fullmatch(str(key)) and sides and all(type(n) is int and 8 <= n <= 8192 for n in sides):
                    return sides[0], sides[-1]
    return None


def _guesses(found: Findings, given: Entry) -> Iterator[Entry]:
    """The settings that training stored, then the sizes that the tensors have."""
    config = found.config()
    shards = [ModelFile(path, None) for path in weight_files(config)]
    with without_gpu():
        factory = resolve(found.model["factory"], found.folder)
    try:
        defaults = {p.name: p.default for p in inspect.signature(factory).parameters.values() if p.name not in given}
    except (TypeError, ValueError):
        return
    stored = {
        key: value
        for _, holder in nested_values(read_contents(shards[0], shards[0].kind()))
        for key, value in entries_of(holder).items()
        if key in defaults and _is_plain(value) and value != defaults[key]
    }
    if stored:
        yield stored
    try:
        bare = load_model(replace(found, model={**found.model, "weights": None, "kwargs": given}).config()).model
    except InputError:
        return
    if isinstance(bare, torch.nn.Module):
        wanted = bare.state_dict(keep_vars=True)
        saved = weight_sets(read_state_dicts(shards), wanted)[0].state
        pairs = [(shape_of(wanted[key]) or [], shape_of(saved[key]) or []) for key in wanted if key in saved]
        changes = {old: new for ours, theirs in pairs for old, new in zip(ours, theirs, strict=False) if old != new}
        sized = {name: changes[size] for name, size in defaults.items() if type(size) is int and size in changes}
        yield from [sized] if sized else []
        yield from ({name: size} for name, size in sized.items() if len(sized) > 1)
        # The number of classes may default to None, or go through **kwargs, where no signature shows it.
        counts = [*filter(_CLASS_COUNT.fullmatch, defaults), "num_classes", "num_labels"]
        yield from ({name: size} for size in list(changes.values())[-1:] for name in dict.fromkeys(counts))


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, (list, tuple)) else isinstance(value, (int, float, str))
