"""Calls a module on guessed inputs, and notes where they go."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ...checks.probes import random_feed
from ...config.user_code import running
from ...errors import Diagnostic, InputError
from ...graph.arrays import Feed
from .. import torch_compat
from ..libraries import hints_for
from ..loading import without_gpu
from ..model.arguments import ArgumentError, Arguments, parameters_of
from ..model.output_names import OutputPath
from ..model.outputs import tensors_of
from ..model.wrapped import to_tensor
from .findings import USUAL_RANGES, Entry, Findings

_KEEP_VALUES = (
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "transpose", "permute", "t", "__getitem__"),
    *("to", "long", "int", "cuda", "clone", "contiguous", "expand", "repeat"),
)


class Trial:
    def __init__(self, model: torch.nn.Module, found: Findings) -> None:
        self.model, self.found = model, found
        self._entry = getattr(model, found.model["method"]) if "method" in found.model else model
        self.parameters = parameters_of(model.forward if self._entry is model else self._entry)
        self.hints = hints_for(model)
        self.types: dict[str, type] = {}
        self.operations: list[str] = []
        """The PyTorch functions of the last call, in order."""
        self.ranges: dict[str, Entry] = {}
        """Of dimensions, in place of the usual ones."""
        self.first_layers: dict[str, torch.nn.Module] = {}
        self.tables: dict[str, torch.Tensor] = {}
        """The smallest that each input indexed in the last call."""
        self.results: dict[OutputPath, torch.Tensor] = {}
        self.before_call: Callable[[], object] | None = None

    def declare(self, inputs: dict[str, Entry]) -> None:
        shapes = [entry["shape"] for entry in inputs.values()]
        names = dict.fromkeys(size for shape in shapes for size in shape if isinstance(size, str))
        self.found.inputs = inputs
        self.found.dims = {name: self.ranges.get(name) or self._usual_range(name, shapes) for name in names}

    def feed(self, inputs: dict[str, Entry], **sizes: int) -> Feed:
        self.declare(inputs)
        profile = self.found.config().profile
        return random_feed(profile, {**profile.corner("opt"), **sizes})

    def run(self, inputs: dict[str, Entry], **sizes: int) -> InputError | None:
        return self.call(self.feed(inputs, **sizes))

    def call(self, feed: Feed) -> InputError | None:
        tensors = {name: to_tensor(array) for name, array in feed.items()}
        try:
            arguments = Arguments(list(feed), self.parameters, self.found.model.get("call", {}), self.types)
        except ArgumentError as error:
            raise InputError(Diagnostic(f"the inputs do not fit forward: {error}")) from None
        args, kwargs = arguments.bind(list(tensors.values()))
        self.tables, self.results, self.operations = {}, {}, []
        if self.before_call:
            self.before_call()
        try:
            with ExitStack() as hooks, torch.no_grad(), without_gpu(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._watch(tensors, hooks)
                with running("forward", self.found.folder), _Lookups(tensors, self.tables, self.operations):
                    result = self._entry(*args, **kwargs)
        except InputError as error:
            return error
        keys = result.items() if isinstance(result, Mapping) else getattr(result, "_asdict", dict)().items()
        self.found.outputs = [str(key) for key, value in keys if isinstance(value, torch.Tensor)]
        self.results = tensors_of(result)
        return None

    def changes(self, before: Feed, after: Feed) -> int | None:
        """How many values of the result differ between two calls. None if either fails."""
        if self.call(before):
            return None
        first = {path: tensor.clone() for path, tensor in self.results.items()}
        if self.call(after):
            return None
        pairs = [(first[path], tensor) for path, tensor in self.results.items() if path in first]
        return sum(
            int((~torch.isclose(old, new, equal_nan=True)).sum()) if old.shape == new.shape else new.numel()
            for old, new in pairs
        )

    def _usual_range(self, name: str, shapes: list[list[int | str]]) -> Entry:
        if any(shape[:1] == [name] for shape in shapes):
            return USUAL_RANGES["batch"]
        if not any(name in shape and len(shape) == 4 and {shape[1], shape[3]} & {1, 3, 4} for shape in shapes):
            return USUAL_RANGES["length"]
        side = self.hints.image_side or 0
        if side < 64 or side % 32:
            return USUAL_RANGES["side"]
        return {"min": side // 64 * 32, "opt": side, "max": 2 * side, "step": 32}

    def _watch(self, tensors: Mapping[str, torch.Tensor], hooks: ExitStack) -> None:
        def note(layer: torch.nn.Module, args: tuple[Any, ...]) -> None:
            for name in (name for name, tensor in tensors.items() if args and args[0] is tensor):
                self.first_layers.setdefault(name, layer)

        self.first_layers = {}
        for layer in self.model.modules():
            if not torch_compat.is_torchscript(layer) and list(layer.parameters(recurse=False)):
                hooks.enter_context(layer.register_forward_pre_hook(note))


class _Lookups(TorchFunctionMode):
    """Follows integer inputs, through views and casts, to the embeddings that they index."""

    def __init__(
        self, inputs: Mapping[str, torch.Tensor], tables: dict[str, torch.Tensor], operations: list[str]
    ) -> None:
        super().__init__()
        self._tables, self._operations = tables, operations
        # Holding the tensors keeps their ids from being used again.
        self._origins = {
            id(tensor): (name, tensor) for name, tensor in inputs.items() if not tensor.is_floating_point()
        }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self._operations.append(operation := getattr(func, "__name__", ""))
        if args and id(args[0]) in self._origins:
            name = self._origins[id(args[0])][0]
            if operation in _KEEP_VALUES:
                self._origins[id(result)] = (name, result)
            elif func in (torch.nn.functional.embedding, torch.nn.functional.embedding_bag):
                self._tables[name] = min(self._tables.get(name, args[1]), args[1], key=len)
        return result
