"""Reads a checkpoint without running its code, and finds the state dicts in it."""

from __future__ import annotations

import re
import warnings
from collections import OrderedDict, deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from .. import torch_compat
from . import inert_pickle
from .formats import AGAIN, Kind, ModelFile
from .inert_pickle import Inert

StateDict = Mapping[str, Any]
_MODEL_KINDS = {"torchscript": "a TorchScript model", "pt2": "a torch.export program", "onnx": "an ONNX model"}
_MAX_DEPTH = 64


def read_state_dicts(shards: list[ModelFile]) -> dict[str, StateDict]:
    """Every mapping of names to tensors, by its dotted path in the file. The top level's path is empty."""
    found: dict[str, Any] = {}
    for shard in shards:
        for path, state in state_dicts_in(read_contents(shard, shard.kind())).items():
            found[path] = {**found[path], **state} if path in found else state
    if not found:
        raise shards[0].fault("holds no tensors")
    return found


def read_contents(file: ModelFile, kind: Kind) -> Any:
    if kind in _MODEL_KINDS:
        raise file.fault(f"is {_MODEL_KINDS[kind]}, not a checkpoint", "name it in `model.file`, with no factory")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if kind == "safetensors":
                from safetensors.torch import load_file

                return load_file(file.path)
            if kind == "zip" and file.path.suffix != ".safetensors":
                return inert_pickle.load_checkpoint(file.path, mmap=True)
            with file.path.open("rb") as stream:
                if kind == "pickle":
                    return inert_pickle.load(stream, encoding="latin-1")
                return inert_pickle.load_checkpoint(stream)
    except Exception as error:
        if isinstance(error, EOFError) or re.search("unexpected EOF|truncated", str(error)):
            raise file.fault(f"is truncated: it stops after {file.path.stat().st_size:,} bytes", AGAIN) from None
        raise file.fault(f"cannot be read as a checkpoint: {str(error).strip()[:300]}") from error


def is_pickled_module(value: Any) -> bool:
    state = value.state if isinstance(value, Inert) else None
    return isinstance(state, dict) and all(isinstance(state.get(key), dict) for key in ("_parameters", "_modules"))


def nested_values(contents: Any) -> Iterator[tuple[str, Any]]:
    """Everything in a checkpoint with its dotted path, outermost first. It stays out of pickled modules."""
    waiting: deque[tuple[str, Any, tuple[int, ...]]] = deque([("", contents, ())])
    budget = 1_000_000
    while waiting and (budget := budget - 1):
        path, value, above = waiting.popleft()
        yield path, value
        if len(above) < _MAX_DEPTH and id(value) not in above and not is_pickled_module(value):
            inner = (
                (k, v)
                for k, v in entries_of(value).items()
                if isinstance(v, (dict, list, tuple, Inert, torch.nn.Module))
            )
            waiting += [(f"{path}.{key}".removeprefix("."), item, (*above, id(value))) for key, item in inner]


def entries_of(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, Inert):
        return {**(value.state if isinstance(value.state, dict) else {}), **value.entries}
    if isinstance(value, (list, tuple)):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else {}


def state_dicts_in(contents: Any) -> dict[str, StateDict]:
    found: dict[str, StateDict] = {}
    for path, value in nested_values(contents):
        entries = dict(_module_entries(value, "", ())) if is_pickled_module(value) else entries_of(value)
        state = OrderedDict((key, _as_tensor(item)) for key, item in entries.items() if isinstance(key, str))
        if any(isinstance(item, torch.Tensor) for item in state.values()):
            torch_compat.set_module_versions(state, torch_compat.module_versions(value))
            found[path] = state
    return found


def _module_entries(module: Inert, prefix: str, above: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    """What `state_dict()` would give, read from the module's pickled attributes."""
    state = module.state
    for name, tensor in {**state["_parameters"], **entries_of(state.get("_buffers"))}.items():
        if tensor is not None and name not in state.get("_non_persistent_buffers_set", ()):
            yield f"{prefix}{name}", tensor
    for name, child in state["_modules"].items():
        if is_pickled_module(child) and id(child) not in above and len(above) < _MAX_DEPTH:
            yield from _module_entries(child, f"{prefix}{name}.", (*above, id(module)))


def _as_tensor(value: Any) -> Any:
    """Weights ported from other frameworks are often NumPy arrays."""
    if not (isinstance(value, Inert) and value.origin.endswith(("multiarray._reconstruct", "numeric._frombuffer"))):
        return value
    try:
        if value.state:
            _, shape, dtype, fortran, raw = value.state
        else:
            raw, dtype, shape, order = value.arguments
            fortran = order == "F"
        raw = raw.encode("latin-1") if isinstance(raw, str) else raw
        array = np.frombuffer(raw, dtype.state[1] + dtype.arguments[0]).reshape(shape, order="F" if fortran else "C")
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("=")))
    except (TypeError, ValueError, AttributeError, LookupError):
        return value
