"""The model as a function from the config's inputs to the engine's outputs."""

from __future__ import annotations

import contextlib
import inspect
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import FrameType
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import torch

from ...config import Config
from ...config.profile import Dim
from ...errors import ConversionError, Diagnostic, InputError, SourceLine
from ...graph.arrays import Array, Feed
from ...store.structure import Structure
from .. import torch_compat
from ..calls.describing import CallForm
from ..diagnose.source_lines import SourceFinder, enter_model, summary_of
from ..evidence.probing import ModelRaised
from ..libraries import detector_in
from ..loading import without_gpu
from ..postprocess.head import with_stated_classes
from .added_inputs import AddedInputs, AddedState
from .arguments import ArgumentError, Arguments, argument_types, parameters_of
from .fed_back import FedBack
from .frames import preprocessed
from .holders import Entries, name_of_attribute
from .module_state import ModuleState
from .output_names import OutputError, OutputPath, choose_outputs, dotted
from .outputs import structure_of, tensors_of

_STATE: OutputPath = ("<state>",)
"""Stands for the place in the result of each output that was added for state."""


def to_tensor(array: Array) -> torch.Tensor:
    """A copy, since models write to their inputs."""
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    return torch.from_numpy(array.copy())


def to_array(tensor: torch.Tensor) -> Array:
    tensor = tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16))
    return tensor.numpy()


class OutputsChanged(Exception):
    """The model returns other tensors than it did at the first size."""


class _WithState(NamedTuple):
    result: Any
    state: dict[str, torch.Tensor]


def _module_paths(model: torch.nn.Module) -> Callable[[FrameType], str]:
    """Where any module is shared, PyTorch traces proxies of them all, which have only the attributes in common."""
    uses = Counter(id(child) for parent in model.modules() for child in parent.children())
    # An activation that many blocks share goes by the block that calls it.
    own = [(path, each) for path, each in model.named_modules() if uses[id(each)] < 2 or list(each.parameters())]
    paths = {id(vars(module)): path for path, module in own}
    return lambda frame: paths.get(id(getattr(torch_compat.module_called_in(frame), "__dict__", None)), "")


class WrappedModel:
    def __init__(self, model: torch.nn.Module, config: Config) -> None:
        self._detector = detector_in(model) if config.postprocess else None
        config = with_stated_classes(config, self._detector)
        self.model, self.config, self.profile = model, config, config.profile
        self.sources = SourceFinder(config.folder, _module_paths(model))
        self.outputs: dict[OutputPath, str] = {}
        self.structure: Structure = {}
        self.fed_back, self.form = FedBack(), CallForm()
        self.left_out: Sequence[str] = ()
        """The declared arguments that calls are not given for now."""
        self.state = ModuleState(model, config.model.method, [Entries("", self.fed_back.values, name_of_attribute)])
        self.changed_by: dict[str, Feed | None] = {}
        """All that a call has written to, with the first input that did, until that is shown to be harmless."""
        self._has_fast_path = any(isinstance(module, torch.nn.TransformerEncoder) for module in model.modules())
        self._needs_gradients = False
        """Whether the model takes gradients, and leaves it to its caller to switch them on."""
        self.returned: list[OutputPath] = []
        """Where the result has tensors, whether the engine keeps them or not."""
        self._method_name = config.model.method
        method = getattr(model, self._method_name, None)
        if not callable(method):
            message = f"{type(model).__name__} has no method {self._method_name!r}"
            raise InputError(Diagnostic(message, config.where("model", "method")))
        self.definition = self._definition(method)
        self.arguments = self._bind(method)
        self._declared_count = len(self.profile.inputs)
        self.optional_arguments = self.arguments.optional
        self.providers: list[AddedInputs] = []
        self._carrier: AddedState | None = None
        self._plain_config = config

    def add_inputs(self, provider: AddedInputs, dims: Mapping[str, Dim] | None = None) -> None:
        """From here on `config` and `profile` are the engine's, and each call takes the provider's inputs too."""
        self.config = self.config.with_added(tuple(provider.specs), dict(dims or {}))
        self.profile = self.config.profile
        self.providers.append(provider)

    def carry(self, carrier: AddedState | None, forms: int = 1) -> None:
        """Gives it inputs and outputs for state, in place of any that were added. Each form multiplies its paths."""
        export = self._plain_config.export
        export = export.model_copy(update={"max_variants": export.max_variants * forms})
        self.config, self.profile = replace(self._plain_config, export=export), self._plain_config.profile
        self.providers, self._carrier = [], carrier
        self.outputs = {path: name for path, name in self.outputs.items() if path[:1] != _STATE}
        if carrier:
            self.add_inputs(carrier)
            self.outputs |= {(*_STATE, name): name for name in carrier.pairs.values()}

    def feed_back(self, paths: Mapping[str, OutputPath]) -> None:
        """These parts of the result are then no outputs, and the next call names the others anew."""
        self.fed_back.paths, self.outputs = dict(paths), {}

    def call_model(self, tensors: Sequence[torch.Tensor]) -> Any:
        """Takes a tensor for each input of `profile`."""
        added = iter(tensors[self._declared_count :])
        with contextlib.ExitStack() as stack:
            for provider in self.providers:
                stack.enter_context(provider.given([next(added) for _ in provider.specs]))
            declared = self._preprocessed(tensors[: self._declared_count])
            return _WithState(*self._carrier.call(self._enter, declared)) if self._carrier else self._enter(declared)

    def _preprocessed(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        steps = [self.config.preprocess.get(spec.name) for spec in self.profile.inputs]
        return [preprocessed(x, own) if own else x for x, own in zip(tensors, steps, strict=False)]

    def _enter(self, tensors: Sequence[torch.Tensor]) -> Any:
        if self._needs_gradients:
            tensors = [x.detach().requires_grad_() if x.is_floating_point() else x for x in tensors]
        args, kwargs = self.arguments.bind(tensors, self.left_out)
        entry = self.model if self._method_name == "forward" else getattr(self.model, self._method_name)
        with torch.enable_grad() if self._needs_gradients else contextlib.nullcontext():
            result = enter_model(entry, args, kwargs | self.fed_back.values)
        self.fed_back.take_from(result)
        self.form.last_call = (args, kwargs, result)
        return result

    def select(self, result: Any) -> list[torch.Tensor]:
        """The engine's outputs out of the model's result. A complex one gains a last axis of 2."""
        result, state = result if isinstance(result, _WithState) else (result, {})
        tensors = {path: tensor for path, tensor in tensors_of(result).items() if not self.fed_back.covers(path)}
        if not self.outputs:
            self._name_outputs(result, list(tensors))
        expected = [path for path in self.outputs if path[:1] != _STATE] if self.config.outputs else self.returned
        if not tensors.keys() >= set(expected) or (not self.config.outputs and len(tensors) != len(expected)):
            now, before = (", ".join(dotted(p) or "one tensor" for p in paths) for paths in (tensors, expected))
            raise OutputsChanged(f"it returns ({now}) here, and ({before}) at other sizes or values")
        tensors |= {(*_STATE, name): tensor for name, tensor in state.items()}
        chosen = [t.detach() if t.requires_grad else t for t in (tensors[path] for path in self.outputs)]
        return [torch.view_as_real(t.resolve_conj()) if t.is_complex() else t for t in chosen]

    def run(self, feed: Feed, keep_state: bool = False) -> Feed:
        """PyTorch's own answer, with no lowering in the way."""
        try:
            result = self._call_eagerly(feed)
        except (Exception, SystemExit) as error:
            self.state.restore()
            if not self._needs_gradients and re.search(r"not require grad", str(error)):
                self._needs_gradients = True
                return self.run(feed, keep_state)
            where = self.sources.raised(error) if "TorchScript" not in str(error) else None
            raise ModelRaised(summary_of(error), where or self.sources.in_traceback(str(error))) from error
        try:
            self.form.learn(getattr(self.model, self._method_name))
            arrays = [to_array(tensor) for tensor in self.select(result)]
        except OutputsChanged as change:
            raise self.refusal_for(change) from None
        finally:
            changes = self.state.changes()
            for each in changes:
                self.changed_by.setdefault(each.holder.name.partition("[")[0], feed)
            if changes and not keep_state:
                self.state.restore()
        return dict(zip(self.outputs.values(), arrays, strict=True))

    def _call_eagerly(self, feed: Feed) -> Any:
        with torch.no_grad():
            if self._has_fast_path:
                # Hiding the GPU also turns off this module's fast path, whose results differ.
                with contextlib.suppress(Exception):
                    return self.call_model([to_tensor(array) for array in feed.values()])
                self.state.restore()
            with without_gpu():
                return self.call_model([to_tensor(array) for array in feed.values()])

    def refusal_for(self, change: OutputsChanged) -> ConversionError:
        advice = "return the same tensors on every path, or list the common ones in `outputs`"
        return ConversionError(Diagnostic(f"an engine has fixed outputs, but {change}", self.definition, help=advice))

    def _name_outputs(self, result: Any, paths: list[OutputPath]) -> None:
        wanted = self.config.outputs
        if not wanted and paths and self._detector and self._detector.outputs:
            wanted = self._detector.outputs(list(map(dotted, paths)))
        try:
            self.outputs = choose_outputs(paths, wanted, [spec.name for spec in self.profile.inputs])
        except OutputError as error:
            where = self.config.where("outputs") if paths else self.definition
            raise InputError(Diagnostic(str(error), where)) from None
        self.returned, self.structure = paths, structure_of(result, self.outputs, self.fed_back.paths.values())

    def _bind(self, method: Any) -> Arguments:
        parameters = parameters_of(method)
        inputs, pairs = [spec.name for spec in self.profile.inputs], self.config.state
        fed_back = [name for name in pairs if name not in inputs] if isinstance(pairs, dict) else []
        for name in fed_back:
            if not any(parameter.name in (name, "**") for parameter in parameters):
                message = f"`state` feeds `{name}`, which is neither in `inputs` nor a parameter of {self._method_name}"
                advice = "for state that the model keeps itself, write `state: auto`"
                raise InputError(Diagnostic(message, self.config.where("state", name), help=advice))
        defaults = {parameter.name: parameter.default for parameter in parameters}
        try:
            constants = {name: defaults.get(name) for name in fed_back} | self.config.model.call
            return Arguments(inputs, parameters, constants, argument_types(self.config))
        except ArgumentError as error:
            signature = f"{type(self.model).__name__}.{self._method_name}({', '.join(p.name for p in parameters)})"
            raise InputError(
                Diagnostic(
                    f"the inputs do not fit {signature}: {error}",
                    self.config.where("inputs"),
                    (f"it is defined at {self.definition}",) if self.definition else (),
                    "tensors go under `inputs` and constants under `model.call`; `name.0` and `name.key` are "
                    "elements of a list or dict argument",
                )
            ) from None

    def _definition(self, method: Any) -> SourceLine | None:
        code = getattr(inspect.unwrap(method), "__code__", None)
        return self.sources.among([(code.co_filename, code.co_firstlineno)]) if code else None
