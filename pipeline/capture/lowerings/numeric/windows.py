"""The helpers that go with a transform: windows, frequencies and shifts."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...lowering import Lowering


def _number(size: Any) -> Tensor:
    return torch.full((), size, dtype=torch.float32)


def _hann(place: Tensor) -> Tensor:
    return (math.pi * place).sin() ** 2


def _hamming(place: Tensor, alpha: float = 0.54, beta: float = 0.46) -> Tensor:
    return alpha - beta * (2 * math.pi * place).cos()


def _blackman(place: Tensor) -> Tensor:
    return 0.42 - 0.5 * (2 * math.pi * place).cos() + 0.08 * (4 * math.pi * place).cos()


def _bartlett(place: Tensor) -> Tensor:
    return 1 - (2 * place - 1).abs()


def _kaiser(place: Tensor, beta: float = 12.0) -> Tensor:
    return torch.i0(beta * (4 * place * (1 - place)).sqrt()) / torch.i0(torch.full_like(place, beta))


def _window(shape: Callable[..., Tensor], window_length: Any, periodic: bool = True, *args: Any, **kwargs: Any) -> Any:
    """`shape` is a function of the place in the window, from 0 to 1."""
    length = _number(window_length)
    place = torch.arange(window_length, dtype=torch.float32) / (length if periodic else length - 1)
    window = shape(place, *args, **{name: kwargs[name] for name in ("alpha", "beta") if name in kwargs})
    return torch.where(length == 1, 1.0, window).to(kwargs.get("dtype") or torch.float32)


def _frequencies(onesided: bool, n: Any, d: Any = 1.0, *, dtype: torch.dtype | None = None, **placement: Any) -> Tensor:
    bins = torch.arange(n // 2 + 1 if onesided else n)
    signed = bins if onesided else torch.where(2 * bins >= n, bins - n, bins)
    frequencies: Tensor = signed / (_number(n) * d)
    return frequencies.to(dtype or torch.float32)


def _shift(inverse: bool, input: Tensor, dim: Any = None) -> Tensor:
    for axis in range(input.dim()) if dim is None else dim if isinstance(dim, Sequence) else [dim]:
        n = input.shape[axis]
        head = n // 2 if inverse else n - n // 2
        if isinstance(n, int):
            input = torch.cat([input.narrow(axis, head, n - head), input.narrow(axis, 0, head)], axis)
        else:  # Two halves would add up to a size that tracing does not recognise as n.
            input = input.index_select(axis, (torch.arange(n) + head) % _number(n).long())
    return input


_SHAPES = {"hann": _hann, "hamming": _hamming, "blackman": _blackman, "bartlett": _bartlett, "kaiser": _kaiser}
_HELPERS = {
    "fftfreq": partial(_frequencies, False),
    "rfftfreq": partial(_frequencies, True),
    "fftshift": partial(_shift, False),
    "ifftshift": partial(_shift, True),
}
_FUNCTIONS = {
    **{f"{name}_window": partial(_window, shape) for name, shape in _SHAPES.items()},
    **{f"fft_{name}": function for name, function in _HELPERS.items()},
}

WINDOWS = Lowering(
    "windows-and-frequencies",
    """The Hann, Hamming, Blackman, Bartlett and Kaiser windows, fftfreq, rfftfreq, fftshift and ifftshift.

    The exporter knows three of the windows, and only with their defaults; ONNX's Hamming window has other coefficients
    than PyTorch's; and tracing freezes a dynamic size in all of these. They become arithmetic on a Range.
    """,
    calls={
        **{getattr(torch, f"{name}_window"): _FUNCTIONS[f"{name}_window"] for name in _SHAPES},
        **{getattr(torch.fft, name): function for name, function in _HELPERS.items()},
    },
    decompositions={
        getattr(packet, overload): function
        for packet, function in ((getattr(torch.ops.aten, name), function) for name, function in _FUNCTIONS.items())
        for overload in packet.overloads()
        if not overload.endswith("out")
    },
)
