"""Finds inputs that a module accepts: names from its signature, shapes from its layers, and proof by calling it."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Mapping

import torch

from ..libraries import Hints
from ..model.module_state import ModuleState
from ..model.output_names import dotted
from .findings import USUAL_RANGES, Entry, Findings
from .meanings import LENGTHS, with_lengths, with_mask_kinds, with_table_ranges
from .optional_inputs import name_left_out, type_of, with_text_inputs
from .repeating import note_state_and_noise
from .sides import with_varying_sides
from .trial import Trial

_IMAGE_SIDES = (224, 256, 32, 28, 64, 128, 96, 112, 299, 384)
_CONSTANTS = {"bool": False, "int": 1, "float": 1.0}
_MAX_CALLS = 60


def find_inputs(model: torch.nn.Module, shapes: Mapping[str, Entry], found: Findings) -> None:
    """`shapes` are those that the user gave, under an input's name or its position among the unnamed."""
    trial, as_loaded = Trial(model, found), ModuleState(model)
    names = _input_names(trial, shapes)
    unnamed = (entry for name, entry in shapes.items() if name.isdigit())
    given = {name: entry for name in names if (entry := shapes.get(name) or next(unnamed, None))}
    if inputs := _first_that_runs(names, given, trial):
        _keep_outputs(trial)
        note_state_and_noise(trial.feed(inputs), trial, as_loaded)
        inputs = with_mask_kinds(with_text_inputs(with_table_ranges(inputs, trial), trial), trial)
        inputs = _widen(_with_pixel_range(inputs, trial.hints), trial)
        trial.declare(with_varying_sides(inputs, given, trial))
        if len(given) < len(inputs):
            remark = "guessed from the model's layers: it runs on these, but set the sizes that you use"
            found.remarks["inputs"] = remark
    found.hints = found.hints if found.hints.pixel_statistics else trial.hints
    name_left_out(trial)


def _first_that_runs(names: list[str], given: Mapping[str, Entry], trial: Trial) -> dict[str, Entry] | None:
    failure, first = None, None
    for inputs in itertools.islice(_guesses(names, given, trial), _MAX_CALLS):
        first = first or inputs
        if (error := trial.run(inputs)) is None:
            return inputs
        failure = failure or error
    assert first and failure
    if len(given) == len(names):
        raise failure
    trial.declare(first)
    reason, advice = failure.diagnostics[0].message.splitlines()[0], "correct `inputs`, or run init again with --shape"
    trial.found.doubts.append(f"no guess at the inputs worked ({reason}): {advice}")
    return None


def _input_names(trial: Trial, shapes: Mapping[str, Entry]) -> list[str]:
    model, parameters, found = trial.model, trial.parameters, trial.found
    named = [name for name in shapes if not name.isdigit()]
    arguments = {name.partition(".")[0] for name in named}
    plain = [p for p in parameters if p.name not in ("*", "**")]
    constants = {
        p.name: _CONSTANTS[kind] for p in plain if p.required and (kind := type_of(model, p.name)) in _CONSTANTS
    }
    if constants := {name: value for name, value in constants.items() if name not in arguments}:
        found.model["call"] = constants
        found.doubts.append(f"the values of {', '.join(constants)} under `model.call` are guesses")
    if named and not arguments <= {p.name for p in plain}:
        return [name if name in named else f"input{name}" for name in shapes]
    if not shapes and trial.hints.inputs and [p.name for p in parameters] == ["**"]:
        return list(trial.hints.inputs)
    wanted = {*trial.hints.inputs, *arguments}
    plain = [p for p in plain if p.name not in constants]
    chosen = [p for p in plain if p.required or p.name in wanted]
    chosen += [p for p in plain if p not in chosen][: max(0, max(len(shapes) - len(named), 1) - len(chosen))]
    names = [
        name
        for p in chosen
        for name in [n for n in named if n.partition(".")[0] == p.name] or [f"{p.name}.0" if p.takes_list else p.name]
    ]
    return names + [f"input{index or ''}" for index in range(len(names), max(len(shapes), 1))]


def _shapes_for(layer: torch.nn.Module, trial: Trial) -> list[Entry]:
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
    stated = trial.hints.image_side or getattr(getattr(trial.model, "config", trial.model), "image_size", None)
    sides = (stated, *_IMAGE_SIDES) if isinstance(stated, int) else _IMAGE_SIDES
    sizes = [*filter(None, [trial.found.trained_size]), *((side, side) for side in sides)]
    return [{"shape": ["batch", width, *size]} for size in sizes]


def _guesses(names: list[str], given: Mapping[str, Entry], trial: Trial) -> Iterator[dict[str, Entry]]:
    layers = [options for layer in trial.model.modules() if (options := _shapes_for(layer, trial))]
    fallback = [{"shape": ["batch", 3, 224, 224]}]
    tried: list[dict[str, Entry]] = []
    for main in itertools.chain(*layers[:2], fallback, *layers[2:6]):
        for flags in ("int64", "bool", "float32"):
            known = dict(given)
            while (inputs := _completed(names, known, main, flags)) not in tried:
                tried.append(inputs)
                yield inputs
                # The call just made shows which layer each input goes into.
                learnt = {n: _shapes_for(layer, trial) for n, layer in trial.first_layers.items() if n not in known}
                known |= {name: each[0] for name, each in learnt.items() if each and inputs[name] not in each}


def _completed(names: list[str], known: Mapping[str, Entry], main: Entry, flags: str) -> dict[str, Entry]:
    """A mask is taken to belong to the input before it."""
    inputs, last = {}, main
    for name in names:
        inputs[name] = known.get(name) or _by_name(name, last if "mask" in name else main, flags)
        last = inputs[name] if len(inputs[name]["shape"]) > 1 else last
    return with_lengths(inputs)


def _by_name(name: str, main: Entry, flags: str) -> Entry:
    if LENGTHS.search(name):
        return {"shape": ["batch"], "dtype": "int64", "range": [1, USUAL_RANGES["length"]["min"]]}
    if re.search(r"mask|type_ids", name):
        shape = main["shape"][:2] if len(main["shape"]) < 4 else [main["shape"][0], 1, *main["shape"][2:]]
        return {"shape": shape, "dtype": flags, "range": [0, 1]}
    if name in ("t", "timestep", "timesteps"):
        return {"shape": ["batch"], "dtype": flags}
    return {**main, "shape": main["shape"][1:]} if name.endswith(".0") and len(main["shape"]) == 4 else main


def _with_pixel_range(inputs: dict[str, Entry], hints: Hints) -> dict[str, Entry]:
    images = [name for name, entry in inputs.items() if len(entry["shape"]) == 4 and "dtype" not in entry]
    if not (hints.pixel_statistics and images):
        return inputs
    ends = [(pixel - mean) / std for mean, std in zip(*hints.pixel_statistics, strict=False) for pixel in (0, 1)]
    bounds = [math.floor(100 * min(ends)) / 100, math.ceil(100 * max(ends)) / 100]
    return {**inputs, images[0]: {**inputs[images[0]], "range": [int(x) if x.is_integer() else x for x in bounds]}}


def _widen(inputs: dict[str, Entry], trial: Trial) -> dict[str, Entry]:
    """Keeps a dimension dynamic only if the model also runs at another of its sizes."""
    trial.run(inputs)
    texts = {inputs[name]["shape"][-1] for name in trial.tables if len(inputs[name]["shape"]) == 2}
    for name, dim in dict(trial.found.dims).items():
        if name in texts and (longest := trial.hints.longest_text):
            trial.ranges[name] = {"min": 1, "opt": min(128, longest), "max": longest}
            if not any(trial.run(inputs, **{name: size}) for size in (1, longest)):
                continue
            del trial.ranges[name]
        others = [3] if dim["min"] == 1 else [dim["min"], dim["max"]]
        if any(trial.run(inputs, **{name: size}) for size in others):
            inputs = {key: _fixed(entry, name, dim["opt"]) for key, entry in inputs.items()}
    return inputs


def _fixed(entry: Entry, name: str, size: int) -> Entry:
    lengths = {"length_of": size} if entry.get("length_of") == name else {}
    return {**entry, "shape": [size if axis == name else axis for axis in entry["shape"]], **lengths}


def _keep_outputs(trial: Trial) -> None:
    first = [path for path in trial.results if path[:1] == (0,)]
    if trial.hints.only_first_result and 0 < len(first) < len(trial.results):
        trial.found.kept_outputs = {dotted(path): f"output{index}" for index, path in enumerate(first)}
