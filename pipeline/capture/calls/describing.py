"""Describes a module, its arguments and its results for the output folder."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from ...config.profile import Profile
from ...store.digests import value_digest
from ...store.source_module import SourceModule
from ..loading.matching import plain_key
from ..model.arguments import Arguments
from ..model.output_names import OutputPath, dotted
from ..model.outputs import MAX_DEPTH, items_of, leaves, structure_of
from ..model.reachable import is_dense
from .parts import as_stored, by_name, parts_of

if TYPE_CHECKING:
    from ..model.wrapped import WrappedModel

_MAGNITUDES = 3


def layout_of(module: torch.nn.Module) -> str:
    """Without what torch.compile and DataParallel add to names. Tied weights count twice, as untied ones would."""
    parameters = module.named_parameters(remove_duplicate=False)
    shapes = {plain_key(name): list(each.shape) for name, each in parameters if not torch.nn.parameter.is_lazy(each)}
    return value_digest(sorted(shapes.items()))


def magnitudes_of(module: torch.nn.Module) -> dict[str, float]:
    plain = ((name, each) for name, each in module.named_parameters() if type(each) is torch.nn.Parameter)
    weights = [(name, each) for name, each in plain if is_dense(each) and each.is_floating_point() and each.ndim > 1]
    means = {plain_key(name): float(each.detach()[:64].float().abs().mean()) for name, each in weights[-_MAGNITUDES:]}
    return {name: mean for name, mean in means.items() if math.isfinite(mean)}


def containers_in(value: Any, path: OutputPath = ()) -> Iterator[tuple[OutputPath, Any]]:
    if len(path) <= MAX_DEPTH and (container := items_of(value)):
        yield path, value
        for key, item in container[1]:
            yield from containers_in(item, (*path, key))


def input_paths(
    method: Callable[..., Any], arguments: Arguments, declared: Profile
) -> tuple[dict[str, str], dict[str, Any]]:
    """The input at each path of a call, and the constants. The config's names need not be the parameters'."""
    stand_ins = {spec.name: torch.empty(0) for spec in declared.inputs}
    names = {id(tensor): name for name, tensor in stand_ins.items()}
    call = parts_of(by_name(method, *arguments.nested(list(stand_ins.values()))))
    inputs = {path: names[id(tensor)] for path, tensor in call.tensors.items() if id(tensor) in names}
    return inputs, call.constants | {path: x for path, x in call.tensors.items() if path not in inputs}


class CallForm:
    """Watches the module's own calls, for what a flat list of tensors does not tell."""

    def __init__(self) -> None:
        self.last_call: tuple[Sequence[Any], Mapping[str, Any], Any] = ((), {}, None)
        self._result: Any = None
        self._updated: dict[str, str] = {}
        self._constants: dict[OutputPath, Any] = {}
        self._varying: list[OutputPath] = []

    def learn(self, method: Callable[..., Any]) -> None:
        """From the last call, which was no trace."""
        (args, kwargs, result), self.last_call = self.last_call, ((), {}, None)
        if self._result is None:
            self._result, arguments = result, by_name(method, args, kwargs)
            places = {id(part): dotted(path) for path, part in containers_in(result) if not isinstance(part, tuple)}
            self._updated = {name: places[id(value)] for name, value in arguments.items() if id(value) in places}
        for path, leaf in leaves(result):
            if isinstance(leaf, (int, float, str)) and self._constants.setdefault(path, leaf) != leaf:
                self._varying.append(path)

    def described(self, wrapped: WrappedModel) -> SourceModule:
        settings, fed_back = wrapped.config.model, wrapped.fed_back
        method = getattr(wrapped.model, settings.method)
        inputs, constants = input_paths(method, wrapped.arguments, wrapped.config.declared)
        kinds = {dotted(path): type(part) for path, part in containers_in(self._result) if not fed_back.covers(path)}
        return SourceModule(
            settings.module or "",
            settings.method,
            type(wrapped.model).__name__,
            layout_of(wrapped.model),
            magnitudes_of(wrapped.model),
            inputs,
            {path: as_stored(value) for path, value in constants.items()},
            structure_of(self._result, wrapped.outputs | {path: name for name, path in fed_back.paths.items()}),
            _names_of(kinds),
            tuple(fed_back.paths),
            self._updated,
            self._obstacle(wrapped),
        )

    def _obstacle(self, wrapped: WrappedModel) -> str:
        config = wrapped.config
        if changed := [key for key in ("preprocess", "postprocess") if config.states(key)]:
            return f"with `{changed[0]}` it is not called as the module is"
        if config.export.pad_outputs:
            return "with `export.pad_outputs` it returns other tensors than the module"
        varying = [path for path in self._varying if not wrapped.fed_back.covers(path)]
        return f"the module returns `{dotted(varying[0])}`, which varies and is no tensor" if varying else ""


def _names_of(kinds: Mapping[str, type]) -> dict[str, str]:
    special = {path: kind for path, kind in kinds.items() if kind not in (list, tuple, dict)}
    return {path: f"{kind.__module__}:{kind.__qualname__}" for path, kind in special.items()}
