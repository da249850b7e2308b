"""Switches off pinned attention kernels. They tune PyTorch on a GPU, and an engine has its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from ...errors import Diagnostic
from ..diagnose.source_lines import SourceFinder

ATTENTION_FUNCTIONS = ("scaled_dot_product_attention", "multi_head_attention_forward")
_PINNED = "the choice of attention kernel is switched off here"
_ADVICE = {_PINNED: "TensorRT chooses its own"}

_listeners: list[Callable[[str], None]] = []


@contextmanager
def without_gpu_modes(folder: Path, warnings: list[Diagnostic]) -> Iterator[None]:
    """Adds a warning for the first line of the model that uses each."""
    sources = SourceFinder(folder)

    def warn(message: str) -> None:
        if all(warning.message != message for warning in warnings) and (where := sources.here()):
            warnings.append(Diagnostic(message, where, help=_ADVICE[message]))

    with ExitStack() as stack:
        _listeners.append(warn)
        stack.callback(_listeners.pop)
        yield


def with_any_kernel(attention: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Calls one of ATTENTION_FUNCTIONS. Only PyTorch's plain kernel takes every call on the CPU."""
    if torch.backends.cuda.math_sdp_enabled():  # type: ignore[no-untyped-call]
        return attention(*args, **kwargs)
    for warn in _listeners[-1:]:
        warn(_PINNED)
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
        return attention(*args, **kwargs)
