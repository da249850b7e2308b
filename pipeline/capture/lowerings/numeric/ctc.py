"""The CTC loss, which recognisers use at inference to score a transcript."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...lowering import Lowering
from ..custom_operators import custom_operator, translations
from ..onnx_script import Value, op, repeat, size
from .sizes import lengths_tensor


@custom_operator(
    "(Tensor start, Tensor scores, Tensor may_skip, Tensor lengths) -> Tensor",
    lambda start, scores, may_skip, lengths: start.new_empty(start.shape),
)
def ctc_forward(start: Value, scores: Value, may_skip: Value, lengths: Value) -> Value:
    """The log-probability of each state [batch, states] after each sequence's last step."""

    def earlier(alpha: Value, by: int) -> Value:
        return op.Slice(op.Pad(alpha, [0, by, 0, 0], -math.inf), [0], [-by], [1])

    def step(t: Value, alpha: Value) -> Sequence[Value]:
        stay, move, skip = alpha, earlier(alpha, 1), op.Where(may_skip, earlier(alpha, 2), -math.inf)
        peak = op.Max(stay, move, skip, op.Constant(value_float=-1e30))
        total = op.Log(op.Exp(stay - peak) + op.Exp(move - peak) + op.Exp(skip - peak)) + peak
        return [op.Where(t < lengths, total + op.Squeeze(op.Gather(scores, t), [0]), alpha)]

    return repeat(size(scores, 0), step, start)[0]


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    scores = (log_probs if log_probs.dim() == 3 else log_probs.unsqueeze(1)).float()
    steps, counts = (lengths_tensor(lengths).reshape(-1, 1) for lengths in (input_lengths, target_lengths))
    if targets.dim() == 1:  # All the targets in a row.
        places = counts.cumsum(0) - counts + torch.arange(targets.shape[0])
        targets = targets[places.clamp(max=targets.shape[0] - 1)]
    # The states are the labels, with a blank before, between and after them.
    states = torch.arange(2 * targets.shape[1] + 1).unsqueeze(0)
    is_label = (states % 2 == 1) & (states < 2 * counts)
    labels = torch.where(is_label, targets.long()[:, (states[0] // 2).clamp(max=targets.shape[1] - 1)], blank)
    may_skip = is_label & (labels != labels[:, (states[0] - 2).clamp(min=0)])
    start = torch.where(states == 0, 0.0, -math.inf).expand_as(labels)
    alpha = ctc_forward(start, scores.gather(2, labels.expand(scores.shape[0], -1, -1)), may_skip, steps)
    ends = torch.where((states == 2 * counts) | (states == 2 * counts - 1), alpha, -math.inf)
    peak = ends.amax(1).clamp(min=-1e30)
    losses = (-peak - (ends - peak[:, None]).exp().sum(1).log()).to(log_probs.dtype)
    losses = torch.where(losses == math.inf, 0, losses) if zero_infinity else losses
    if reduction == "none":
        return losses if log_probs.dim() == 3 else losses[0]
    return losses.sum() if reduction == "sum" else (losses / counts[:, 0].clamp(min=1)).mean()


CTC = Lowering(
    "ctc-loss",
    """ctc_loss, with lengths that are tensors.

    PyTorch reads the lengths in Python, which cannot be traced. It becomes the forward algorithm: a Loop over time.
    """,
    calls={torch.nn.functional.ctc_loss: ctc_loss},
    translations=translations(ctc_forward),
)
