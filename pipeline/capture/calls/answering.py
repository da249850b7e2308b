"""Answers a module's calls with an engine."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from ...checks.state import CarriedState
from ...config.profile import Profile, TensorSpec
from ...errors import Diagnostic, InputError
from ...store.source_module import SourceModule
from .. import libraries
from .parts import Parts, argument_of, as_stored, by_name, is_within, parts_of
from .results import ResultBuilder

_AGAIN = "record such a call with `pth2trt init --example`, or edit the config, and run pth2trt again"


@dataclass(frozen=True)
class FlatEngine:
    run: Callable[..., dict[str, torch.Tensor]]
    """Takes and gives tensors by name."""
    reset: Callable[[], None]
    profile: Profile
    handed_back: CarriedState
    """The state that the caller keeps, as it does with the module."""


class KeptState:
    """Stands for state that the engine keeps. The caller hands it back, as it would the state itself."""


class EngineMethod:
    def __init__(self, module: torch.nn.Module, method: Callable[..., Any], source: SourceModule, engine: FlatEngine):
        self._module, self._method, self._source, self._engine = module, method, source, engine
        self._specs = {spec.name: spec for spec in engine.profile.inputs}
        self._results = ResultBuilder(module, source)
        self._taken = list(dict.fromkeys(map(argument_of, source.inputs)))
        self._kept: KeptState | None = None

    def answer(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        call = libraries.usual_call(self._module, by_name(self._method, args, kwargs), self._taken)
        handed = [call.arguments.pop(name, None) for name in self._source.fed_back]
        try:
            parts = parts_of(call.arguments)
            feed = self._completed(self._inputs_of(parts))
            self._require_constants(parts, call.free)
            self._continue_from(handed)
            outputs = self._engine.run(**feed)
        except InputError as error:
            name = ".".join(filter(None, [self._source.path or self._source.class_name, self._source.method]))
            raise error.prefixed(f"the engine of {name}: ") from None
        self._kept = KeptState()
        tensors: dict[str, Any] = {name: self._as_the_module_would(x) for name, x in outputs.items()}
        return call.finish(
            self._results.built(tensors | dict.fromkeys(self._source.fed_back, self._kept), call.arguments)
        )

    def _inputs_of(self, parts: Parts) -> dict[str, torch.Tensor]:
        inputs = self._source.inputs
        if unknown := [path for path in parts.tensors if path not in inputs]:
            message = f"it was given the tensor `{unknown[0]}`, and has no such input"
            raise InputError(Diagnostic(message, notes=(f"it takes {', '.join(self._taken)}",), help=_AGAIN))
        feed = {inputs[path]: tensor for path, tensor in parts.tensors.items()}
        for path in [path for path in inputs if isinstance(parts.constants.get(path), (int, float))]:
            spec, number = self._specs[inputs[path]], parts.constants.pop(path)
            feed[spec.name] = torch.tensor(number, dtype=getattr(torch, spec.dtype) if "float" in spec.dtype else None)
        return feed

    def _require_constants(self, parts: Parts, free: Sequence[str]) -> None:
        wanted, state = self._source.constants, self._state_paths()
        for path in dict.fromkeys([*parts.constants, *wanted]):
            given = as_stored(parts.constants.get(path))
            is_same = path in parts.constants and path in wanted and given == wanted[path]
            if is_same or path in free or any(is_within(each, path) for each in state):  # or the state is empty
                continue
            now = repr(given) if path in parts.constants else "left out"
            then = f"for {wanted[path]!r}" if path in wanted else "without it"
            raise InputError(Diagnostic(f"`{path}` is {now}, and it was made {then}", help=_AGAIN))

    def _state_paths(self) -> list[str]:
        return [path for path, name in self._source.inputs.items() if name in self._engine.handed_back.pairs]

    def _completed(self, feed: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """A caller leaves out the state on a first call, and a mask where nothing is padded."""
        state, profile = self._engine.handed_back, self._engine.profile
        has_state = not feed.keys().isdisjoint(state.pairs)
        for name in state.pairs.keys() - self._source.inputs.values():  # it tells a first call from the others
            feed[name] = torch.full((1,), int(has_state))
        names = [name for name in self._source.inputs.values() if name not in feed]
        absent = [self._specs[n] for n in names if self._specs[n].mask_kind or (n in state.pairs and not has_state)]
        known = replace(profile, inputs=tuple(self._specs[name] for name in feed))
        if absent and (sizes := known.sizes_of({name: tuple(x.shape) for name, x in feed.items()})) is not None:
            sizes |= {} if has_state else {name: profile.dims[name].min for name in state.own_dims(profile)}
        else:
            sizes = profile.corner("min")  # the engine then says which size it does not take
        device = next((tensor.device for tensor in feed.values()), None)
        return feed | {spec.name: _neutral(spec, spec.shape_at(sizes), device) for spec in absent}

    def _continue_from(self, handed: list[Any]) -> None:
        if handed and all(each is None for each in handed):
            self._engine.reset()
        elif any(each is not self._kept for each in handed):
            message = (
                f"it keeps `{self._source.fed_back[0]}` itself, and takes only None or what its last call returned"
            )
            raise InputError(Diagnostic(message, help="declare the state under `inputs` to pass any other"))

    def _as_the_module_would(self, tensor: torch.Tensor) -> torch.Tensor:
        """The program may have moved the module to half precision, and the engine's types are its own."""
        if not tensor.is_floating_point() or tensor.dtype == torch.float64:
            return tensor
        weights = (each.dtype for each in self._module.parameters() if each.is_floating_point())
        return tensor.to(next(weights, torch.float32))


def _neutral(spec: TensorSpec, shape: tuple[int, ...], device: torch.device | None) -> torch.Tensor:
    return torch.full(shape, int(spec.mask_kind == "mask"), dtype=getattr(torch, spec.dtype), device=device)
