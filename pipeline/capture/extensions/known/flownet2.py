"""The correlation layer of NVIDIA's FlowNet2, which PWC-Net and its successors copy."""

from __future__ import annotations

from torch import Tensor

from ..formulas.correlation import correlation
from ..kernel import Extension, Kernel, anywhere, refuse, written_to_output


def forward(
    input1: Tensor,
    input2: Tensor,
    scratch1: Tensor,
    scratch2: Tensor,
    output: Tensor,
    pad_size: int,
    kernel_size: int,
    max_displacement: int,
    stride1: int,
    stride2: int,
    corr_multiply: int,
) -> None:
    """The real kernel multiplies whatever `corr_multiply` says. With a wider window it reads outside its buffers."""
    refuse(**{"a kernel_size other than 1": kernel_size != 1})
    shifts, border = max_displacement // stride2 * 2 + 1, pad_size - max_displacement
    sums = correlation(
        input1,
        input2,
        kernel=(1, 1),
        patch=(shifts, shifts),
        padding=(border, border),
        dilation=(1, 1),
        step=(stride2, stride2),
        stride=(stride1, stride1),
    ).flatten(1, 2)
    # The kernel resizes its output, which cannot be traced.
    output.set_(sums / input1.shape[1])  # type: ignore[call-overload]


EXTENSIONS = (Extension(anywhere("correlation_cuda"), {"forward": Kernel(forward, "correlation", written_to_output)}),)
