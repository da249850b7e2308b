"""Finds the model's own keys in a checkpoint, behind whatever prefixes and spellings training left on them."""

from __future__ import annotations

import re
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from .. import torch_compat
from .checkpoint import StateDict

_WRAPPERS = {"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
_PREFIXES_TRIED = 16


@dataclass(frozen=True)
class WeightSet:
    """One set of weights in a checkpoint, under the model's names."""

    path: str
    prefix: str
    state: OrderedDict[str, Any]
    outside: tuple[str, ...]
    """Keys of the same state dict that lack the prefix."""
    score: tuple[int, int]
    """How many of the model's keys it has, and how many of those in the right shape."""

    @property
    def label(self) -> str:
        """What `model.weights_key` calls it."""
        return f"{self.path}.{self.prefix}".strip(".") or "."


def is_optional(key: str) -> bool:
    """A counter that only training reads, and that older checkpoints lack."""
    return key.endswith("num_batches_tracked")


def is_weight(key: str, value: Any) -> bool:
    return isinstance(value, torch.Tensor) or key.endswith(("_extra_state", "_packed_params", "_packed_params.dtype"))


def shape_of(value: Any) -> list[int] | None:
    return list(value.shape) if isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value) else None


def weight_sets(state_dicts: Mapping[str, StateDict], wanted: StateDict) -> list[WeightSet]:
    """The best first. `wanted` is the model's state dict, with `keep_vars`."""
    found = [each for path, state in state_dicts.items() for each in _weight_sets_in(path, state, wanted)]
    return sorted(found, key=lambda weight_set: (weight_set.score, len(weight_set.state)), reverse=True)


def plain_key(key: str) -> str:
    """The key with no wrapper modules in it, and with weight norm in its older spelling."""
    *modules, last = key.split(".")
    key = ".".join([*(name for name in modules if name not in _WRAPPERS), last])
    return re.sub(r"\bparametrizations\.(\w+)\.original([01])$", lambda m: f"{m[1]}_{'gv'[int(m[2])]}", key)


def _by_plain_key(keys: Iterable[str]) -> dict[str, str] | None:
    """None where two keys would merge: there a wrapper's name is a real module's."""
    listed = list(keys)
    by_plain = {plain_key(key): key for key in listed}
    return by_plain if len(by_plain) == len(listed) else None


def _tails(key: str) -> Iterator[tuple[str, str]]:
    for start in (0, *(dot.end() for dot in re.finditer(r"\.", key))):
        yield key[:start], key[start:]


def _weight_sets_in(path: str, state: StateDict, wanted: StateDict) -> Iterator[WeightSet]:
    weights = [key for key, value in state.items() if is_weight(key, value)]
    theirs, ours = _by_plain_key(weights), _by_plain_key(wanted)
    if theirs is None or ours is None:
        theirs, ours = {key: key for key in weights}, {key: key for key in wanted}
    stems = {_stem(key) for key in ours}
    votes = Counter(prefix for key in theirs for prefix, tail in _tails(key) if _stem(tail) in stems)
    for prefix in dict.fromkeys(["", *(prefix for prefix, _ in votes.most_common(_PREFIXES_TRIED))]):
        inside = {plain.removeprefix(prefix): key for plain, key in theirs.items() if plain.startswith(prefix)}
        added = _added_prefix(inside, ours) if not prefix else ""
        named = {added + plain: key for plain, key in inside.items()}
        values = _respelt({plain: state[key] for plain, key in named.items()}, ours, wanted)
        renamed = OrderedDict((ours.get(plain, plain), value) for plain, value in values.items())
        _fill_tied(renamed, wanted)
        new_names = {key: ours.get(plain, plain) for plain, key in named.items()}
        torch_compat.set_module_versions(renamed, _versions(state, new_names))
        present = [key for key in wanted if key in renamed and not is_optional(key)]
        shaped = sum(shape_of(renamed[key]) == shape_of(wanted[key]) for key in present)
        outside = tuple(plain for plain in theirs if not plain.startswith(prefix))
        yield WeightSet(path, prefix, renamed, outside, (len(present), shaped))


def _stem(key: str) -> str:
    return re.sub("_[gv]$", "", key)


def _added_prefix(theirs: Mapping[str, str], ours: Mapping[str, str]) -> str:
    """Where the model is a wrapper around the one that was trained, the name that it keeps that one under."""
    votes = Counter(prefix for key in ours for prefix, tail in _tails(key) if tail in theirs)
    best = votes.most_common(1)
    return best[0][0] if best and best[0][1] > votes[""] else ""


def _norm_like(direction: torch.Tensor, magnitude: torch.Tensor) -> torch.Tensor:
    axes = [axis for axis in range(direction.ndim) if magnitude.ndim == 0 or magnitude.shape[axis] == 1]
    norm = direction.square().sum(axes, keepdim=True).sqrt() if axes else direction.abs()
    return norm.squeeze() if magnitude.ndim == 0 else norm


def _respelt(values: dict[str, Any], ours: Mapping[str, str], wanted: StateDict) -> dict[str, Any]:
    """Folds weight norm where only the checkpoint has it, and unfolds it where only the model has."""
    for key in list(values):
        stem, g, v = _stem(key), f"{_stem(key)}_g", f"{_stem(key)}_v"
        if key == g and v in values and stem in ours and g not in ours and stem not in values:
            magnitude, direction = values[g].float(), values[v].float()
            if magnitude.ndim == 0 or (magnitude.ndim == direction.ndim and _broadcasts(magnitude, direction)):
                del values[g], values[v]
                values[stem] = direction * (magnitude / _norm_like(direction, magnitude))
        elif key == stem and stem not in ours and {g, v} <= ours.keys() and g not in values:
            values[v] = values.pop(key).float()
            if shape_of(values[v]) == shape_of(wanted[ours[v]]):
                values[g] = _norm_like(values[v], wanted[ours[g]])
    return values


def _broadcasts(small: torch.Tensor, large: torch.Tensor) -> bool:
    return all(size in (1, full) for size, full in zip(small.shape, large.shape, strict=True))


def _fill_tied(state: dict[str, Any], wanted: StateDict) -> None:
    """safetensors stores a tied weight under one of its names only."""
    names: defaultdict[int, list[str]] = defaultdict(list)
    for key, value in wanted.items():
        if isinstance(value, torch.Tensor):
            names[id(value)].append(key)
    for tied in names.values():
        if stored := next((key for key in tied if key in state), None):
            state.update({key: state[stored] for key in tied if key not in state})


def _versions(state: StateDict, new_names: Mapping[str, str]) -> dict[str, Any]:
    """Each module's saved version, which its loading hook reads to upgrade old keys, under the module's new name."""
    saved = torch_compat.module_versions(state)
    versions: dict[str, Any] = {}
    for old, new in new_names.items() if isinstance(saved, dict) else ():
        while old and new:
            old, new = old.rpartition(".")[0], new.rpartition(".")[0]
            if saved and isinstance(saved.get(old), dict):
                versions.setdefault(new, saved[old])
    return versions
