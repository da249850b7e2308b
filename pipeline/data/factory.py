"""Batches from a Python callable."""

from __future__ import annotations

import itertools
import random
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..config import Config
from ..config.user_code import resolve, running
from ..graph.arrays import Array, Feed
from .fitting import BadData, calls
from .frames import as_frames

_MISSING = object()


class _OwnRandomness:
    """Seeds the global generators while the user's code runs, so that every pass over the data is the same."""

    def __init__(self) -> None:
        self._states: dict[str, Any] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        generators: dict[str, tuple[Any, Any, Any]] = {
            "python": (random.getstate, random.setstate, random.seed),
            "numpy": (np.random.get_state, np.random.set_state, np.random.seed),
        }
        if torch := sys.modules.get("torch"):
            generators["torch"] = (torch.get_rng_state, torch.set_rng_state, torch.default_generator.manual_seed)
        outer = {name: read() for name, (read, _, _) in generators.items()}
        for name, (_, write, seed) in generators.items():
            write(self._states[name]) if name in self._states else seed(0)
        try:
            yield
        finally:
            for name, (read, write, _) in generators.items():
                self._states[name] = read()
                write(outer[name])


def factory_batches(config: Config) -> Iterator[Feed]:
    assert config.data and config.data.factory
    name, where, randomness = config.data.factory, config.where("data", "factory"), _OwnRandomness()
    made = resolve(name, config.folder, where)
    with running(name, config.folder, where), randomness.active():
        made = made(*config.data.args, **config.data.kwargs) if callable(made) else made
        one_item = isinstance(made, Mapping) or hasattr(made, "shape")
        items = (
            iter([made] if one_item else made) if isinstance(made, Iterable) or hasattr(made, "__getitem__") else None
        )
    if items is None:
        raise BadData(f"{name} returned {type(made).__name__}", "it must yield batches, or return a list or a loader")
    for number in itertools.count(1):
        with running(name, config.folder, where), randomness.active():
            item = next(items, _MISSING)
        if item is _MISSING:
            if number == 1:
                raise BadData(f"{name} yielded no batches")
            return
        source = f"batch {number} of {name}"
        arrays = _named(item, [spec.name for spec in config.profile.inputs], source)
        yield from calls(as_frames(arrays, config.preprocess, source), config.profile, source, config.data.allow_nan)


def _named(item: Any, names: list[str], source: str) -> Feed:
    """A dict is matched by name and a tuple by order. What is left over, such as labels, is ignored."""
    parts = list(item) if isinstance(item, (tuple, list)) else [item]
    arguments = list(dict.fromkeys(name.partition(".")[0] for name in names))
    readings = [
        item._asdict() if hasattr(item, "_asdict") else None,
        parts[0] if parts and isinstance(parts[0], Mapping) else None,
        dict(zip(arguments, parts, strict=False)),
        dict(zip(names, parts, strict=False)),
    ]
    for reading in readings:
        found = {name: _look_up(reading, name) for name in names}
        if not any(value is _MISSING or isinstance(value, Mapping) for value in found.values()):
            return {name: _as_array(value, f"`{name}` in {source}") for name, value in found.items()}
    held = f"has the keys {', '.join(map(str, item))}" if isinstance(item, Mapping) else f"holds {len(parts)} value(s)"
    advice = "yield a dict named after the inputs, or a tuple in their order"
    raise BadData(f"{source} {held}, but the inputs are {', '.join(names)}", advice)


def _look_up(container: Any, path: str) -> Any:
    if isinstance(container, (tuple, list)):
        container = {str(index): value for index, value in enumerate(container)}
    if not isinstance(container, Mapping):
        return _MISSING
    if path in container:
        return container[path]
    first, _, rest = path.partition(".")
    return _look_up(container[first], rest) if rest and first in container else _MISSING


def _as_array(value: Any, subject: str) -> Array:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy()
    try:
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise BadData(f"{subject} is not an array: {error}") from None
