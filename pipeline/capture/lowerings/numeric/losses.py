"""Losses and statistics whose PyTorch code looks at values, or whose translation drops an argument."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...lowering import Lowering

_REDUCTIONS = ("none", "mean", "sum")


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    return losses.mean() if reduction == "mean" else losses.sum() if reduction == "sum" else losses


def cross_entropy(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: int = 1,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Tensor:
    if x.dim() == 1:
        batched = cross_entropy(x[None], target[None], weight, reduction, ignore_index, label_smoothing)
        return batched.reshape(())
    classes, surprise = x.shape[1], -x.log_softmax(1)
    if weight is not None:
        surprise = surprise * weight.reshape(-1, *[1] * (x.dim() - 2))
    if target.is_floating_point():
        losses = (surprise * target).sum(1)
    else:
        counted = target != ignore_index
        target = torch.where(counted, target, 0).long()
        losses = surprise.gather(1, target.unsqueeze(1)).squeeze(1)
    if label_smoothing:
        losses = losses * (1 - label_smoothing) + surprise.sum(1) * label_smoothing / classes
    if target.is_floating_point():
        return _reduced(losses, _REDUCTIONS[reduction])
    losses = torch.where(counted, losses, 0)
    if _REDUCTIONS[reduction] != "mean":
        return _reduced(losses, _REDUCTIONS[reduction])
    return losses.sum() / (counted.to(x.dtype) if weight is None else torch.where(counted, weight[target], 0)).sum()


def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Any, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    var = var if torch.is_tensor(var) else torch.full_like(input, var)
    var = (var if var.dim() == input.dim() else var.unsqueeze(-1)).clamp(min=eps)
    losses = 0.5 * (var.log() + (input - target) ** 2 / var)
    return _reduced(losses + 0.5 * math.log(2 * math.pi) if full else losses, reduction)


def cov(input: Tensor, *, correction: int = 1, fweights: Any = None, aweights: Any = None) -> Tensor:
    x = input if input.dim() == 2 else input.reshape(1, -1)
    x = x if x.is_floating_point() or x.is_complex() else x.float()
    weights = math.prod((w for w in (fweights, aweights) if w is not None), start=torch.ones_like(x[0].real))
    total = weights.sum()
    centred = x - (x * weights).sum(1, keepdim=True) / total
    lost = correction if aweights is None else correction * (weights * aweights).sum() / total
    return (centred @ (centred * weights).mH / (total - lost).clamp(min=0)).squeeze()


def corrcoef(input: Tensor) -> Any:
    if input.is_complex():
        return NotImplemented
    covariance = cov(input)
    if not covariance.dim():
        return covariance / covariance
    deviations = covariance.diagonal().sqrt()
    return (covariance / deviations[:, None] / deviations).clamp(-1, 1)


def _linear_cross_entropy(*args: Any, options: Any = None, **kwargs: Any) -> Any:
    """The options only choose how to save memory in training."""
    return NotImplemented if options is None else functional.linear_cross_entropy(*args, **kwargs)


_NEWER = {"linear_cross_entropy": _linear_cross_entropy}

LOSSES = Lowering(
    "losses-and-statistics",
    """cross_entropy with label smoothing or soft targets, gaussian_nll_loss, cov and corrcoef.

    The exporter drops label smoothing, and the others check their arguments' values in Python, which cannot be traced.
    They become the arithmetic alone.
    """,
    calls={
        functional.gaussian_nll_loss: gaussian_nll_loss,
        torch.cov: cov,
        Tensor.cov: cov,
        torch.corrcoef: corrcoef,
        Tensor.corrcoef: corrcoef,
        **{getattr(functional, name): function for name, function in _NEWER.items() if hasattr(functional, name)},
    },
    decompositions={torch.ops.aten.cross_entropy_loss.default: cross_entropy},
)
