"""Finds inputs that a module accepts: names from its signature, shapes from its layers, and proof by calling it."""

from __future__ import annotations

import inspect
import itertools
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import torch

from ...checks.probes import random_feed
from ...config.user_code import running
from ...errors import Diagnostic, InputError
from .. import torch_compat
from ..loading import without_gpu
from ..model.arguments import ArgumentError, Arguments, Parameter, parameters_of
from .findings import USUAL_RANGES, Entry, Findings

_IMAGE_SIDES = (224, 256, 32, 28, 64, 128, 96, 112, 299, 384)
_CONSTANTS = {"bool": False, "int": 1, "float": 1.0}
_MAX_CALLS = 60


def find_inputs(model: torch.nn.Module, shapes: Mapping[str, Entry], found: Findings) -> None:
    """`shapes` are those that the user gave, under an input's name or its position among the unnamed."""
    parameters = parameters_of(model.forward)
    names = _input_names(model, parameters, shapes, found)
    unnamed = (entry for name, entry in shapes.items() if name.isdigit())
    given = {name: entry for name in names if (entry := shapes.get(name) or next(unnamed, None))}
    trial, failure, first = _Trial(model, parameters, found), None, None
    for inputs in itertools.islice(_guesses(model, names, given, trial), _MAX_CALLS):
        first = first or inputs
        if (error := trial.run(inputs)) is None:
            _widen(inputs, given, trial, found)
            return
        failure = failure or error
    assert first and failure
    if len(given) == len(names):
        raise failure
    _declare(first, found)
    advice = "correct `inputs`, or run init again with --shape"
    found.doubts.append(f"no guess at the inputs worked ({failure.diagnostics[0].message.splitlines()[0]}): {advice}")


def _input_names(
    model: torch.nn.Module, parameters: list[Parameter], shapes: Mapping[str, Entry], found: Findings
) -> list[str]:
    named = [name for name in shapes if not name.isdigit()]
    arguments = {name.partition(".")[0] for name in named}
    plain = [p for p in parameters if p.name not in ("*", "**")]
    constants = {
        p.name: _CONSTANTS[kind] for p in plain if p.required and (kind := _type_of(model, p.name)) in _CONSTANTS
    }
    if constants := {name: value for name, value in constants.items() if name not in arguments}:
        found.model["call"] = constants
        found.doubts.append(f"the values of {', '.join(constants)} under `model.call` are guesses")
    if named and not arguments <= {p.name for p in plain}:
        return [name if name in named else f"input{name}" for name in shapes]
    # Hugging Face models make every argument optional, and name the main one.
    main = getattr(model, "main_input_name", None)
    wanted = {main, "attention_mask" if main == "input_ids" else None, *arguments}
    plain = [p for p in plain if p.name not in constants]
    chosen = [p for p in plain if p.required or p.name in wanted]
    chosen += [p for p in plain if p not in chosen][: max(0, max(len(shapes) - len(named), 1) - len(chosen))]
    names = [
        name
        for p in chosen
        for name in [n for n in named if n.partition(".")[0] == p.name] or [f"{p.name}.0" if p.takes_list else p.name]
    ]
    return names + [f"input{index or ''}" for index in range(len(names), max(len(shapes), 1))]


def _type_of(model: torch.nn.Module, parameter: str) -> str:
    if schema := getattr(model.forward, "schema", None):
        return next(str(argument.type) for argument in schema.arguments if argument.name == parameter)
    annotation = inspect.signature(model.forward).parameters[parameter].annotation
    return annotation.__name__ if isinstance(annotation, type) else str(annotation)


def _shapes_for(layer: torch.nn.Module, model: torch.nn.Module) -> list[Entry]:
    """What an input would have to be in order to go straight into this layer, the likeliest first."""
    kind = " ".join([getattr(layer, "original_name", ""), *(base.__name__ for base in type(layer).__mro__)])
    weight = next((w for name, w in layer.named_parameters(recurse=False) if "weight" in name and w.ndim > 1), None)
    if weight is None:
        return []
    width = weight.shape[0] if "ConvTranspose" in kind else weight.shape[1] * getattr(layer, "groups", 1)
    if "Embedding" in kind:
        return [{"shape": ["batch", "length"], "dtype": "int64", "range": [0, weight.shape[0] - 1]}]
    if weight.ndim == 2:
        flat, sequence = {"shape": ["batch", width]}, {"shape": ["batch", "length", width]}
        return [flat, sequence] if "Linear" in kind else [sequence]
    if weight.ndim == 3:
        return [{"shape": ["batch", width, length]} for length in (16000 if width == 1 else 256, 3000, 128)]
    if weight.ndim == 5:
        return [{"shape": ["batch", width, 16, side, side]} for side in (112, 224, 32)]
    stated = getattr(getattr(model, "config", model), "image_size", None)
    stated = (getattr(model, "pretrained_cfg", None) or {}).get("input_size", [stated])[-1]
    sides = (stated, *_IMAGE_SIDES) if isinstance(stated, int) else _IMAGE_SIDES
    return [{"shape": ["batch", width, side, side]} for side in sides]


def _guesses(
    model: torch.nn.Module, names: list[str], given: Mapping[str, Entry], trial: _Trial
) -> Iterator[dict[str, Entry]]:
    layers = [options for layer in model.modules() if (options := _shapes_for(layer, model))]
    fallback = [{"shape": ["batch", 3, 224, 224]}]
    tried: list[dict[str, Entry]] = []
    for main in itertools.chain(*layers[:2], fallback, *layers[2:6]):
        for flags in ("int64", "bool", "float32"):
            known = dict(given)
            while (inputs := _completed(names, known, main, flags)) not in tried:
                tried.append(inputs)
                yield inputs
                # The call just made shows which layer each input goes into.
                learnt = {n: _shapes_for(layer, model) for n, layer in trial.first_layers.items() if n not in known}
                known |= {name: each[0] for name, each in learnt.items() if each and inputs[name] not in each}


def _completed(names: list[str], known: Mapping[str, Entry], main: Entry, flags: str) -> dict[str, Entry]:
    """A mask is taken to belong to the input before it."""
    inputs, last = {}, main
    for name in names:
        inputs[name] = known.get(name) or _by_name(name, last if "mask" in name else main, flags)
        last = inputs[name] if len(inputs[name]["shape"]) > 1 else last
    return inputs


def _by_name(name: str, main: Entry, flags: str) -> Entry:
    if re.search(r"len(gth)?s?$", name):
        return {"shape": ["batch"], "dtype": "int64", "range": [1, USUAL_RANGES["length"]["min"]]}
    if re.search(r"mask|type_ids", name):
        shape = main["shape"][:2] if len(main["shape"]) < 4 else [main["shape"][0], 1, *main["shape"][2:]]
        return {"shape": shape, "dtype": flags, "range": [0, 1]}
    if name in ("t", "timestep", "timesteps"):
        return {"shape": ["batch"], "dtype": flags}
    return {**main, "shape": main["shape"][1:]} if name.endswith(".0") and len(main["shape"]) == 4 else main


class _Trial:
    def __init__(self, model: torch.nn.Module, parameters: list[Parameter], found: Findings) -> None:
        self._model, self._parameters, self._found = model, parameters, found
        self.first_layers: dict[str, torch.nn.Module] = {}

    def run(self, inputs: dict[str, Entry], **sizes: int) -> InputError | None:
        _declare(inputs, self._found)
        config = self._found.config()
        feed = random_feed(config.profile, {**config.profile.corner("opt"), **sizes})
        tensors = {name: torch.from_numpy(array) for name, array in feed.items()}
        try:
            args, kwargs = Arguments(list(feed), self._parameters, config.model.call).bind(list(tensors.values()))
        except ArgumentError as error:
            raise InputError(Diagnostic(f"the inputs do not fit forward: {error}")) from None
        try:
            with ExitStack() as hooks, torch.no_grad(), without_gpu(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._watch(tensors, hooks)
                with running("forward", config.folder):
                    result = self._model(*args, **kwargs)
        except InputError as error:
            return error
        keys = result.items() if isinstance(result, Mapping) else getattr(result, "_asdict", dict)().items()
        self._found.outputs = [str(key) for key, value in keys if isinstance(value, torch.Tensor)]
        return None

    def _watch(self, tensors: Mapping[str, torch.Tensor], hooks: ExitStack) -> None:
        def note(layer: torch.nn.Module, args: tuple[Any, ...]) -> None:
            for name in (name for name, tensor in tensors.items() if args and args[0] is tensor):
                self.first_layers.setdefault(name, layer)

        self.first_layers = {}
        for layer in self._model.modules():
            if not torch_compat.is_torchscript(layer) and list(layer.parameters(recurse=False)):
                hooks.enter_context(layer.register_forward_pre_hook(note))


def _declare(inputs: dict[str, Entry], found: Findings) -> None:
    names = dict.fromkeys(size for entry in inputs.values() for size in entry["shape"] if isinstance(size, str))
    firsts = {entry["shape"][0] for entry in inputs.values() if entry["shape"]}
    found.inputs = inputs
    found.dims = {name: USUAL_RANGES["batch" if name in firsts else "length"] for name in names}


def _widen(inputs: dict[str, Entry], given: Mapping[str, Entry], trial: _Trial, found: Findings) -> None:
    """Keeps a dimension dynamic only if the model also runs at another of its sizes."""
    for name, dim in dict(found.dims).items():
        others = [3] if dim["min"] == 1 else [dim["min"], dim["max"]]
        if any(trial.run(inputs, **{name: size}) for size in others):
            fixed = {n: [dim["opt"] if size == name else size for size in e["shape"]] for n, e in inputs.items()}
            inputs = {n: {**entry, "shape": fixed[n]} for n, entry in inputs.items()}
    _declare(inputs, found)
    if len(given) < len(inputs):
        found.remarks["inputs"] = "guessed from the model's layers: it runs on these, but set the sizes that you use"
