"""Holds a stand-in against the real kernel, on the first call that the model made."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch

from ...config.code_files import owner_of
from ...errors import ConversionError, Diagnostic
from .. import torch_compat
from ..diagnose.source_lines import summary_of
from .usage import Use, copy_of

_LIMITS = {torch.float16: 1e-2, torch.bfloat16: 5e-2}
_LIMIT = 2e-3
"""Of the result's peak. A kernel may multiply in TF32, and another formula is wrong by far more."""


def kernel_device() -> str | None:
    return "cuda" if torch.cuda.is_available() else None


def compare(name: str, use: Use) -> str:
    """What came of it, in words. A difference is a ConversionError, since the reference has it too."""
    if use.real is None:
        return "the real kernel is not installed"
    # The user's copy of a library may have been changed, or written for the CPU.
    is_users = inspect.isfunction(use.real) and owner_of(use.real.__code__.co_filename) == "user"
    if not (device := kernel_device() or ("cpu" if is_users else None)):
        return "not compared with the real kernel: there is no GPU"
    if use.call is None:
        return "not compared with the real kernel: no probe reached it"
    halved = use.kernel.half_arguments
    call = copy_of(use.call, lambda key, x: x.half() if key in halved and x.dtype == torch.float32 else x)
    try:
        expected = _answer(use, use.real, call, device)
    except Exception as failure:
        return f"not compared: the real kernel raised {summary_of(failure)}"
    ours = _answer(use, use.kernel.stand_in, call, "cpu")
    advice = f'give your own: `model.replace: {{"{name}": standins.py:{name.rpartition(":")[2]}}}`'
    if [x.shape for x in ours] != [x.shape for x in expected]:
        raise ConversionError(Diagnostic(f"the stand-in for {name} gives other shapes than the kernel", help=advice))
    errors = [_error(mine, theirs) for mine, theirs in zip(ours, expected, strict=True)]
    for error, theirs in zip(errors, expected, strict=True):
        if not error <= _LIMITS.get(theirs.dtype, _LIMIT):
            message = f"the stand-in for {name} differs from the real kernel by {error:.1e} of its peak"
            raise ConversionError(Diagnostic(message, help=advice))
    return f"within {max(errors):.1e} of the real kernel"


def _answer(use: Use, function: Callable[..., Any], call: inspect.BoundArguments, device: str) -> list[torch.Tensor]:
    call = copy_of(call, lambda _, x: x.detach().to(device, copy=True))
    with torch.no_grad():
        answer = use.kernel.answer(function(*call.args, **call.kwargs), call.arguments)
    return [tensor.cpu() for tensor in torch_compat.tree_leaves(answer)]


def _error(ours: torch.Tensor, expected: torch.Tensor) -> float:
    ours, expected = ours.double(), expected.double()
    gaps = torch.where(torch.isclose(ours, expected, rtol=0, atol=0, equal_nan=True), 0, (ours - expected).abs())
    return float(gaps.max() / expected.nan_to_num(0, 0, 0).abs().max().clamp(min=1e-30)) if gaps.numel() else 0.0
