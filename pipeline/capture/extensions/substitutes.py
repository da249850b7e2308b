"""All that stands in for a model's own code, from its first import to its last call."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Literal, TypeVar

import torch

from ...config import Config
from ...config.code_files import owner_of
from ...errors import Diagnostic, InputError
from ...store.settings import without_absolute_paths
from ..loading import without_gpu
from .advice import with_import_advice
from .comparison import compare
from .cuda_checks import passing_cuda_checks
from .gpu_modes import without_gpu_modes
from .importing import Importer, forget_module, is_within
from .kernel import Extension
from .known import EXTENSIONS
from .rebinding import Rebinder
from .replacements import Replacement
from .stubs import Stub
from .usage import Use, noticed, recording_uses

T = TypeVar("T")


@dataclass(frozen=True)
class StandIn:
    """One line of the manifest and the summary."""

    name: str
    kind: Literal["stub", "replaced", "built-in"]
    detail: str


class Substitutes:
    def __init__(self, config: Config, needed: Collection[str] = ()) -> None:
        self._config, self._undo = config, ExitStack()
        self._rebinder = Rebinder(self._undo)
        self._replacements = [Replacement(target, source, config) for target, source in config.model.replace.items()]
        watched = [replacement.module for replacement in self._replacements]
        self.importer = Importer(config.model.stubs, needed, watched, self._on_import)
        self.uses: dict[str, Use] = {}
        self.warnings: list[Diagnostic] = []
        self._stood_in: list[object] = []

    @contextmanager
    def in_place(self) -> Iterator[Substitutes]:
        with self.importer.installed(), recording_uses(self.uses), self._undo:
            for name, module in list(sys.modules.items()):
                for extension in EXTENSIONS:
                    if isinstance(module, ModuleType) and extension.offers_kernels_in(name):
                        self._stand_in(module, extension)
            # The replacements may lie in the model's own file, which is imported as a factory's is.
            with without_gpu(), torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                for replacement in self._replacements:
                    replacement.load()
                for replacement in self._replacements:
                    if replacement.module in sys.modules or replacement.module.endswith(".py"):
                        self._replace(replacement, replacement.find_module())
            yield self

    def adopt(self, model: object) -> None:
        """Once the model is made, and with it the path that its modules are found on."""
        for replacement in self._replacements:
            with without_gpu():
                self._replace(replacement, replacement.find_module())
        if isinstance(model, torch.nn.Module):
            self._rebinder.reach_into(model)
            for replacement in self._replacements:
                replacement.note_layers(model)

    def account(self) -> tuple[StandIn, ...]:
        """After the model's last call. Raises if a replacement took no part, or a real kernel disagrees."""
        if unused := [replacement.never_used() for replacement in self._replacements if not replacement.is_used]:
            raise InputError(*unused)
        idle = self._idle_stubs()
        where = self._config.where("model", "stubs")
        self.warnings += [Diagnostic(f"the stub `{name}` was never imported", where, help="remove it") for name in idle]
        replaced = without_absolute_paths([[each.target, each.source] for each in self._replacements])
        uses = dict(self.uses)  # A kernel that is being compared may call another's stand-in.
        return (
            *(StandIn(name, "stub", "imported as empty") for name in self._config.model.stubs if name not in idle),
            *(StandIn(target, "replaced", source) for target, source in replaced),
            *(StandIn(name, "built-in", f"{u.kernel.computes}; {compare(name, u)}") for name, u in uses.items()),
        )

    def explained(self, error: InputError) -> InputError:
        return with_import_advice(error, self._idle_stubs())

    def _idle_stubs(self) -> list[str]:
        served = self.importer.served
        return [stub for stub in self._config.model.stubs if not any(is_within(name, stub) for name in served)]

    def _on_import(self, module: ModuleType, extension: Extension | None) -> None:
        if extension and extension.offers_kernels_in(module.__name__):
            self._stand_in(module, extension)
        for replacement in self._replacements:
            if replacement.module == module.__name__:
                self._replace(replacement, module)

    def _stand_in(self, module: ModuleType, extension: Extension) -> None:
        home = extension.package or module.__name__
        if isinstance(module, Stub):
            kernels = {name: noticed(f"{home}:{name}", kernel) for name, kernel in extension.kernels.items()}
            vars(module).update({**extension.extras, **kernels})
            self._trust(module, *kernels.values())
            return
        if _only_shares_its_name(module, extension):
            return
        for name, kernel in extension.kernels.items():
            # A package offers again what its inner module has, and an older release lacks some.
            if (real := vars(module).get(name)) and not self._is_stood_in(real):
                self._rebinder.rebind(module, name, stand_in := noticed(f"{home}:{name}", kernel, real))
                self._trust(module, stand_in)

    def _replace(self, replacement: Replacement, module: ModuleType) -> None:
        replacement.apply(module, self._rebinder)
        if replacement.in_place is not None:
            self._trust(module, replacement.in_place)

    def _trust(self, *stood_in: object) -> None:
        """Code that holds one of these may ask for CUDA tensors, and be given the CPU's."""
        if not self._stood_in:
            self._undo.enter_context(passing_cuda_checks(self._is_stood_in))
        self._stood_in += stood_in

    def _is_stood_in(self, value: object) -> bool:
        return any(value is each for each in self._stood_in)


def _only_shares_its_name(module: ModuleType, extension: Extension) -> bool:
    """A Python file of the user's may compute anything, unless it is part of a copy of the library."""
    in_library = extension.package and is_within(module.__package__ or "", extension.package)
    return _is_users_python(module) and not in_library


def _is_users_python(module: object) -> bool:
    file = getattr(module, "__dict__", {}).get("__file__") or ""
    return file.endswith(".py") and owner_of(file) == "user"


def with_substitutes(config: Config, work: Callable[[Substitutes], T], may_reload: bool = True) -> T:
    """`work` loads and calls the model.

    Much code catches the ImportError of a package, and then calls it all the same. That shows only when it fails, and
    then the user's modules are imported again, with the stand-in.
    """
    before, first = set(sys.modules), Substitutes(config)
    try:
        return _attempt(config, first, work)
    except InputError as error:
        if not (first.importer.withheld and may_reload):
            raise
        for name in set(sys.modules) - before:
            if _is_users_python(sys.modules[name]):
                forget_module(name)
        second = Substitutes(config, first.importer.withheld)
        try:
            return _attempt(config, second, work)
        except InputError:
            if second.uses:
                raise
            raise error from error.__cause__


def _attempt(config: Config, substitutes: Substitutes, work: Callable[[Substitutes], T]) -> T:
    try:
        with without_gpu_modes(config.folder, substitutes.warnings), substitutes.in_place():
            return work(substitutes)
    except InputError as error:
        raise substitutes.explained(error) from error.__cause__
