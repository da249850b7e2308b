"""LSTM, GRU and plain RNN layers as ONNX's own operators, at any length."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...lowering import Lowering
from ..custom_operators import custom_operator, translations
from ..onnx_script import Value, op

aten = torch.ops.aten
_GATE_ORDER = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2), "RNN_TANH": (0,), "RNN_RELU": (0,)}
"""PyTorch's gates in the order that ONNX stores them, by `RNNBase.mode`."""


def _results_like(mode: str, x: Tensor, w: Any, r: Any, b: Any, lengths: Any, h: Tensor, c: Any) -> tuple[Tensor, ...]:
    return x.new_empty(x.shape[0], *h.shape), h.new_empty(h.shape), h.new_empty(h.shape)


@custom_operator(
    "(str mode, Tensor x, Tensor w, Tensor r, Tensor? b, Tensor? lengths, Tensor h, Tensor? c)"
    " -> (Tensor, Tensor, Tensor)",
    _results_like,
)
def recurrent_layer(
    mode: str, x: Value, w: Value, r: Value, b: Value, lengths: Value, h: Value, c: Value
) -> Sequence[Value]:
    """The outputs [steps, directions, batch, hidden], the last hidden state and, for an LSTM, the last cell state."""
    directions, _, hidden = r.shape
    shared = {"hidden_size": hidden, "direction": "bidirectional" if directions == 2 else "forward"}
    if mode == "LSTM":
        return tuple(op.LSTM(x, w, r, b, lengths, h, c, **shared))
    if mode == "GRU":
        y, last = op.GRU(x, w, r, b, lengths, h, linear_before_reset=1, **shared)
    else:
        y, last = op.RNN(x, w, r, b, lengths, h, activations=[mode[4:].title()] * directions, **shared)
    return y, last, op.Identity(last)


class _Layer(NamedTuple):
    """Weights in ONNX's layout, one row for each direction."""

    w: Tensor
    r: Tensor
    b: Tensor | None
    projection: Tensor | None


def _layer(mode: str, directions: Sequence[Sequence[Tensor]], biased: bool) -> _Layer:
    order = _GATE_ORDER[mode]

    def gates(index: int) -> Tensor:
        both = torch.stack([weights[index] for weights in directions]).float()
        hidden = both.shape[1] // len(order)
        return torch.cat([both[:, gate * hidden : (gate + 1) * hidden] for gate in order], 1)

    projected = len(directions[0]) % 2 == 1
    projection = torch.stack([weights[-1] for weights in directions]).float() if projected else None
    return _Layer(gates(0), gates(1), torch.cat([gates(2), gates(3)], 1) if biased else None, projection)


def _projected(layer: _Layer, x: Tensor, lengths: Tensor | None, h: Tensor, c: Tensor) -> Sequence[Tensor]:
    """ONNX has no projection, so the layer runs on the state before it, with the projection folded into R.

    The given first state need not be the projection of anything. It enters as extra input features, which are zero
    except at each direction's first step.
    """
    assert layer.projection is not None
    steps = torch.arange(x.shape[0])[:, None, None]
    firsts = [0, x.shape[0] - 1 if lengths is None else lengths[:, None] - 1]
    features = [torch.where(steps == first, state, 0.0) for first, state in zip(firsts, h, strict=False)]
    directions = torch.arange(len(features))[:, None, None]
    w = torch.cat([layer.w, *(torch.where(directions == d, layer.r, 0.0) for d in range(len(features)))], 2)
    y, last, c = recurrent_layer(
        "LSTM", torch.cat([x, *features], 2), w, layer.r @ layer.projection, layer.b, lengths, torch.zeros_like(c), c
    )
    return y @ layer.projection.mT, last @ layer.projection.mT, c


def run_layers(
    mode: str, x: Tensor, states: Sequence[Tensor], weights: Sequence[Tensor], biased: bool, layers: int, lengths: Any
) -> tuple[Tensor, ...]:
    """The outputs for x [steps, batch, features], then the last states."""
    dtype, directions = x.dtype, states[0].shape[0] // layers
    each = len(weights) // (layers * directions)
    groups = [weights[start : start + each] for start in range(0, len(weights), each)]
    x, lasts = x.float(), []
    for start in range(0, layers * directions, directions):
        layer = _layer(mode, groups[start : start + directions], biased)
        h, *c = (state[start : start + directions].float() for state in states)
        if layer.projection is None:
            y, *last = recurrent_layer(mode, x, *layer[:3], lengths, h, c[0] if c else None)
        else:
            y, *last = _projected(layer, x, lengths, h, c[0])
        x = y.transpose(1, 2).flatten(2)
        lasts.append(last[: len(states)])
    return x.to(dtype), *(torch.cat(parts).to(dtype) for parts in zip(*lasts, strict=True))


def _padded(mode: str, x: Tensor, *args: Any) -> Any:
    if len(args) != 8 or torch.is_tensor(args[1]) or not isinstance(args[2], bool):  # The overload for packed data.
        return NotImplemented
    state, weights, biased, layers, dropout, training, _, batch_first = args
    if training and dropout and layers > 1:
        return NotImplemented
    states = [state] if torch.is_tensor(state) else state
    y, *lasts = run_layers(mode, x.transpose(0, 1) if batch_first else x, states, weights, biased, layers, None)
    return y.transpose(0, 1) if batch_first else y, *lasts


_FUNCTIONS = {"lstm": "LSTM", "gru": "GRU", "rnn_tanh": "RNN_TANH", "rnn_relu": "RNN_RELU"}

RECURRENT = Lowering(
    "recurrent-layers",
    """nn.LSTM, nn.GRU and nn.RNN at a dynamic length, with any number of layers, both directions and projections.

    torch.export unrolls these layers to find their shapes, which freezes the example's length in all that follows.
    Here each layer is one LSTM, GRU or RNN node whose output keeps the symbolic length.
    """,
    calls={getattr(torch, name): partial(_padded, mode) for name, mode in _FUNCTIONS.items()},
    decompositions={getattr(aten, name).input: partial(_padded, mode) for name, mode in _FUNCTIONS.items()},
    translations=translations(recurrent_layer),
)
