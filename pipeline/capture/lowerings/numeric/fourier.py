"""torch.fft, stft and istft as ONNX's DFT and STFT, with nothing assumed about lengths."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor

from ...lowering import Lowering
from ..custom_operators import custom_operator, translations
from ..onnx_script import Value, op, target_opset
from .sizes import padded, resized

MOST_SHIFTS = 16
"""Overlap-add sums this many shifted copies at most; beyond that it is a transposed convolution."""


def _precise(x: Value, length: Any) -> Value:
    """ONNX Runtime's float32 DFT is off by 0.4% at 16,000 points, unless the length is a power of two.

    The export check would fail on that, so the exported graph asks for float64. The graph rules take the casts away.
    """
    power_of_two = isinstance(length, int) and length & (length - 1) == 0
    return x if power_of_two else op.Cast(x, to=ir.DataType.DOUBLE)


def _spectrum_like(x: Tensor, axis: int, length: Any, inverse: bool, onesided: bool) -> Tensor:
    return x.new_empty(*x.shape[:axis], length // 2 + 1 if onesided else length, *x.shape[axis + 1 : -1], 2)


@custom_operator("(Tensor x, int axis, SymInt length, bool inverse, bool onesided) -> Tensor", _spectrum_like)
def dft(x: Value, axis: int, length: Any, inverse: bool, onesided: bool) -> Value:
    if axis == 0:  # Up to opset 19 the first axis is the batch, and cannot be transformed.
        return op.Squeeze(dft.translation(op.Unsqueeze(x, [0]), 1, length, inverse, onesided), [0])
    versioned = target_opset()  # The axis is an attribute before opset 20, and an input from then on.
    spectrum = versioned.DFT(_precise(x, length), length, axis=axis, inverse=int(inverse), onesided=int(onesided))
    return op.Cast(spectrum, to=ir.DataType.FLOAT)


def _frames_like(x: Tensor, window: Tensor, hop: int, onesided: bool) -> Tensor:
    n = window.shape[0]
    return x.new_empty(x.shape[0], (x.shape[1] - n) // hop + 1, n // 2 + 1 if onesided else n, 2)


@custom_operator("(Tensor x, Tensor window, int hop, bool onesided) -> Tensor", _frames_like)
def short_time_dft(x: Value, window: Value, hop: int, onesided: bool) -> Value:
    n = window.shape[0]
    signal = _precise(op.Unsqueeze(x, [2]), n)
    return op.Cast(op.STFT(signal, hop, _precise(window, n), onesided=int(onesided)), to=ir.DataType.FLOAT)


def _joined(pairs: Tensor, like: Tensor, axis: int, length: Any, power: float) -> Tensor:
    """The transform of `like` as a complex tensor, times length ** power."""
    real, imaginary = pairs.select(-1, 0), pairs.select(-1, 1)
    if not like.is_complex():
        # The first and the middle bin are exactly real. Rounding noise there would flip a phase between π and -π.
        imaginary = imaginary.masked_fill(_is_own_mirror(real, axis, length), 0)
    if power:
        scale = (length if isinstance(length, int) else torch.full((), length, dtype=torch.float32)) ** power
        real, imaginary = real * scale, imaginary * scale
    dtype = torch.float64 if like.dtype.to_real() == torch.float64 else torch.float32
    return torch.complex(real.to(dtype), imaginary.to(dtype))


def _is_own_mirror(spectrum: Tensor, axis: int, length: Any) -> Tensor:
    bins = torch.arange(spectrum.shape[axis]).reshape(-1, *[1] * (spectrum.dim() - 1 - axis))
    return (bins == 0) | (2 * bins == length)  # type: ignore[no-any-return]


def _along(x: Tensor, axis: int, length: Any, inverse: bool, norm: str | None, onesided: bool = False) -> Tensor:
    """One transform, of a signal that is no longer than `length`."""
    parts = torch.stack([x.real, x.imag], -1) if x.is_complex() else x.unsqueeze(-1)
    # A one-sided inverse of real values is the conjugate of the forward transform.
    pairs = dft(parts.float(), axis, length, inverse and not onesided, onesided)
    power = {"backward": -float(inverse), "forward": inverse - 1.0, "ortho": -0.5}[norm or "backward"]
    spectrum = _joined(pairs, x, axis, length, power + (inverse and not onesided))  # ONNX's inverse has the 1/n.
    return torch.conj_physical(spectrum) if inverse and onesided else spectrum


def _from_half(x: Tensor, axis: int, length: Any, inverse: bool, norm: str | None) -> Tensor:
    """The real signal of a Hermitian spectrum: each bin but the first and the middle one also stands for its mirror."""
    half = resized(x, axis, length // 2 + 1)
    return _along(half * torch.where(_is_own_mirror(half, axis, length), 1.0, 2.0), axis, length, inverse, norm).real


def _transform(kind: str, inverse: bool, input: Tensor, s: Any = None, dim: Any = None, norm: Any = None) -> Tensor:
    """Any of torch.fft's transforms, by `kind`: complex to complex, real to half, or half to real."""
    if dim is None:
        dim = range(-len(s), 0) if s is not None else range(input.dim())
    axes = [axis % input.dim() for axis in (dim if isinstance(dim, Sequence) else [dim])]
    given = [None if isinstance(n, int) and n == -1 else n for n in (s if s is not None else [None] * len(axes))]
    lengths = [input.shape[axis] if n is None else n for axis, n in zip(axes, given, strict=True)]
    x, steps = input, list(zip(axes, lengths, strict=True))
    if kind == "to half":
        axis, length = steps.pop()
        x = _along(resized(x, axis, length), axis, length, inverse, norm, onesided=True)
    for axis, length in steps[:-1] if kind == "from half" else steps:
        x = _along(resized(x, axis, length), axis, length, inverse, norm)
    if kind == "from half":
        x = _from_half(x, axes[-1], 2 * (lengths[-1] - 1) if given[-1] is None else lengths[-1], inverse, norm)
    return x


def _spellings(name: str, kind: str, inverse: bool) -> dict[str, Callable[..., Tensor]]:
    def one(input: Tensor, n: Any = None, dim: int = -1, norm: str | None = None) -> Tensor:
        return _transform(kind, inverse, input, [n], [dim], norm)

    def two(input: Tensor, s: Any = None, dim: Any = (-2, -1), norm: str | None = None) -> Tensor:
        return _transform(kind, inverse, input, s, dim, norm)

    return {name: one, f"{name}2": two, f"{name}n": partial(_transform, kind, inverse)}


def _centred_window(window: Tensor | None, n_fft: int, win_length: int | None) -> Tensor:
    window = torch.ones(win_length or n_fft) if window is None else window
    spare = n_fft - window.shape[0]
    return padded(window, 0, spare // 2, spare - spare // 2) if spare else window


def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    hop, x = hop_length or n_fft // 4, input if input.dim() == 2 else input.unsqueeze(0)
    if center:
        x = torch.nn.functional.pad(x.unsqueeze(1), (n_fft // 2, n_fft // 2), pad_mode).squeeze(1)
    elif align_to_window:
        margin = (n_fft - (win_length or n_fft)) // 2
        x = padded(x, 1, margin, margin)
    window = _centred_window(window, n_fft, win_length)
    is_complex = x.is_complex() or window.is_complex()
    if is_complex:
        spectrum = _along(x.unfold(1, n_fft, hop) * window, 2, n_fft, False, "ortho" if normalized else None)
    else:
        pairs = short_time_dft(x.float(), window.float(), hop, onesided is not False)
        spectrum = _joined(pairs, x, 2, n_fft, -0.5 * normalized)
    spectrum = spectrum.transpose(1, 2) if input.dim() == 2 else spectrum[0].transpose(0, 1)
    return spectrum if (is_complex if return_complex is None else return_complex) else torch.view_as_real(spectrum)


def _overlap_add(frames: Tensor, hop: int) -> Tensor:
    """[batch, frames, n] → [batch, samples], with zeros at the end up to a whole number of hops."""
    shifts = -(-frames.shape[2] // hop)
    pieces = resized(frames, 2, shifts * hop).unflatten(2, (shifts, hop))
    if shifts > MOST_SHIFTS:
        delays = (torch.arange(shifts)[:, None] == torch.arange(shifts)).to(frames.dtype)
        return torch.conv_transpose2d(pieces.transpose(1, 2), delays[:, None, :, None]).flatten(1)
    first, *rest = (padded(pieces.select(2, k), 1, k, shifts - 1 - k) for k in range(shifts))
    return sum(rest, first).flatten(1)


def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Any = None,
    return_complex: bool = False,
) -> Tensor:
    hop, norm = hop_length or n_fft // 4, "ortho" if normalized else None
    spectra = (input if input.dim() == 3 else input.unsqueeze(0)).transpose(1, 2)
    frames = (_along if return_complex else _from_half)(spectra, 2, n_fft, True, norm)
    window = _centred_window(window, n_fft, win_length)
    signal = _overlap_add(frames * window, hop)
    envelope = _overlap_add((window * window).expand(1, frames.shape[1], n_fft), hop)
    start, total = n_fft // 2 if center else 0, n_fft + hop * (frames.shape[1] - 1)
    kept = total - start * (2 if length is None else 1)
    signal = signal.narrow(1, start, kept) / envelope.narrow(1, start, kept)
    signal = signal if length is None else resized(signal, 1, length)
    return signal if input.dim() == 3 else signal[0]


def _uncentred_stft(x: Tensor, n_fft: int, hop: Any = None, win: Any = None, window: Any = None, *rest: Any) -> Tensor:
    return stft(x, n_fft, hop, win, window, False, "constant", *rest)


_TRANSFORMS = {
    **_spellings("fft", "complex", inverse=False),
    **_spellings("ifft", "complex", inverse=True),
    **_spellings("rfft", "to half", inverse=False),
    **_spellings("ihfft", "to half", inverse=True),
    **_spellings("hfft", "from half", inverse=False),
    **_spellings("irfft", "from half", inverse=True),
}
OVERLOADS: dict[Any, Callable[..., Tensor]] = {
    **{getattr(torch.ops.aten, f"fft_{name}").default: function for name, function in _TRANSFORMS.items()},
    torch.ops.aten.stft.default: _uncentred_stft,
    torch.ops.aten.stft.center: stft,
    torch.ops.aten.istft.default: istft,
}
"""The same as a saved program spells them."""

FOURIER = Lowering(
    "fourier-transforms",
    """All of torch.fft's transforms, stft and istft, with dynamic batch and length.

    PyTorch's own tracing of these assumes the example's length, or reads the window's values (istft). They become
    ONNX DFT and STFT nodes, one axis at a time, which the `dft` and `stft` rules then lower. The overlap-add of istft
    is a sum of shifted copies.
    """,
    calls={
        **{getattr(torch.fft, name): function for name, function in _TRANSFORMS.items()},
        torch.stft: stft,
        Tensor.stft: stft,
        torch.istft: istft,
        Tensor.istft: istft,
        **OVERLOADS,
    },
    translations=translations(dft, short_time_dft),
)
