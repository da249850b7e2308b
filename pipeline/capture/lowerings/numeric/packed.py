"""Packed sequences, kept padded.

While tracing, a PackedSequence holds every row [steps × batch, ...] in `data`, and in `batch_sizes` the mask
[steps, batch] of the rows that count. Nothing is sorted.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from ... import torch_compat
from ...lowering import Lowering
from .recurrent import RECURRENT, run_layers
from .sizes import lengths_tensor, resized


def _is_padded(sequence: Any) -> bool:
    return isinstance(sequence, PackedSequence) and sequence.batch_sizes.dim() == 2


def _pack(input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True) -> PackedSequence:
    steps = input.transpose(0, 1) if batch_first else input
    mask = torch.arange(steps.shape[0])[:, None] < lengths_tensor(lengths)
    return PackedSequence(steps.flatten(0, 1), mask)


def _padding(original: Callable[..., Any]) -> Callable[..., Any]:
    def pad_packed_sequence(
        sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: Any = None
    ) -> Any:
        if not _is_padded(sequence):
            return original(sequence, batch_first, padding_value, total_length)
        mask, rows = sequence.batch_sizes, sequence.data
        lengths = mask.sum(0)
        steps = rows.reshape(*mask.shape, *rows.shape[1:])
        steps = steps.masked_fill(~mask.reshape(*mask.shape, *[1] * (rows.dim() - 1)), padding_value)
        if total_length is None:
            longest = lengths.max().item()
            torch_compat.assume(longest >= 1)
            torch_compat.assume(longest <= steps.shape[0])
            steps = steps.narrow(0, 0, longest)  # type: ignore[arg-type]
        else:
            steps = resized(steps, 0, total_length, padding_value)
        return steps.transpose(0, 1) if batch_first else steps, lengths

    return pad_packed_sequence


def _zero_states(layer: Any, rows: Tensor, batch: Any) -> list[Tensor]:
    widths = [layer.proj_size or layer.hidden_size, *([layer.hidden_size] if layer.mode == "LSTM" else [])]
    return [rows.new_zeros(layer.num_layers * (2 if layer.bidirectional else 1), batch, width) for width in widths]


def _forwarding(original: Callable[..., Any]) -> Callable[..., Any]:
    def forward(self: Any, input: Any, hx: Any = None) -> Any:
        if not _is_padded(input):
            return original(self, input, hx)
        weights = torch_compat.recurrent_weights(self)
        mask, rows = input.batch_sizes, input.data
        states = _zero_states(self, rows, mask.shape[1]) if hx is None else [hx] if torch.is_tensor(hx) else hx
        # TensorRT computes the padding's steps too, so a NaN there must not get in.
        x = rows.reshape(*mask.shape, rows.shape[1]).masked_fill(~mask[..., None], 0)
        y, *lasts = run_layers(self.mode, x, states, weights, self.bias, self.num_layers, mask.sum(0).int())
        return PackedSequence(y.flatten(0, 1), mask), tuple(lasts) if self.mode == "LSTM" else lasts[0]

    return forward


PACKED = Lowering(
    "packed-sequences",
    """pack_padded_sequence and pad_packed_sequence around recurrent layers.

    Packing reads the lengths in Python, which cannot be traced. The batch stays padded and unsorted instead, and the
    lengths go to the layer's `sequence_lens` input. Without `total_length`, the result is cut to the longest sequence,
    as in PyTorch, so its size depends on the data. Row-wise work on `.data` converts; a model that reads
    `.batch_sizes`, or sums over `.data`, fails the export check. Pass the lengths as a tensor: `.tolist()` freezes the
    batch size.
    """,
    patches={
        "torch.nn.utils.rnn:pack_padded_sequence": lambda original: _pack,
        "torch.nn.utils.rnn:pad_packed_sequence": _padding,
        **{f"torch.nn.modules.rnn:{layer}.forward": _forwarding for layer in ("LSTM", "GRU", "RNN")},
    },
    translations=RECURRENT.translations,
)
