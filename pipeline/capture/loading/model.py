"""Runs the factory or opens the model file, then loads the weights."""

from __future__ import annotations

import copy
import inspect
import os
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...config import Config
from ...config.base import nearest
from ...config.files import existing, model_files
from ...config.user_code import resolve, running
from ...errors import Diagnostic, InputError
from .. import torch_compat
from ..calls.objects import module_at, modules_in, outermost_module, unwrapped
from ..libraries import network_of
from .formats import ModelFile
from .model_file import Model, open_model
from .no_gpu import without_gpu
from .random_start import RandomStart
from .weights import load_weights

SAVED_GRAPHS = (Path, torch.export.ExportedProgram)
_HALF_TYPES = {torch.float16: "fp16", torch.bfloat16: "bf16"}


@dataclass(frozen=True)
class LoadedModel:
    model: Model
    """A path is an ONNX file. TorchScript is an `nn.Module` too."""
    warnings: tuple[Diagnostic, ...] = ()


def load_model(config: Config) -> LoadedModel:
    owner, warnings = load_owner(config)
    if isinstance(owner, SAVED_GRAPHS):
        return LoadedModel(owner, tuple(warnings))
    return LoadedModel(network_of(chosen_part(owner, config)), tuple(warnings))


def load_owner(config: Config) -> tuple[Any, list[Diagnostic]]:
    """What the factory or the file gives. `weights` are those of the outermost module on the way to the part."""
    settings = config.model
    warnings: list[Diagnostic] = []
    model_files(config)  # A mistyped path is told before a slow factory runs.
    with without_gpu():
        if settings.file:
            where = config.where("model", "file")
            owner = open_model(ModelFile(existing(config, settings.file, where), where), config)
        else:
            owner, warnings = _from_factory(config)
        if isinstance(owner, SAVED_GRAPHS):
            if settings.weights:
                message = "`weights` cannot be loaded into an ONNX or .pt2 model, which holds its own"
                raise InputError(Diagnostic(message, config.where("model", "weights")))
            if settings.module:
                message = "`module` cannot pick a part of an ONNX or .pt2 model"
                raise InputError(Diagnostic(message, config.where("model", "module")))
            return owner, warnings
        return owner, _prepare(owner, config, warnings)


def _prepare(owner: Any, config: Config, warnings: list[Diagnostic]) -> list[Diagnostic]:
    """Loads the weights, which outdates the factory's `warnings`, and makes the model ready to be called."""
    whole = network_of(_unwrapped(_whole_of(owner, config)))
    # The other parts of a pipeline feed this one while its calls are recorded.
    others = (
        [] if isinstance(owner, torch.nn.Module) else [each for each in modules_in(owner).values() if each is not whole]
    )
    widened = _widen(whole, config)
    if config.model.weights:
        warnings = load_weights(whole, config)
    with running("putting the model in eval mode", config.folder, config.where("model")):
        _settle(whole, config)
        for other in others:
            _widen(_unwrapped(other), config)
            other.eval()
    return [*warnings, *widened]


def _whole_of(owner: Any, config: Config) -> torch.nn.Module:
    return outermost_module(owner, config.model.module or "", config.where("model", "module"))


def chosen_part(owner: Any, config: Config) -> torch.nn.Module:
    return module_at(owner, config.model.module or "", config.where("model", "module"))


def _from_factory(config: Config) -> tuple[Any, list[Diagnostic]]:
    name, where = config.model.factory, config.where("model", "factory")
    if not name:
        raise InputError(Diagnostic("`model` needs a `factory` or a `file`", where))
    # Whatever stays random is then the same in every run, and so are the files made from it.
    for seed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
        seed(0)
    with RandomStart() as drawn:
        made = resolve(name, config.folder, where)
        if callable(made) and not isinstance(made, torch.nn.Module):
            _check_arguments(made, config)
            with running(name, config.folder, where):
                made = made(*copy.deepcopy(config.model.args), **copy.deepcopy(config.model.kwargs))
    if isinstance(made, (str, os.PathLike)):
        return open_model(ModelFile(existing(config, os.fspath(made), where), where), config), []
    if config.model.module and not isinstance(made, torch.export.ExportedProgram):
        whole = _whole_of(made, config)
        return made, _random_start_warning(whole, drawn.parameters_of(whole), config)
    # Such as CLIP's (model, preprocess).
    modules = [item for item in made if isinstance(item, torch.nn.Module)] if isinstance(made, (tuple, list)) else []
    made = modules[0] if len(modules) == 1 else made
    if isinstance(made, torch.export.ExportedProgram):
        return made, []
    if not isinstance(made, torch.nn.Module):
        what = "None" if made is None else f"a {type(made).__name__}"
        held = ", ".join(modules_in(made))
        advice = f"name one of its modules in `model.module`: {held}" if held else "return the model"
        raise InputError(Diagnostic(f"{name} gave {what}, not a torch.nn.Module", where, help=advice))
    return made, _random_start_warning(made, drawn.parameters_of(made), config)


def _check_arguments(factory: Any, config: Config) -> None:
    try:
        signature = inspect.signature(factory)
    except (TypeError, ValueError):
        return
    try:
        signature.bind(*config.model.args, **config.model.kwargs)
    except TypeError as error:
        open_ended = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
        # A decorator may take other arguments than the function whose signature it shows.
        if hasattr(factory.__init__ if isinstance(factory, type) else factory, "__wrapped__"):  # type: ignore[misc]
            return
        unknown = [key for key in config.model.kwargs if key not in signature.parameters and not open_ended]
        meant = nearest(unknown[0], signature.parameters) if unknown else None
        raise InputError(
            Diagnostic(
                f"{config.model.factory} "
                + (f"has no argument `{unknown[0]}`" if unknown else f"cannot be called: {error}"),
                config.where("model", "kwargs", *unknown[:1])
                if config.model.kwargs
                else config.where("model", "factory"),
                (f"it takes ({', '.join(signature.parameters)})",),
                f"did you mean `{meant}`?" if meant else "its arguments go in `model.args` and `model.kwargs`",
            )
        ) from None


def _random_start_warning(model: torch.nn.Module, names: list[str], config: Config) -> list[Diagnostic]:
    if not names:
        return []
    total = len(list(model.parameters()))
    message = f"weights are still at their random start: {len(names)} of {total} parameter tensors, first `{names[0]}`"
    advice = "name a checkpoint in `model.weights`, or load one in the factory"
    return [Diagnostic(message, config.where("model", "factory"), help=advice)]


def _unwrapped(model: torch.nn.Module) -> torch.nn.Module:
    """Its submodules too."""
    model = unwrapped(model)
    if not torch_compat.is_torchscript(model):
        children = getattr(model, torch_compat.SUBMODULES)
        for name, child in list(children.items()):
            children[name] = child if child is None else _unwrapped(child)
    return model


def _widen(model: torch.nn.Module, config: Config) -> list[Diagnostic]:
    """Models are stored in 16 bits to save space. The reference is float32, and `precision` sets the engine's type."""
    types = {parameter.dtype for parameter in model.parameters() if parameter.ndim > 1} & _HALF_TYPES.keys()
    if not types or _casts_to_half(model) or any("float16" in spec.dtype for spec in config.model_inputs):
        return []
    model.float()
    name = min(_HALF_TYPES[dtype] for dtype in types)
    message = f"the model's weights are {name}, and were converted to float32 for the export"
    return [Diagnostic(message, config.where("model"), help=f"`precision: {name}` gives an engine in that type")]


def _casts_to_half(model: torch.nn.Module) -> bool:
    def names(module: torch.nn.Module) -> tuple[str, ...]:
        return getattr(getattr(vars(type(module)).get("forward"), "__code__", None), "co_names", ())

    # Library layers name float16 only to test for it.
    return "float16" in names(model) or any("half" in names(module) for module in model.modules())


def _settle(model: torch.nn.Module, config: Config) -> None:
    tensors = dict((*model.named_parameters(), *model.named_buffers()))
    if empty := [name for name, tensor in tensors.items() if tensor.is_meta]:
        message = f"`{empty[0]}` is on the meta device, and has no values"
        raise InputError(Diagnostic(message, config.where("model"), help="make the model on the CPU, or load it"))
    if any(tensor.device.type != "cpu" for tensor in tensors.values()):
        model.cpu()
    try:
        # Not chained: many an overridden `train` forgets to return self.
        model.eval()
    except NotImplementedError:
        if not isinstance(model, torch.fx.GraphModule):  # torch.export has already fixed its mode
            raise
