"""For a model that is refused as a whole: the largest submodules that export by themselves."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import torch

from ...checks.probes import random_feed
from ...config import Config
from ...data import batches
from ...errors import ConversionError, Pth2trtError
from ...progress import note
from .. import torch_compat
from ..calls.parts import is_within
from ..calls.recording import Recording
from ..evidence.first_call import smallest_plain_size
from ..evidence.probing import ModelRaised
from ..model.module_state import ModuleState
from ..model.wrapped import WrappedModel
from .findings import Findings
from .from_calls import describe_calls

Export = Callable[[torch.nn.Module, Config], object]
_SMALLEST_SHARE = 0.05
_MOST_NAMED, _MOST_TRIED = 3, 5
_SECONDS = 60
"""No further part is tried after that."""


def name_convertible_parts(refusal: ConversionError, model: object, config: Config, export: Export) -> None:
    """In notes that are added to the refusal."""
    if not isinstance(model, torch.nn.Module) or torch_compat.is_torchscript(model):
        return
    shares = _shares(model)
    refused_in = [each.where.module for each in refusal.diagnostics if each.where]
    candidates = [path for path in shares if not any(is_within(module, path) for module in refused_in)]
    if not candidates:
        return
    note("looking for parts that convert by themselves")
    if not (found := list(itertools.islice(_exporting(candidates, model, config, export), _MOST_NAMED))):
        return
    whole = f"{config.model.module}." if config.model.module else ""
    parts = ", ".join(f"`{whole}{path}` ({shares[path]:.0%} of the weights)" for path in found)
    flags = " ".join(f"--module {whole}{path}" for path in found)
    route = f"`pth2trt init FACTORY --example FILE.py:NAME {flags}` writes their configs"
    notes = (f"these parts export by themselves: {parts}", f"{route}, and `pth2trt.attach` puts their engines in place")
    *others, last = refusal.diagnostics
    refusal.args = refusal.diagnostics = (*others, replace(last, notes=(*last.notes, *notes)))


def _shares(model: torch.nn.Module) -> dict[str, float]:
    """Largest first, and so each before its own parts. A single layer is not worth an engine."""
    sizes = {path: sum(each.numel() for each in module.parameters()) for path, module in model.named_modules()}
    holders = [path for path, module in model.named_modules() if path and any(True for _ in module.children())]
    shares = {path: sizes[path] / max(sizes[""], 1) for path in sorted(holders, key=lambda path: -sizes[path])}
    return {path: share for path, share in shares.items() if share >= _SMALLEST_SHARE}


def _exporting(candidates: list[str], model: torch.nn.Module, config: Config, export: Export) -> Iterator[str]:
    deadline, found, tried = time.monotonic() + _SECONDS, list[str](), 0
    for path in candidates:
        if tried == _MOST_TRIED or time.monotonic() > deadline:
            return
        if any(is_within(path, each) for each in found):
            continue
        module, findings = model.get_submodule(path), Findings(config.folder, {})
        with suppress(Pth2trtError, ModelRaised):
            as_loaded = ModuleState(module)
            if calls := _recorded(module, model, config).calls.get("forward"):
                tried += 1
                describe_calls(module, calls, as_loaded, findings)
                as_loaded.restore()
                export(module, replace(findings.config(**findings.settings), fix=config.fix))
                found.append(path)
                yield path


def _recorded(module: torch.nn.Module, model: torch.nn.Module, config: Config) -> Recording:
    profile, recording = config.profile, Recording(module)
    sizes = [smallest_plain_size(profile), profile.corner("opt")]
    feeds = list(itertools.islice(batches(config), 2)) or [random_feed(profile, each) for each in sizes]
    with recording.watching(["forward"]):
        wrapped = WrappedModel(model, config)
        for feed in feeds:
            wrapped.run(feed)
    return recording
