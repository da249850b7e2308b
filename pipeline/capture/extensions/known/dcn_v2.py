"""CharlesShang's DCNv2, as in CenterNet and FairMOT."""

from __future__ import annotations

from torch import Tensor

from ..formulas.deformable import deformable_convolution
from ..kernel import Extension, Kernel, anywhere


def dcn_v2_forward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    offset: Tensor,
    mask: Tensor,
    kernel_h: int,
    kernel_w: int,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    deformable_group: int,
) -> Tensor:
    return deformable_convolution(
        input,
        offset,
        mask,
        weight,
        bias,
        kernel=(kernel_h, kernel_w),
        stride=(stride_h, stride_w),
        padding=(pad_h, pad_w),
        dilation=(dilation_h, dilation_w),
        groups=1,
        offset_groups=deformable_group,
    )


_KERNELS = {"dcn_v2_forward": Kernel(dcn_v2_forward, "modulated deformable convolution")}
EXTENSIONS = (Extension(anywhere("_ext"), _KERNELS, has_common_name=True),)
