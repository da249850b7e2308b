"""Loads a checkpoint into a model, strictly."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

import torch

from ...config import Config
from ...config.files import weight_files
from ...config.user_code import running
from ...errors import Diagnostic, InputError
from .checkpoint import StateDict, nested_values, read_state_dicts
from .formats import ModelFile
from .inert_pickle import Inert
from .matching import WeightSet, is_optional, shape_of, weight_sets

# Counters that weight averaging and FLOP profilers leave among the weights.
_LEFTOVERS = ("n_averaged", "total_ops", "total_params", "*.total_ops", "*.total_params", "*.num_batches_tracked")
_LISTED = 8


class SeveralFit(InputError):
    """A file holds several sets of weights. `labels` are the values that `model.weights_key` may take."""

    labels: tuple[str, ...] = ()


def load_weights(model: torch.nn.Module, config: Config) -> list[Diagnostic]:
    """Returns the warnings."""
    shards = [ModelFile(path, config.where("model", "weights")) for path in weight_files(config)]
    wanted = model.state_dict(keep_vars=True)
    ranked = weight_sets(read_state_dicts(shards), wanted)
    chosen = _named(ranked, config) if config.model.weights_key else ranked
    best = chosen[0]
    rivals = [other for other in ranked if other.score == best.score and other is not best and best.score[0]]
    inner_sets = tuple(other.prefix for other in rivals if other.path == best.path and not best.prefix)
    for key in [key for key in best.state if key not in wanted]:
        if key.startswith(inner_sets) or _is_ignored(key, best, model, config):
            del best.state[key]
    if faults := list(_load(model, best, wanted, config)):
        raise InputError(*faults)
    if best.score[0] and len(labels := [other.label for other in chosen if other.score == best.score]) > 1:
        raise several_fit(shards[0], labels, "sets of weights that fit the model")
    return list(_warnings(best, rivals, config))


def several_fit(file: ModelFile, labels: Sequence[str], what: str) -> SeveralFit:
    advice = "choose one: " + " or ".join(f"`weights_key: {label}`" for label in labels) + " under `model`"
    error = SeveralFit(*file.fault(f"holds {len(labels)} {what}: {', '.join(labels)}", advice).diagnostics)
    error.labels = tuple(labels)
    return error


def _named(ranked: list[WeightSet], config: Config) -> list[WeightSet]:
    """Those with exactly this label, or else with these names somewhere in their label."""
    key = config.model.weights_key or ""
    exact = [c for c in ranked if c.label == key and c.score[0]]
    named = [c for c in ranked if f".{key.strip('.')}." in f".{c.label}."]
    if exact and (not named or exact[0].score >= named[0].score):
        return exact[:1]
    if not named:
        labels = ", ".join(list(dict.fromkeys(c.label for c in ranked if c.score[0] or not c.prefix))[:_LISTED])
        where = config.where("model", "weights_key")
        raise InputError(Diagnostic(f"the checkpoint has no weights under `{key}`", where, (f"it has: {labels}",)))
    return named


def _is_ignored(key: str, weight_set: WeightSet, model: torch.nn.Module, config: Config) -> bool:
    patterns = (*config.model.ignore_keys, *_LEFTOVERS)
    if any(fnmatchcase(name, pattern) for name in (key, weight_set.prefix + key) for pattern in patterns):
        return True
    # A buffer that the model's newer code computes, and no longer saves.
    try:
        buffer, saved = model.get_buffer(key), weight_set.state[key]
    except (AttributeError, RuntimeError):
        return False
    return shape_of(buffer) == shape_of(saved) and not buffer.is_meta and torch.equal(buffer.to(saved.dtype), saved)


def _load(model: torch.nn.Module, found: WeightSet, wanted: StateDict, config: Config) -> Iterator[Diagnostic]:
    """PyTorch has the last word on what is missing: a module may rename old keys or resize itself as it loads."""
    state, where = found.state, config.where("model", "weights")
    checkpoint = f"{config.model.weights}" + (f" (at `{found.label}`)" if found.label != "." else "")
    if unreadable := [key for key, value in state.items() if key in wanted and not _can_hold(wanted[key], value)]:
        notes = _listed([f"{key} is {_kind_of(state[key])}" for key in unreadable])
        yield Diagnostic(
            f"{checkpoint} holds {_count(unreadable, 'value')} of a kind that cannot be loaded", where, notes
        )
        return
    failure = None
    missing, unexpected = [key for key in wanted if key not in state], [key for key in state if key not in wanted]
    on_meta = any(isinstance(value, torch.Tensor) and value.is_meta for value in wanted.values())
    if on_meta:
        state.update({k: v.to(wanted[k].dtype, copy=True) for k, v in state.items() if shape_of(wanted.get(k))})
    try:
        with running("loading the weights", config.folder, where):
            result = torch.nn.Module.load_state_dict(model, state, strict=False, assign=on_meta)
        missing, unexpected = result.missing_keys, result.unexpected_keys
    except InputError as error:
        failure = error
    missing = [key for key in missing if not is_optional(key)]
    now = model.state_dict(keep_vars=True) if failure else {}
    misshapen = [key for key in now if key in state and shape_of(now[key]) != shape_of(state[key])]
    if missing and not found.score[0]:
        notes = (
            f"the model's keys start with {', '.join(missing[:3])}",
            f"the file's with {', '.join(unexpected[:3])}",
        )
        yield Diagnostic(f"{checkpoint} has none of the model's keys", where, notes, "check that it is for this model")
        return
    if missing:
        advice = "check that `model.kwargs` builds the model that was trained"
        yield Diagnostic(
            f"{checkpoint} is missing {_count(missing, 'key')} of the model", where, _listed(missing), advice
        )
    if misshapen:
        notes = _listed(
            [f"{k} is {shape_of(state[k])} in the file and {shape_of(now[k])} in the model" for k in misshapen]
        )
        advice = "check the sizes in `model.kwargs`, such as the number of classes"
        yield Diagnostic(f"{checkpoint} has {_count(misshapen, 'tensor')} of the wrong shape", where, notes, advice)
    if unexpected:
        pattern = unexpected[0].rpartition(".")[0] + ".*" if "." in unexpected[0] else unexpected[0]
        advice = f"if inference does not need them, list them under `model`: `ignore_keys: [{pattern}]`"
        message = f"{checkpoint} has {_count(unexpected, 'unexpected key')} that the model lacks"
        yield Diagnostic(message, where, _listed(unexpected), advice)
    if failure and not misshapen:
        yield from failure.diagnostics


def _can_hold(target: Any, value: Any) -> bool:
    if isinstance(target, torch.nn.Parameter) and isinstance(value, torch.Tensor) and target.is_floating_point():
        # Quantised weights mean nothing without their scales, yet would be cast without a word.
        return value.is_floating_point() or value.is_quantized
    return not any(isinstance(inner, Inert) for _, inner in nested_values(value))


def _kind_of(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{value.dtype}, but the model's parameter is floating point"
    origin = next(inner.origin for _, inner in nested_values(value) if isinstance(inner, Inert))
    return f"a pickled {origin}, which is never run"


def _warnings(best: WeightSet, rivals: list[WeightSet], config: Config) -> Iterator[Diagnostic]:
    where = config.where("model", "weights")
    known = {key for rival in rivals if rival.path == best.path for key in best.outside if key.startswith(rival.prefix)}
    patterns = (*config.model.ignore_keys, *_LEFTOVERS)
    left = [key for key in best.outside if key not in known and not any(fnmatchcase(key, p) for p in patterns)]
    if left:
        message = f"the weights under `{best.prefix}` were loaded, and {_count(left, 'other key')} left out"
        yield Diagnostic(message, where, _listed(left), "list them in `model.ignore_keys` if that is as it should be")
    floats = {k: v for k, v in best.state.items() if isinstance(v, torch.Tensor) and v.is_floating_point()}
    if spoilt := [key for key, value in floats.items() if value.isnan().any()]:
        yield Diagnostic(f"the checkpoint holds NaN in {_count(spoilt, 'tensor')}", where, _listed(spoilt))


def _count(items: Sequence[str], noun: str) -> str:
    return f"1 {noun}" if len(items) == 1 else f"{len(items)} {noun}s"


def _listed(items: Sequence[str]) -> tuple[str, ...]:
    return (*items[:_LISTED], *([f"and {len(items) - _LISTED} more"] if len(items) > _LISTED else []))
