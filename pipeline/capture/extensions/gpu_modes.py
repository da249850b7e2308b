"""Switches off `autocast` and pinned attention kernels. They tune PyTorch on a GPU, and an engine has its own."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from ...errors import Diagnostic
from ..diagnose.source_lines import SourceFinder

ATTENTION_FUNCTIONS = ("scaled_dot_product_attention", "multi_head_attention_forward")
_AUTOCAST = "autocast is switched off here, so the export computes in float32"
_PINNED = "the choice of attention kernel is switched off here"
_ADVICE = {_AUTOCAST: "`precision` sets the engine's type", _PINNED: "TensorRT chooses its own"}

_listeners: list[Callable[[str], None]] = []


@contextmanager
def without_gpu_modes(folder: Path, warnings: list[Diagnostic]) -> Iterator[None]:
    """Adds a warning for the first line of the model that uses each. Other threads keep their autocast."""
    sources, exporting = SourceFinder(folder), threading.current_thread()
    make, switch_on, switch_off = torch.autocast.__init__, torch.autocast.__enter__, torch.autocast.__exit__

    def warn(message: str) -> None:
        if all(warning.message != message for warning in warnings) and (where := sources.here()):
            warnings.append(Diagnostic(message, where, help=_ADVICE[message]))

    @functools.wraps(make)
    def remember(self: Any, device_type: str, dtype: Any = None, enabled: bool = True, *args: Any, **kw: Any) -> None:
        # With no GPU, PyTorch forgets that it was asked.
        make(self, device_type, dtype, enabled, *args, **kw)
        self.asked_for = enabled

    def enter(self: Any) -> Any:
        if threading.current_thread() is not exporting:
            return switch_on(self)  # type: ignore[no-untyped-call]
        if getattr(self, "asked_for", True):
            warn(_AUTOCAST)
        return self

    def leave(self: Any, *error: Any) -> Any:
        return False if threading.current_thread() is exporting else switch_off(self, *error)

    with ExitStack() as stack:
        stack.enter_context(torch.autocast("cpu", enabled=False))  # The caller of the API may have it on.
        methods: dict[str, Any] = {"__init__": remember, "__enter__": enter, "__exit__": leave}
        stack.enter_context(patch.multiple(torch.autocast, **methods))
        _listeners.append(warn)
        stack.callback(_listeners.pop)
        yield


def with_any_kernel(attention: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Calls one of ATTENTION_FUNCTIONS. Only PyTorch's plain kernel takes every call on the CPU."""
    if torch.backends.cuda.math_sdp_enabled():
        return attention(*args, **kwargs)
    for warn in _listeners[-1:]:
        warn(_PINNED)
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
        return attention(*args, **kwargs)
