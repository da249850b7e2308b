"""The selective scan of state space models."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import silu, softplus

from ... import torch_compat
from ...lowerings.numeric.scans import linear_recurrence
from ..kernel import refuse


def selective_scan(
    u: Tensor,
    delta: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    d: Tensor | None,
    delta_bias: Tensor | None,
    delta_softplus: bool,
) -> tuple[Tensor, Tensor]:
    """h[t] = exp(Δ[t] a) h[t - 1] + Δ[t] b[t] u[t], and y[t] = c[t] · h[t] + d u[t]. Returns y and the last h.

    `u` and `delta` are [batch, channels, length], and `a` is [channels, state].
    """
    refuse(**{"a complex A": a.is_complex()})
    dtype = torch.promote_types(u.dtype, torch.float32)
    x, delta = u.to(dtype), delta.to(dtype)
    if delta_bias is not None:
        delta = delta + delta_bias.unsqueeze(1)
    if delta_softplus:
        delta = softplus(delta)
    decay = torch.exp(delta.unsqueeze(2) * a.unsqueeze(2))
    states = _states(decay, _for_each_channel(b, a) * (delta * x).unsqueeze(2))
    y = (states * _for_each_channel(c, a)).sum(2)
    return y if d is None else y + x * d.unsqueeze(1), states[..., -1]


def gated(y: Tensor, z: Tensor | None) -> Tensor:
    return y if z is None else y * silu(z.to(y.dtype))


def _for_each_channel(x: Tensor, a: Tensor) -> Tensor:
    """[channels, state], [batch, state, length] or [batch, groups, state, length], to go with every state."""
    if x.dim() == 2:
        return x.unsqueeze(2)
    if x.dim() == 3:
        return x.unsqueeze(1)
    return x if x.shape[1] == 1 else x.unsqueeze(2).expand(-1, -1, a.shape[0] // x.shape[1], -1, -1).flatten(1, 2)


def _states(decay: Tensor, inflow: Tensor) -> Tensor:
    """The graph takes log2(length) steps. The reference takes them one by one, and so checks it."""
    if torch_compat.is_traced(inflow):
        scanned: Tensor = linear_recurrence(decay, inflow, 3)
        return scanned
    states = [inflow[..., 0]]
    for step in range(1, inflow.shape[3]):
        states.append(decay[..., step] * states[-1] + inflow[..., step])
    return torch.stack(states, 3)
