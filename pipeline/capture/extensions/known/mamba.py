"""Mamba's selective scan: in mamba_ssm, and as the compiled module that vision models call themselves."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..formulas.scan import gated, selective_scan
from ..kernel import Extension, Kernel, refuse


def fwd(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    z: Tensor | None,
    delta_bias: Tensor | None,
    delta_softplus: bool,
) -> list[Tensor]:
    """The second result is for the gradient. Callers read only the last state from it, at `[:, :, -1, 1::2]`."""
    y, state = selective_scan(u, delta, A, B, C, D, delta_bias, delta_softplus)
    results = [y.to(u.dtype), torch.stack((state, state), -1).flatten(2).unsqueeze(2)]
    return results if z is None else [*results, gated(y, z).to(u.dtype)]


def _read_of_fwd(results: list[Tensor], arguments: Mapping[str, Any]) -> list[Tensor]:
    return [results[0], results[1][:, :, -1, 1::2], *results[2:]]


def selective_scan_fn(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
) -> Any:
    y, state = selective_scan(u, delta, A, B, C, D, delta_bias, delta_softplus)
    y = gated(y, z).to(u.dtype)
    return (y, state) if return_last_state else y


def mamba_inner_fn(
    xz: Tensor,
    conv1d_weight: Tensor,
    conv1d_bias: Tensor | None,
    x_proj_weight: Tensor,
    delta_proj_weight: Tensor,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    A: Tensor,
    B: Tensor | None = None,
    C: Tensor | None = None,
    D: Tensor | None = None,
    delta_bias: Tensor | None = None,
    B_proj_bias: Tensor | None = None,
    C_proj_bias: Tensor | None = None,
    delta_softplus: bool = True,
    checkpoint_lvl: int = 1,
    b_rms_weight: Tensor | None = None,
    c_rms_weight: Tensor | None = None,
    dt_rms_weight: Tensor | None = None,
    b_c_dt_rms_eps: float = 1e-6,
) -> Tensor:
    """The block's fused path: a causal convolution, the projections and the scan."""
    refuse(B=B is not None, C=C is not None, B_proj_bias=B_proj_bias is not None, C_proj_bias=C_proj_bias is not None)
    refuse(**{"RMS weights": any(x is not None for x in (b_rms_weight, c_rms_weight, dt_rms_weight))})
    refuse(**{"a complex A": A.is_complex()})
    x, z = xz.chunk(2, 1)
    x = functional.pad(x, (conv1d_weight.shape[2] - 1, 0))
    x = functional.silu(functional.conv1d(x, conv1d_weight, conv1d_bias, groups=x.shape[1]))
    low_rank, b, c = (x_proj_weight @ x).split([delta_proj_weight.shape[1], A.shape[1], A.shape[1]], 1)
    y = selective_scan_fn(x, delta_proj_weight @ low_rank, A, b, c, D, z, delta_bias, delta_softplus)
    return functional.linear(y.transpose(1, 2), out_proj_weight, out_proj_bias)


EXTENSIONS = (
    Extension(("selective_scan_cuda",), {"fwd": Kernel(fwd, "selective scan", _read_of_fwd)}),
    Extension(
        ("mamba_ssm", "mamba_ssm.ops.selective_scan_interface"),
        {
            "selective_scan_fn": Kernel(selective_scan_fn, "selective scan"),
            "mamba_inner_fn": Kernel(mamba_inner_fn, "selective scan, with its projections"),
        },
        "mamba_ssm",
    ),
)
